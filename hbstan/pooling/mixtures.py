"""Summaries of mixtures: a group's posterior, averaged over the hyperparameter draws."""

from collections.abc import Callable

import numpy as np
import pandas as pd

from hbstan import budgets
from hbstan.arrays import Array, blocks, evenly
from hbstan.mcmc.draws import tails
from hbstan.pooling.family import Family, matched

# For a slice of the units: each one's mean and its concentration, as (units, draws).
Components = Callable[[slice], tuple[Array, Array]]
# For some of the units, and a point for each: the probability below it, and the density there.
Distribution = Callable[[Array, Array], tuple[Array, Array]]


def summarise(family: Family, components: Components, units: int, draws: int, interval: float) -> pd.DataFrame:
    """Each unit's mean, sd and central interval."""
    probabilities = tails(interval)
    result = np.empty((units, 4))
    # Similar draws are merged into cells, each with their mean and variance. Many units pin the
    # hyperparameters down, so fewer cells serve.
    side = int(np.sqrt(budgets.MIXTURE_CELLS.count_for(units)))
    for block in blocks(units, draws):
        mean, size = np.broadcast_arrays(*components(block))
        variance = family.variance(mean, size)
        centre, within, between = mean.mean(axis=1), variance.mean(axis=1), mean.var(axis=1)
        a, b = matched(family, centre, within + between)
        bounds = np.column_stack([family.quantile(a, b, probability) for probability in probabilities])
        mixed = (between > 0.01 * within) | (variance.std(axis=1) > 0.1 * within)
        if mixed.any():
            a, b = _cells(family, mean[mixed], variance[mixed], size[0], side)
            for end, probability in enumerate(probabilities):
                bounds[mixed, end] = _mixture_quantile(family, a, b, probability, bounds[mixed, end])
        result[block] = np.column_stack([centre, np.sqrt(within + between), bounds * (np.abs(bounds) > 1e-290)])
    return pd.DataFrame(result, columns=["mean", "sd", "lower", "upper"])


def _cells(family: Family, mean: Array, variance: Array, size: Array, side: int) -> tuple[Array, Array]:
    """Merge the draws into `side` bands of concentration by `side` bands of mean."""
    draws = mean.shape[1]
    if draws <= side * side:
        return matched(family, mean, variance)
    kept = np.argsort(size, kind="stable")[evenly(draws, draws - draws % side**2)]
    mean, variance = (values[:, kept].reshape(len(values), side, -1) for values in (mean, variance))
    order = np.argsort(mean, axis=2)
    mean, variance = (np.take_along_axis(v, order, 2).reshape(len(v), side * side, -1) for v in (mean, variance))
    return matched(family, mean.mean(axis=2), variance.mean(axis=2) + mean.var(axis=2))


def _mixture_quantile(family: Family, a: Array, b: Array, probability: float, start: Array) -> Array:
    def distribution(rows: Array, linked: Array) -> tuple[Array, Array]:
        at = a[rows], b[rows], linked[:, None]
        return family.below(*at).mean(axis=1), np.exp(family.log_density(*at).clip(-600, 600)).mean(axis=1)

    return family.inverse_link(quantile(distribution, probability, family.link(start), *family.linked_limits(a, b)))


def quantile(distribution: Distribution, probability: float, start: Array, low: Array, high: Array) -> Array:
    """Of many distributions at once, by Newton's method, falling back on bisection."""
    x, active, low, high = start.clip(low, high), np.arange(len(start)), low.copy(), high.copy()
    tolerance, narrowest = 1e-3 * min(probability, 1 - probability), 1e-13 * (high - low)
    for _ in range(80):
        if not len(active):
            break
        here = x[active]
        below, density = distribution(active, here)
        error = below - probability
        low[active[error < 0]], high[active[error >= 0]] = here[error < 0], here[error >= 0]
        newton = here - error / density
        inside = (newton >= low[active]) & (newton <= high[active])
        x[active] = np.where(inside, newton, (low[active] + high[active]) / 2)
        # A Newton step from nearby leaves about the square of the error.
        done = (inside & (np.abs(error) < 30 * tolerance)) | (high[active] - low[active] <= narrowest[active])
        active = active[~done]
    return x
