"""What the rest of the population predicts for each group: leave-one-out checks, outliers and funnel limits."""

from collections.abc import Callable

import numpy as np
import pandas as pd
from scipy import special

from hbstan import budgets
from hbstan.arrays import Array, blocks
from hbstan.errors import check_between
from hbstan.mcmc.importance import left_out
from hbstan.pooling.posterior import GroupPosterior

_TAIL_POINTS = 41  # about how many numbers a tail probability takes


def _merged_prior(groups: GroupPosterior, rows: slice, weight: Array, bands: int) -> tuple[Array, Array, Array]:
    """The weighted mixture of priors as a few of the family, one per band of concentration: share, a and b."""
    mean, concentration = groups.population.given(rows)
    order = np.argsort(np.atleast_2d(concentration)[0], kind="stable")
    starts = np.unique(np.linspace(0, groups.n_draws, bands, endpoint=False).astype(int))
    mean, weight = mean[:, order], weight[:, order] + 1e-300
    share = np.add.reduceat(weight, starts, axis=1)
    centre = np.add.reduceat(weight * mean, starts, axis=1) / share
    deviation = mean - np.repeat(centre, np.diff(starts, append=groups.n_draws), axis=1)
    variance = deviation**2 + groups.family.variance(mean, concentration[..., order])
    return share, *groups.family.matched(centre, np.add.reduceat(weight * variance, starts, axis=1) / share)


def _predict(groups: GroupPosterior, leave_out: bool, with_tails: bool, smooth_all: bool = False) -> pd.DataFrame:
    """Per group: its `predicted` rate, log density `elpd`, two-sided `p_value`, and how the reweighting went."""
    bands, parts = budgets.PRIOR_BANDS.count_for(len(groups)), []
    for block in blocks(len(groups), max(groups.n_draws, bands * _TAIL_POINTS)):
        log_likelihood = groups.log_likelihood(block)
        weights = left_out(log_likelihood * leave_out, smooth_all)
        weight, elpd = np.exp(weights.log_weight), special.logsumexp(log_likelihood + weights.log_weight, axis=1)
        predicted, p_value = (weight * groups.population.given(block)[0]).sum(axis=1), np.ones(len(elpd))
        if with_tails:
            share, a, b = _merged_prior(groups, block, weight, bands)
            total, size = groups.total[block, None], groups.size[block, None]
            tail = (share * groups.family.tail(total, size, a, b, total < size * predicted[:, None])).sum(axis=1)
            p_value = np.minimum(2 * np.minimum(tail, 1 - tail + np.exp(elpd)), 1)
        parts.append(np.column_stack([predicted, elpd, p_value, weights.pareto_k, weights.share, weights.reliable]))
    columns = ["predicted", "elpd", "p_value", "pareto_k", "share", "reliable"]
    return pd.DataFrame(np.vstack(parts), columns=columns).astype({"reliable": bool})


def leave_one_out(
    groups: GroupPosterior,
    refit: Callable[[int], tuple[GroupPosterior, bool]],
    max_refits: int,
    plug_in: bool,
    columns: list[str],
) -> pd.DataFrame:
    """Reweight the draws to leave out each group, and refit without those that sway the population most.

    `refit(row)` gives that one group under hyperparameters learnt from the others, and whether that fit passed
    its checks. A `plug_in` estimate cannot be reweighted, so its most surprising groups are refitted. `p_value`
    and `pareto_k` take time, and are worked out only if they are among the `columns`.
    """
    units, position = groups.merged()
    units = units.thinned(budgets.LEAVE_ONE_OUT.count_for(len(units)))
    result = _predict(units, True, "p_value" in columns, "pareto_k" in columns)
    doubtful = result["elpd"] if plug_in else result.loc[~result["reliable"], "share"]
    for unit in doubtful.nsmallest(max_refits).index:
        refitted, result.loc[unit, "reliable"] = refit(int(np.argmax(position == unit)))
        exact = ["predicted", "elpd", "p_value"]
        result.loc[unit, exact] = _predict(refitted, False, "p_value" in columns).loc[0, exact].to_numpy(dtype=float)
    return groups.counts().assign(**{name: result[name].to_numpy()[position] for name in columns})


def flag_outliers(table: pd.DataFrame, fdr: float) -> pd.DataFrame:
    """Add Benjamini-Hochberg verdicts to a leave-one-out table. A group with no data is not a test."""
    from scipy.stats import false_discovery_control

    tested, q_value = table["raw"].notna().to_numpy(), np.ones(len(table))
    q_value[tested] = false_discovery_control(table["p_value"][tested].clip(0, 1))
    outlier = q_value <= check_between("fdr", fdr, 0, 1)
    direction = np.where(outlier, np.where(table["raw"] > table["predicted"], "high", "low"), "")
    return table.assign(q_value=q_value, outlier=outlier, direction=direction)


def funnel_limits(typical: GroupPosterior, sizes: Array) -> pd.DataFrame:
    """Limits on the raw rate of a typical new group, by its size; interpolated between whole counts."""
    share, a, b = _merged_prior(typical, slice(0, 1), np.full((1, typical.n_draws), 1 / typical.n_draws), 16)
    centre = np.median(typical.population.given(slice(None))[0])
    populations = {
        typical.family.noise: (1.0, *typical.family.shapes(np.array([centre]), np.array([np.inf]))),
        "overdispersed": (share, a, b),
    }
    wanted = {"lower_99.8": 0.999, "lower_95": 0.975, "upper_95": 0.025, "upper_99.8": 0.001}
    columns = {"centre": np.full(len(sizes), centre)}
    for name, (weight, a, b) in populations.items():
        # Bisect on the log of the count, for rare events' sake.
        low, high = np.full((4, len(sizes)), np.log(0.5)), np.tile(np.log(sizes + 0.5), (4, 1))
        for _ in range(20):
            middle = (low + high) / 2
            tail = (weight * typical.family.tail(np.exp(middle)[..., None], sizes[:, None], a, b, False)).sum(axis=-1)
            too_low = tail > np.array([*wanted.values()])[:, None]
            low, high = np.where(too_low, middle, low), np.where(too_low, high, middle)
        limits = ((np.exp((low + high) / 2) - 0.5) / sizes).clip(*typical.family.limits)
        columns |= {f"{name}_{side}": limit for side, limit in zip(wanted, limits)}
    return pd.DataFrame(columns, pd.Index(sizes, name=typical.family.statistics[1]))
