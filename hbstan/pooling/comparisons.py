"""Thresholds, differences, ranks and the best group."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from hbstan import budgets
from hbstan.arrays import Array, blocks, evenly, quantiles
from hbstan.errors import DataError, OptionError, check_between, check_whole, option
from hbstan.mcmc.draws import tails
from hbstan.pooling.posterior import GroupPosterior
from hbstan.tables.frames import plain


def exceedance(groups: GroupPosterior, threshold: float) -> pd.DataFrame:
    family, (units, position) = groups.family, groups.merged()
    threshold = check_between("threshold", threshold, *family.limits)
    linked = (
        units.adjustment.link_before(threshold) if units.adjustment else family.link(np.full(len(units), threshold))
    )
    units, above = units.thinned(budgets.EXCEEDANCE.count_for(len(units))), np.empty(len(units))
    for block in blocks(len(units), units.n_draws):
        above[block] = family.above(*family.shapes(*units.components(block)), linked[block, None]).mean(axis=1)
    return _labelled(pd.DataFrame({"probability": above[position]}, groups.labels), groups)


def contrast(groups: GroupPosterior, relative: bool, equivalence: float, interval: float, seed: int) -> pd.DataFrame:
    """Each group against the last: their difference, or their ratio less one."""
    if equivalence != 0:
        check_between("equivalence", equivalence)
    draws = groups.draws(budgets.CONTRASTS.count_for(len(groups)), seed)
    draws = groups.adjustment.applied(draws) if groups.adjustment else draws
    change = draws[:, :-1] - draws[:, -1:]
    if relative:
        if (negative := np.mean(draws[:, -1] < 0)) > 0.001:
            raise DataError(
                f"A lift needs a baseline above zero, and {plain(groups.labels[-1])!r} is below it with probability "
                f"{negative:.2g}. Ask for the {option('difference', 'difference')} instead."
            )
        with np.errstate(over="ignore"):
            change = (change / np.abs(draws[:, -1:]).clip(1e-300)).clip(max=1e300)
    median, lower, upper = quantiles(change.T, [0.5, *tails(interval)])
    # A lift has no finite mean when the baseline can be near zero.
    columns = {} if relative else {"mean": change.mean(axis=0)}
    columns |= {"median": median, "lower": lower, "upper": upper, "p_lower": (change < -equivalence).mean(axis=0)}
    columns |= {"p_equivalent": (np.abs(change) <= equivalence).mean(axis=0)}
    columns |= {"p_higher": (change > equivalence).mean(axis=0)}
    return _labelled(pd.DataFrame(columns, groups.labels[:-1]), groups)


def ranks(groups: GroupPosterior, higher_is_better: Any, top: int, interval: float, seed: int) -> pd.DataFrame:
    groups = _without_repeats(groups)
    top, probabilities = check_whole("top", top), tails(interval)
    size = budgets.RANKS.count_for(len(groups))
    drawn = np.empty((size, len(groups)), dtype=np.int32)
    for block, merit, _ in _merits(groups, higher_is_better, size, seed):
        np.put_along_axis(drawn[block], np.argsort(-merit, axis=1), np.arange(1, len(groups) + 1), axis=1)
    parts = []
    for block in blocks(len(groups), size, budgets.PRODUCT_CELLS):
        ordered = np.sort(drawn[:, block].T.copy(), axis=1)
        lower, upper = (ordered[:, round(probability * (size - 1))] for probability in probabilities)
        parts.append(np.column_stack([ordered.mean(axis=1), lower, upper, (ordered <= top).mean(axis=1)]))
    table = pd.DataFrame(np.vstack(parts), groups.labels, ["rank", "lower", "upper", "p_top"])
    return _labelled(table.astype({"lower": int, "upper": int}), groups)


def best(groups: GroupPosterior, higher_is_better: Any, seed: int) -> pd.DataFrame:
    groups = _without_repeats(groups)
    size = max(budgets.BEST.count_for(len(groups)), budgets.RANKS.count_for(len(groups)))
    wins, loss = np.zeros(len(groups)), np.zeros(len(groups))
    for _, merit, linked in _merits(groups, higher_is_better, size, seed):
        winner, values = merit.argmax(axis=1), groups.family.inverse_link(linked)
        wins += np.bincount(winner, minlength=len(groups))
        loss += np.abs(values - np.take_along_axis(values, winner[:, None], axis=1)).sum(axis=0)
    return _labelled(pd.DataFrame({"probability": wins / size, "expected_loss": loss / size}, groups.labels), groups)


def _labelled(table: pd.DataFrame, groups: GroupPosterior) -> pd.DataFrame:
    return table.rename_axis(columns="risk-adjusted") if groups.adjustment else table


def _without_repeats(groups: GroupPosterior) -> GroupPosterior:
    if not len(groups):
        raise DataError("There are no groups to compare.")
    return groups.taken(~groups.labels.duplicated())


def _merits(
    groups: GroupPosterior, higher_is_better: Any, size: int, seed: int
) -> Iterator[tuple[slice, Array, Array]]:
    """Blocks of joint draws: a score by which higher is better, and the adjusted values on the link's scale."""
    if not isinstance(higher_is_better, bool | np.bool_):
        raise OptionError(f"higher_is_better must be True or False, not {higher_is_better!r}.")
    rng = np.random.default_rng(seed)
    draws = np.resize(evenly(groups.n_draws, size), size)
    for block in blocks(size, len(groups)):
        linked = groups.at(draws[block]).linked_draws(rng)
        linked = groups.adjustment.applied_to_link(linked) if groups.adjustment else linked
        yield block, linked if higher_is_better else -linked, linked
