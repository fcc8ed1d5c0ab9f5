"""Leave one unit out by reweighting the draws, with Pareto smoothing (Vehtari, Simpson, Gelman, Yao and Gabry 2024)."""

import contextlib
from dataclasses import dataclass

import numpy as np
from scipy.special import log_softmax, softmax

from hbstan.arrays import Array

_TRUSTED_SHARE = 0.2
_EVEN_SHARE = 0.9  # smoothing leaves weights that keep this share of the draws in effect almost as they are
_FEWEST_DRAWS = 100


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
        from arviz_stats.base import array_stats  # slower to import than a small fit is to run

        with contextlib.suppress(ValueError), np.errstate(all="ignore"):  # a tail of equal weights has no shape
            smoothed, pareto_k[unit] = array_stats.psislw(log_likelihood[unit])
            log_weight[unit] = log_softmax(smoothed)
    return LeftOut(log_weight, share, pareto_k)


def truncated_weights(log_likelihood: Array) -> Array:
    """(units, draws) of weights truncated as by Ionides (2008), for thousands of units on every fit's path."""
    weight = softmax(-log_likelihood, axis=1).clip(max=log_likelihood.shape[1] ** -0.5)
    return weight / weight.sum(axis=1, keepdims=True)
