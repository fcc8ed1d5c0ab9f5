"""What the rest of the population predicts for each group: leave-one-out checks, outliers and funnel limits."""

from collections.abc import Callable

import numpy as np
import pandas as pd
from scipy import special

from hbstan import budgets
from hbstan.analysis import mixtures
from hbstan.analysis.rates import GroupRates, count_columns
from hbstan.arrays import Array, blocks
from hbstan.errors import check_between
from hbstan.posterior.importance import left_out

# Steps in standard deviations, fine in the middle and reaching far into exponential tails.
_GRID = 2 * np.sinh(np.linspace(-3.5, 3.5, 41))


def upper_tail(count: Array, trials: Array, a: Array, b: Array) -> Array:
    """P(Y >= count) for a beta-binomial, at a cost that does not grow with the counts.

    That is the chance that the Beta rate exceeds the count-th smallest of `trials` uniforms, itself a Beta. The
    narrower of the two is integrated against the other's distribution function.
    """
    a, b, c, d = np.broadcast_arrays(a, b, count.clip(1e-9), (trials - count + 1).clip(1e-9))
    mirrored = 1 / a + 1 / b > 1 / c + 1 / d
    a, b, c, d = (np.where(mirrored, *pair)[..., None] for pair in ((d, a), (c, b), (b, c), (a, d)))
    step = np.sqrt(1 / a + 1 / b).clip(max=20) * _GRID
    log_weight = a * step - (a + b) * np.log1p(a / (a + b) * np.expm1(step))
    weight = special.softmax(log_weight + 0.5 * np.log(4 + _GRID**2), axis=-1)
    tail = (weight * special.betainc(c, d, special.expit(np.log(a / b) + step))).sum(axis=-1)
    return np.where(count <= 0, 1.0, np.where(count >= trials + 1, 0.0, tail))


def _merged_prior(rates: GroupRates, rows: slice, weight: Array, bands: int) -> tuple[Array, Array, Array]:
    """The weighted mixture of priors as a few Betas, one per band of concentration: share, a and b."""
    order = np.argsort(rates.log_concentration, kind="stable")
    starts = np.unique(np.linspace(0, rates.n_draws, bands, endpoint=False).astype(int))
    mean, weight = rates.prior_mean(rows)[:, order], weight[:, order] + 1e-300
    share = np.add.reduceat(weight, starts, axis=1)
    centre = np.add.reduceat(weight * mean, starts, axis=1) / share
    deviation = mean - np.repeat(centre, np.diff(starts, append=rates.n_draws), axis=1)
    variance = deviation**2 + mean * (1 - mean) / (rates.concentration[order] + 1)
    return share, *mixtures.matched(centre, np.add.reduceat(weight * variance, starts, axis=1) / share)


def _predict(rates: GroupRates, leave_out: bool, with_tails: bool, smooth_all: bool = False) -> pd.DataFrame:
    """Per group: its `predicted` rate, log density `elpd`, two-sided `p_value`, and how the reweighting went."""
    bands, parts = budgets.PRIOR_BANDS.count_for(len(rates)), []
    for block in blocks(len(rates), max(rates.n_draws, bands * len(_GRID))):
        log_likelihood = rates.log_likelihood(block)
        weights = left_out(log_likelihood * leave_out, smooth_all)
        weight, elpd = np.exp(weights.log_weight), special.logsumexp(log_likelihood + weights.log_weight, axis=1)
        predicted, p_value = (weight * rates.prior_mean(block)).sum(axis=1), np.ones(len(elpd))
        if with_tails:
            share, a, b = _merged_prior(rates, block, weight, bands)
            successes, trials = rates.successes[block, None], rates.trials[block, None]
            low = successes < trials * predicted[:, None]
            count, a, b = (np.where(low, trials - successes, successes), np.where(low, b, a), np.where(low, a, b))
            tail = (share * upper_tail(count, trials, a, b)).sum(axis=1)
            p_value = np.minimum(2 * np.minimum(tail, 1 - tail + np.exp(elpd)), 1)
        parts.append(np.column_stack([predicted, elpd, p_value, weights.pareto_k, weights.share, weights.reliable]))
    columns = ["predicted", "elpd", "p_value", "pareto_k", "share", "reliable"]
    return pd.DataFrame(np.vstack(parts), columns=columns).astype({"reliable": bool})


