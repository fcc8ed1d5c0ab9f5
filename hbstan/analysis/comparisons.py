"""Thresholds, differences, ranks and the best group, from the posterior of rates."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import expit, log_expit, logit

from hbstan import budgets
from hbstan.analysis import mixtures
from hbstan.analysis.rates import GroupRates
from hbstan.arrays import Array, blocks, evenly, quantiles
from hbstan.errors import OptionError, check_between, check_whole
from hbstan.posterior.draws import tails


def exceedance(rates: GroupRates, threshold: float) -> pd.DataFrame:
    threshold = check_between("threshold", threshold, 0, 1)
    units, position = rates.merged()
    units = units.thinned(budgets.EXCEEDANCE.count_for(len(units)))
    above = np.empty(len(units))
    for block in blocks(len(units), units.n_draws):
        a, b = mixtures.shapes(*units.components(block))
        above[block] = mixtures.beta_cdf(b, a, -logit((threshold / units.adjustment[block, None]).clip(max=1))).mean(
            axis=1
        )
    return pd.DataFrame({"probability": above[position]}, rates.labels)


def contrast(draws: Array, relative: bool, equivalence: float, interval: float, labels: pd.Index) -> pd.DataFrame:
    """Each column of draws against the last: their difference, or their ratio less one."""
    if equivalence != 0:
        check_between("equivalence", equivalence)
    change = draws[:, :-1] - draws[:, -1:]
    if relative:
        change /= draws[:, -1:].clip(1e-300)
    median, lower, upper = quantiles(change.T, [0.5, *tails(interval)])
    # A lift has no finite mean when the baseline can be near zero.
    columns = {} if relative else {"mean": change.mean(axis=0)}
    columns |= {"median": median, "lower": lower, "upper": upper, "p_lower": (change < -equivalence).mean(axis=0)}
    columns |= {"p_equivalent": (np.abs(change) <= equivalence).mean(axis=0)}
    return pd.DataFrame(columns | {"p_higher": (change > equivalence).mean(axis=0)}, labels)


def ranks(rates: GroupRates, higher_is_better: Any, top: int, interval: float, seed: int) -> pd.DataFrame:
    top, probabilities = check_whole("top", top), tails(interval)
    size = budgets.RANKS.count_for(len(rates))
    drawn = np.empty((size, len(rates)), dtype=np.int32)
    for block, merit, _ in _merits(rates, higher_is_better, size, seed):
        np.put_along_axis(drawn[block], np.argsort(-merit, axis=1), np.arange(1, len(rates) + 1), axis=1)
    parts = []
    for block in blocks(len(rates), size, budgets.PRODUCT_CELLS):
        ordered = np.sort(drawn[:, block].T.copy(), axis=1)
        lower, upper = (ordered[:, round(probability * (size - 1))] for probability in probabilities)
        parts.append(np.column_stack([ordered.mean(axis=1), lower, upper, (ordered <= top).mean(axis=1)]))
    table = pd.DataFrame(np.vstack(parts), rates.labels, ["rank", "lower", "upper", "p_top"])
    return table.astype({"lower": int, "upper": int})


def best(rates: GroupRates, higher_is_better: Any, seed: int) -> pd.DataFrame:
    size = max(budgets.BEST.count_for(len(rates)), budgets.RANKS.count_for(len(rates)))
    wins, loss = np.zeros(len(rates)), np.zeros(len(rates))
    for _, merit, logits in _merits(rates, higher_is_better, size, seed):
        winner, values = merit.argmax(axis=1), expit(logits) * rates.adjustment
        wins += np.bincount(winner, minlength=len(rates))
        loss += np.abs(values - np.take_along_axis(values, winner[:, None], axis=1)).sum(axis=0)
    return pd.DataFrame({"probability": wins / size, "expected_loss": loss / size}, rates.labels)


def _merits(rates: GroupRates, higher_is_better: Any, size: int, seed: int) -> Iterator[tuple[slice, Array, Array]]:
    """Blocks of joint draws: a score by which higher is better, and the rates' logits."""
    if not isinstance(higher_is_better, bool | np.bool_):
        raise OptionError(f"higher_is_better must be True or False, not {higher_is_better!r}.")
    rng = np.random.default_rng(seed)
    draws = np.resize(evenly(rates.n_draws, size), size)
    adjusted = (rates.adjustment != 1).any()
    for block in blocks(size, len(rates)):
        logits = rates.at(draws[block]).logit_draws(rng)
        merit = log_expit(logits) + np.log(rates.adjustment) if adjusted else logits
        yield block, merit if higher_is_better else -merit, logits
