"""What the rest of the population predicts for each group: leave-one-out checks and outliers."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from scipy import special

from hbstan import budgets
from hbstan.arrays import Array, blocks
from hbstan.budgets import Budget
from hbstan.errors import check_between
from hbstan.mcmc.importance import left_out
from hbstan.pooling.family import matched
from hbstan.pooling.posterior import GroupPosterior

_TAIL_POINTS = 41  # about how many numbers a tail probability takes
_SCREENING_LEVEL = 0.15  # among many groups, leaving one out cannot take its p-value from here to under 0.05
_SET_ASIDE_LEVEL = 0.01  # the chance that any of the groups is set aside, when none is an outlier


@dataclass(frozen=True)
class Refits:
    # From a mask of groups: all of them under hyperparameters learnt without those, and whether that fit passed.
    without: Callable[[Array], tuple[GroupPosterior, bool]]
    most: int
    is_plug_in: bool  # a point estimate cannot be reweighted, so its most surprising groups are refitted


def merged_prior(groups: GroupPosterior, rows: slice, weight: Array, bands: int) -> tuple[Array, Array, Array]:
    """The weighted mixture of priors in a few parts, one per band of concentration: share, mean, variance."""
    mean, concentration = groups.population.given(rows)
    order = np.argsort(np.atleast_2d(concentration)[0], kind="stable")
    starts = np.unique(np.linspace(0, groups.n_draws, bands, endpoint=False).astype(int))
    mean, weight = mean[:, order], weight[:, order] + 1e-300
    share = np.add.reduceat(weight, starts, axis=1)
    centre = np.add.reduceat(weight * mean, starts, axis=1) / share
    deviation = mean - np.repeat(centre, np.diff(starts, append=groups.n_draws), axis=1)
    variance = deviation**2 + groups.family.variance(mean, concentration[..., order])
    return share, centre, np.add.reduceat(weight * variance, starts, axis=1) / share


def _predict(
    groups: GroupPosterior,
    leave_out: bool,
    with_tails: bool,
    smooth_all: bool = False,
    bands: Budget = budgets.PRIOR_BANDS,
) -> pd.DataFrame:
    """Per group: its `predicted` rate, log density `elpd`, two-sided `p_value`, and how the reweighting went."""
    n_bands, parts = bands.count_for(len(groups)), []
    for block in blocks(len(groups), max(groups.n_draws, n_bands * _TAIL_POINTS)):
        log_likelihood = groups.log_likelihood(block)
        weights = left_out(log_likelihood * leave_out, smooth_all)
        weight, elpd = np.exp(weights.log_weight), special.logsumexp(log_likelihood + weights.log_weight, axis=1)
        predicted, p_value = (weight * groups.population.given(block)[0]).sum(axis=1), np.ones(len(elpd))
        if with_tails:
            share, *moments = merged_prior(groups, block, weight, n_bands)
            a, b = matched(groups.family, *moments)
            total, size = groups.total[block, None], groups.size[block, None]
            tail = (share * groups.family.tail(total, size, a, b, total < size * predicted[:, None])).sum(axis=1)
            tie = np.exp(elpd) if groups.family.is_count else 0  # a count is in both of its tails
            other_tail = 1 - tail + tie
            p_value = (2 * np.minimum(tail, other_tail)).clip(max=1)
        parts.append(np.column_stack([predicted, elpd, p_value, weights.pareto_k, weights.share, weights.reliable]))
    columns = ["predicted", "elpd", "p_value", "pareto_k", "share", "reliable"]
    return pd.DataFrame(np.vstack(parts), columns=columns).astype({"reliable": bool})


def _predict_verdicts(groups: GroupPosterior, leave_out: bool) -> pd.DataFrame:
    """As `_predict`, but precise only as far as it takes to tell which groups are outliers."""
    result = _predict(groups.thinned(1), False, True).assign(reliable=True)
    is_near = (result["p_value"].to_numpy() < _SCREENING_LEVEL) | (len(groups) <= budgets.UNSCREENED_GROUPS)
    if not is_near.any():
        return result
    near = groups.taken(is_near).thinned(budgets.VERDICT_DRAWS.count_for(int(is_near.sum())))
    closer = _predict(near, leave_out, True, bands=budgets.VERDICT_BANDS)
    return pd.concat([result[~is_near], closer.set_axis(result.index[is_near])]).sort_index()


def leave_one_out(groups: GroupPosterior, refits: Refits, columns: list[str], screened: bool = False) -> pd.DataFrame:
    """Reweight the draws to leave out each group, and refit without those that sway the population most.

    `p_value` and `pareto_k` take time, and are worked out only if they are among the `columns`. If `screened`,
    groups that are far from being outliers get only rough values.
    """
    units, position = groups.merged()
    units = units.thinned(budgets.LEAVE_ONE_OUT.count_for(len(units)))
    result = (
        _predict_verdicts(units, True)
        if screened
        else _predict(units, True, "p_value" in columns, "pareto_k" in columns)
    )
    doubtful = result["elpd"] if refits.is_plug_in else result.loc[~result["reliable"], "share"]
    for unit in doubtful.nsmallest(refits.most).index:
        alone = np.arange(len(groups)) == np.argmax(position == unit)
        refitted, result.loc[unit, "reliable"] = refits.without(alone)
        exact = ["predicted", "elpd", "p_value"]
        result.loc[unit, exact] = _predict(refitted.taken(alone), False, "p_value" in columns)[exact].to_numpy()[0]
    return groups.counts().assign(**{name: result[name].to_numpy()[position] for name in columns})


def unmasked(groups: GroupPosterior, refits: Refits, screened: bool = False) -> pd.DataFrame:
    """As `leave_one_out`, with clear outliers left out too. Together they widen the population, and hide each other.

    The most extreme groups are set aside, and let back in until the rest would have produced none of those that remain.
    """
    columns, aside, left = ["predicted", "p_value", "reliable"], _suspects(groups) & (refits.most > 0), refits.most
    while aside.any() and left:
        (rest, ok), left = refits.without(aside), left - 1
        suspects = rest.taken(aside).thinned(budgets.LEAVE_ONE_OUT.count_for(int(aside.sum())))
        outside = _predict_verdicts(suspects, False) if screened else _predict(suspects, False, True)
        is_clear = outside["p_value"].to_numpy() < _SET_ASIDE_LEVEL / np.count_nonzero(groups.size)
        if is_clear.all():
            break
        aside[aside] = is_clear
    else:
        table = leave_one_out(groups, replace(refits, most=left), columns, screened)
        return table.assign(reliable=table["reliable"] & ~aside)

    def refit_the_rest(also: Array) -> tuple[GroupPosterior, bool]:
        without = aside.copy()
        without[~aside] = also
        every, passed = refits.without(without)
        return every.taken(~aside), passed

    inside = leave_one_out(rest.taken(~aside), Refits(refit_the_rest, left, refits.is_plug_in), columns, screened)
    order = np.argsort(np.argsort(aside, kind="stable"))
    table = groups.counts().assign(**{name: np.append(inside[name], outside[name])[order] for name in columns})
    return table.assign(reliable=table["reliable"] & ok)


def _suspects(groups: GroupPosterior) -> Array:
    """The third of the groups that are furthest from their population, if they are over one sd from it."""
    mean, concentration = groups.thinned(budgets.SCREENING_DRAWS).population.given(slice(None))
    variance = np.median(groups.family.variance(mean, concentration), axis=-1)
    distance, chosen = groups.surprises(np.median(mean, axis=-1), variance), np.zeros(len(groups), dtype=bool)
    chosen[np.argsort(-distance, kind="stable")[: np.count_nonzero(groups.size) // 3]] = True
    return chosen & (distance > 1)


def flag_outliers(table: pd.DataFrame, fdr: float) -> pd.DataFrame:
    """Add Benjamini-Hochberg verdicts to a leave-one-out table. A group with no data is not a test."""
    tested, q_value = table["raw"].notna().to_numpy(), np.ones(len(table))
    q_value[tested] = q_values(table["p_value"].to_numpy()[tested].clip(0, 1))
    outlier = q_value <= check_between("fdr", fdr, 0, 1)
    direction = np.where(outlier, np.where(table["raw"] > table["predicted"], "high", "low"), "")
    return table.assign(q_value=q_value, outlier=outlier, direction=direction)


def q_values(p_values: Array) -> Array:
    """As SciPy's `false_discovery_control`, whose module takes longer to import than a small fit takes to run."""
    falling, result = np.argsort(-p_values), np.empty(len(p_values))
    result[falling] = np.minimum.accumulate(p_values[falling] * len(result) / np.arange(len(result), 0, -1))
    return result