def leave_one_out(
    rates: GroupRates,
    refit: Callable[[int], tuple[GroupRates, bool]],
    max_refits: int,
    plug_in: bool,
    columns: list[str],
) -> pd.DataFrame:
    """Reweight the draws to leave out each group, and refit without those that sway the population most.

    `refit(row)` gives that one group under hyperparameters learnt from the others, and whether that fit passed
    its checks. A `plug_in` estimate cannot be reweighted, so its most surprising groups are refitted. `p_value`
    and `pareto_k` take time, and are worked out only if they are among the `columns`.
    """
    units, position = rates.merged()
    units = units.thinned(budgets.LEAVE_ONE_OUT.count_for(len(units)))
    result = _predict(units, True, "p_value" in columns, "pareto_k" in columns)
    doubtful = result["elpd"] if plug_in else result.loc[~result["reliable"], "share"]
    for unit in doubtful.nsmallest(max_refits).index:
        refitted, result.loc[unit, "reliable"] = refit(int(np.argmax(position == unit)))
        exact = ["predicted", "elpd", "p_value"]
        result.loc[unit, exact] = _predict(refitted, False, "p_value" in columns).loc[0, exact].to_numpy(dtype=float)
    table = count_columns(rates.successes, rates.trials, rates.labels)
    return table.assign(**{name: result[name].to_numpy()[position] for name in columns})


def flag_outliers(table: pd.DataFrame, fdr: float) -> pd.DataFrame:
    """Add Benjamini-Hochberg verdicts to a leave-one-out table. A group with no trials is not a test."""
    from scipy.stats import false_discovery_control

    tested, q_value = (table["trials"] > 0).to_numpy(), np.ones(len(table))
    q_value[tested] = false_discovery_control(table["p_value"][tested].clip(0, 1))
    outlier = q_value <= check_between("fdr", fdr, 0, 1)
    direction = np.where(outlier, np.where(table["raw"] > table["predicted"], "high", "low"), "")
    return table.assign(q_value=q_value, outlier=outlier, direction=direction)


def funnel_limits(typical: GroupRates, trials: Array) -> pd.DataFrame:
    """Limits on the raw rate of a typical new group, by its trials; interpolated between whole counts."""
    share, a, b = _merged_prior(typical, slice(0, 1), np.full((1, typical.n_draws), 1 / typical.n_draws), 16)
    centre = np.median(typical.prior_mean())
    populations = {
        "binomial": (1.0, *mixtures.shapes(np.array([centre]), np.array([np.inf]))),
        "overdispersed": (share, a, b),
    }
    wanted = {"lower_99.8": 0.999, "lower_95": 0.975, "upper_95": 0.025, "upper_99.8": 0.001}
    columns = {"centre": np.full(len(trials), centre)}
    for name, (weight, a, b) in populations.items():
        # Bisect on the log of the count, for rare events' sake.
        low, high = np.full((4, len(trials)), np.log(0.5)), np.tile(np.log(trials + 0.5), (4, 1))
        for _ in range(20):
            middle = (low + high) / 2
            tail = (weight * upper_tail(np.exp(middle)[..., None], trials[:, None], a, b)).sum(axis=-1)
            too_low = tail > np.array([*wanted.values()])[:, None]
            low, high = np.where(too_low, middle, low), np.where(too_low, high, middle)
        limits = ((np.exp((low + high) / 2) - 0.5) / trials).clip(0, 1)
        columns |= {f"{name}_{side}": limit for side, limit in zip(wanted, limits)}
    return pd.DataFrame(columns, pd.Index(trials, name="trials"))
