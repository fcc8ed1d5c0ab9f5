"""Summaries of mixtures of Betas: a group's posterior, averaged over the hyperparameter draws."""

from collections.abc import Callable

import numpy as np
import pandas as pd
from scipy import special

from hbstan import budgets
from hbstan.arrays import Array, blocks, evenly
from hbstan.posterior.draws import tails

# For a slice of the units: each one's mean and its sum of shapes, as (units, draws).
Components = Callable[[slice], tuple[Array, Array]]

_LARGEST_SHAPE = 1e14
_NEARLY_NORMAL = 40


def updated(base: Array, concentration: Array, count: Array, total: Array) -> tuple[Array, Array]:
    """The mean and the sum of shapes after `count` in `total`. The concentration may be infinite."""
    size = concentration + total
    return base + (count - total * base) / size, size


def pooling(concentration: Array, total: Array) -> Array:
    """The weight that the population's rate has in a group's."""
    return 1 / (1 + total / concentration)


def shapes(mean: Array, size: Array) -> tuple[Array, Array]:
    size = np.minimum(size, _LARGEST_SHAPE)
    return (mean * size).clip(1e-300), ((1 - mean) * size).clip(1e-300)


def summarise(components: Components, units: int, draws: int, interval: float) -> pd.DataFrame:
    """Each unit's mean, sd and central interval."""
    probabilities = tails(interval)
    result = np.empty((units, 4))
    # Similar draws are merged into cells, each a Beta with their mean and variance. Many units pin the
    # hyperparameters down, so fewer cells serve.
    side = int(np.sqrt(budgets.MIXTURE_CELLS.count_for(units)))
    for block in blocks(units, draws):
        mean, size = np.broadcast_arrays(*components(block))
        variance = mean * (1 - mean) / (size + 1)
        centre, within, between = mean.mean(axis=1), variance.mean(axis=1), mean.var(axis=1)
        a, b = matched(centre, within + between)
        bounds = np.column_stack([beta_quantile(a, b, probability) for probability in probabilities])
        mixed = (between > 0.01 * within) | (variance.std(axis=1) > 0.1 * within)
        if mixed.any():
            a, b = _cells(mean[mixed], variance[mixed], size[0], side)
            for end, probability in enumerate(probabilities):
                bounds[mixed, end] = _mixture_quantile(a, b, probability, bounds[mixed, end])
        result[block] = np.column_stack([centre, np.sqrt(within + between), bounds * (bounds > 1e-290)])
    return pd.DataFrame(result, columns=["mean", "sd", "lower", "upper"])


def matched(mean: Array, variance: Array) -> tuple[Array, Array]:
    """The shapes of the Beta with this mean and variance."""
    return shapes(mean, (mean * (1 - mean) / variance.clip(1e-300) - 1).clip(1e-12))


def _logit_moments(a: Array, b: Array) -> tuple[Array, Array, Array, Array]:
    """The mean, sd, skewness and excess kurtosis of a Beta's logit, for large shapes."""
    p, q = 1 / (a - 0.5), 1 / (b - 0.5)
    sd = np.sqrt(p + q)
    return np.log(q / p) + (p * p - q * q) / 24, sd, (q - p) / sd, 2 * (p * p - p * q + q * q) / (p + q)


def beta_quantile(a: Array, b: Array, probability: float) -> Array:
    """For large shapes, a Cornish-Fisher expansion of the logit: within 0.001 sd, and far quicker."""
    large, z = np.minimum(a, b) > _NEARLY_NORMAL, special.ndtri(probability)
    result = np.empty(a.shape)
    result[~large] = special.betaincinv(a[~large], b[~large], probability)
    mean, sd, skew, kurtosis = _logit_moments(a[large], b[large])
    standard = z + skew * (z**2 - 1) / 6 + kurtosis * (z**3 - 3 * z) / 24 - skew**2 * (2 * z**3 - 5 * z) / 36
    result[large] = special.expit(mean + sd * standard)
    return result


def beta_cdf(a: Array, b: Array, logit: Array) -> Array:
    """The inverse of `beta_quantile`, at a point given by its logit."""
    a, b, logit = np.broadcast_arrays(a, b, logit)
    large = np.minimum(a, b) > _NEARLY_NORMAL
    result = np.empty(a.shape)
    result[~large] = special.betainc(a[~large], b[~large], special.expit(logit[~large]))
    mean, sd, skew, kurtosis = _logit_moments(a[large], b[large])
    x = ((logit[large] - mean) / sd).clip(-12, 12)
    square = x * x
    result[large] = special.ndtr(
        x - skew * (square - 1) / 6 - kurtosis * x * (square - 3) / 24 + skew**2 * x * (4 * square - 7) / 36
    )
    return result


def _cells(mean: Array, variance: Array, size: Array, side: int) -> tuple[Array, Array]:
    """Merge the draws into `side` bands of concentration by `side` bands of mean."""
    draws = mean.shape[1]
    if draws <= side * side:
        return matched(mean, variance)
    kept = np.argsort(size, kind="stable")[evenly(draws, draws - draws % side**2)]
    mean, variance = (values[:, kept].reshape(len(values), side, -1) for values in (mean, variance))
    order = np.argsort(mean, axis=2)
    mean, variance = (np.take_along_axis(v, order, 2).reshape(len(v), side * side, -1) for v in (mean, variance))
    return matched(mean.mean(axis=2), variance.mean(axis=2) + mean.var(axis=2))


def _mixture_quantile(a: Array, b: Array, probability: float, start: Array) -> Array:
    """Newton's method on the logit, falling back on bisection."""
    x = special.logit(start.clip(1e-300, 1 - 1e-16))
    low, high = np.full(len(x), -700.0), np.full(len(x), 37.0)
    log_beta, active = special.betaln(a, b), np.arange(len(x))
    tolerance = 1e-3 * min(probability, 1 - probability)
    for _ in range(80):
        here, first, second = x[active], a[active], b[active]
        error = beta_cdf(first, second, here[:, None]).mean(axis=1) - probability
        log_density = first * special.log_expit(here)[:, None] + second * special.log_expit(-here)[:, None]
        density = np.exp((log_density - log_beta[active]).clip(-600, 600)).mean(axis=1)
        low[active[error < 0]], high[active[error >= 0]] = here[error < 0], here[error >= 0]
        newton = here - error / density
        inside = (newton >= low[active]) & (newton <= high[active])
        x[active] = np.where(inside, newton, (low[active] + high[active]) / 2)
        # A Newton step from nearby leaves about the square of the error.
        done = (inside & (np.abs(error) < 30 * tolerance)) | (high[active] - low[active] < 1e-10)
        active = active[~done]
        if not len(active):
            break
    return special.expit(x)
