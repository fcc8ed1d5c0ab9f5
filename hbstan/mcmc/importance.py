"""Leave one unit out by reweighting the draws, with Pareto smoothing (Vehtari, Simpson, Gelman, Yao and Gabry 2024).

ArviZ has the same, but takes longer to import than a small fit and its findings take to run.
"""

import math
from dataclasses import dataclass

import numpy as np
from scipy.special import boxcox, log_softmax, softmax

from hbstan.arrays import Array

_TRUSTED_SHARE = 0.2
_EVEN_SHARE = 0.9  # smoothing leaves weights that keep this share of the draws in effect almost as they are
_FEWEST_DRAWS = 100
_PRIOR_SHAPE, _PRIOR_DRAWS = 0.5, 10


@dataclass(frozen=True)
class LeftOut:
    log_weight: Array  # (units, draws), normalised
    share: Array  # of the draws that the raw weights keep in effect
    pareto_k: Array  # NaN where it was not estimated

    @property
    def reliable(self) -> Array:
        """Pareto k has no scale, so it says nothing against weights that are nearly even."""
        limit = min(1 - 1 / np.log10(max(self.log_weight.shape[1], _FEWEST_DRAWS)), 0.7)
        return (self.share >= _EVEN_SHARE) | ((self.share >= _TRUSTED_SHARE) & ~(self.pareto_k > limit))


def left_out(log_likelihood: Array, smooth_all: bool = False) -> LeftOut:
    """From (units, draws). Unless `smooth_all`, nearly even weights are kept, which spares many units the time."""
    log_weight = log_softmax(-log_likelihood, axis=1)
    units, draws = log_weight.shape
    share, pareto_k = 1 / np.exp(2 * log_weight).sum(axis=1) / draws, np.full(units, np.nan)
    for unit in np.flatnonzero(((share < _EVEN_SHARE) | smooth_all) & (draws >= _FEWEST_DRAWS)):
        log_weight[unit], pareto_k[unit] = _smoothed(log_weight[unit])
    return LeftOut(log_weight, share, pareto_k)


@np.errstate(all="ignore")
def _smoothed(log_weight: Array) -> tuple[Array, float]:
    """With the largest weights moved to the quantiles of a Pareto law that is fitted to them, and that law's shape."""
    size = int(min(len(log_weight) / 5, 3 * len(log_weight) ** 0.5))
    result = log_weight - log_weight.max()
    order = np.argsort(result)
    tail, threshold = order[-size:], np.exp(result[order[-size - 1]])
    shape, scale = _pareto_fit(np.exp(result[tail]) - threshold)
    if np.isfinite(shape):
        quantiles = scale * boxcox(size / (size - 0.5 - np.arange(size)), shape)
        result[tail] = np.log(threshold + quantiles).clip(max=0)
    return log_softmax(result), shape


def _pareto_fit(excess: Array) -> tuple[float, float]:
    """The shape and scale of sorted values, by Zhang and Stephens (2009). Ties at the low end leave them NaN."""
    size, points = len(excess), 30 + math.isqrt(len(excess))
    quartile = excess[int(size / 4 - 0.5)]
    if not quartile > excess[0]:
        return np.nan, np.nan
    # The likelihood is averaged over a grid of the shape's ratio to the scale, each of which has a best shape.
    ratios = (np.sqrt(points / (np.arange(points) + 0.5)) - 1) / (3 * quartile) - 1 / excess[-1]
    shapes = np.log1p(np.outer(ratios, excess)).mean(axis=1)
    ratio = ratios @ softmax(size * (np.log(ratios / shapes) - shapes))
    shape = np.log1p(ratio * excess).mean()
    return float(np.average([shape, _PRIOR_SHAPE], weights=[size, _PRIOR_DRAWS])), shape / ratio


def truncated_weights(log_likelihood: Array) -> Array:
    """(units, draws) of weights truncated as by Ionides (2008), for thousands of units on every fit's path."""
    weight = softmax(-log_likelihood, axis=1).clip(max=log_likelihood.shape[1] ** -0.5)
    return weight / weight.sum(axis=1, keepdims=True)
