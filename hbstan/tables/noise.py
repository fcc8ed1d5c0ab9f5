"""How noisy each group's mean is, from its rows.

A group's own variance is a poor guide when it has few rows, or when a few large values make up most of it. So it is
shrunk towards the other groups' (after Smyth 2004), by as much as chance explains their differences.
"""

from typing import NamedTuple

import numpy as np
from scipy import special

from hbstan import budgets
from hbstan.arrays import Array, evenly, first_rows

_PRIOR_FREEDOMS = 2 ** np.arange(-1.0, 11)


class Moments(NamedTuple):
    """Per group: its rows, their mean, and the sums of powers of their distances from it."""

    rows: Array
    mean: Array
    squares: Array
    cubes: Array
    fourths: Array

    @staticmethod
    def of(values: Array, codes: Array, groups: int) -> Moments:
        rows = np.bincount(codes, minlength=groups)
        origin = values[first_rows(codes, groups)]  # so that a constant group has no rounding error
        mean = origin + np.bincount(codes, values - origin[codes], groups) / rows
        gap = values - mean[codes]
        square = gap * gap
        return Moments(rows, mean, *(np.bincount(codes, power, groups) for power in (square, square * gap, square**2)))

    def merged(self, codes: Array, groups: int) -> Moments:
        """These as parts of larger groups. Sums of raw powers would cancel where the values are far from zero."""
        rows, origin = np.bincount(codes, self.rows, groups), np.zeros(groups)
        origin[codes[self.rows > 0]] = self.mean[self.rows > 0]
        mean = origin + np.bincount(codes, self.rows * (self.mean - origin[codes]), groups) / rows
        gap = self.mean - mean[codes]
        squares = self.squares + self.rows * gap**2
        cubes = self.cubes + 3 * gap * self.squares + self.rows * gap**3
        fourths = self.fourths + 4 * gap * self.cubes + 6 * gap**2 * self.squares + self.rows * gap**4
        return Moments(rows, mean, *(np.bincount(codes, power, groups) for power in (squares, cubes, fourths)))


def variances_of_means(moments: Moments) -> Array:
    """Widened for their own uncertainty, so that a normal 95% interval is as wide as Student's."""
    variance = moments.squares / np.maximum(moments.rows - 1, 1)
    freedom = _degrees_of_freedom(moments)
    prior_freedom, prior_variance = _fitted_prior(variance[freedom > 0], freedom[freedom > 0])
    # The prior is itself known only as well as the other groups' rows allow.
    borrowed = 1 / (1 / prior_freedom + 1 / np.maximum(freedom.sum() - freedom, 1e-9))
    shrunk = (borrowed * prior_variance + freedom * variance) / (borrowed + freedom)
    widening = special.stdtrit(np.maximum(borrowed + freedom, 1), 0.975) / special.ndtri(0.975)
    return _evened(moments, shrunk * widening**2) / moments.rows


def _evened(moments: Moments, variance: Array) -> Array:
    """Where noise follows the mean, as revenue's does, low means would seem precise and drag the others down.

    A group's pull on the population should rest on the noise that it would have there. So each variance moves to the
    pooled one, and reaches it where the population decides half of the estimate.
    """
    rows, mean, following = moments.rows, moments.mean, _how_far_noise_follows(moments)
    pooled = moments.squares.sum() / (rows - 1).sum()
    between = rows @ (mean - np.average(mean, weights=rows)) ** 2 - pooled * (len(rows) - 1)
    noisier = np.maximum(pooled, variance)
    pooling = noisier / (noisier + rows * max(between, 0) / rows.sum())
    return variance + following * np.minimum(2 * pooling, 1) * (pooled - variance)


def _how_far_noise_follows(moments: Moments) -> float:
    """From 0 to 1: values are skewed within groups, and the groups' sds move with their means beyond chance."""
    sd, varies = np.sqrt(moments.squares / moments.rows), moments.squares > 0
    if min(np.ptp(moments.mean), np.ptp(sd)) == 0:
        return 0
    skewness = (moments.cubes[varies] / sd[varies] ** 3).sum() / moments.rows[varies].sum()
    explained = np.corrcoef(moments.mean, sd)[0, 1] ** 2 - 4 / len(sd)
    return float(np.clip(2 * abs(skewness) - 1, 0, 1) * np.clip(3 * explained, 0, 1))


def _degrees_of_freedom(moments: Moments) -> Array:
    """Those of a chi-squared variance that is as uncertain as each group's. Long tails leave far fewer than rows."""
    rows, unit = moments.rows, moments.squares.max()
    fourths = moments.fourths / unit / unit
    # Products of different rows estimate a variance's square, however the groups' variances differ.
    products = ((moments.squares / unit) ** 2 - fourths) / np.maximum(rows - 1, 1)
    excess = max(fourths.sum() / max(products.sum(), 1e-300) - 3, 0)
    return 2 * (rows - 1) / (2 + excess * (rows - 1) / rows)


def _fitted_prior(variance: Array, freedom: Array) -> tuple[float, float]:
    """The degrees of freedom and the scale of the likeliest inverse chi-squared population of variances."""
    pooled = np.average(variance, weights=freedom)
    some = evenly(len(variance), budgets.GROUPS_FOR_A_START)
    freedom, squares = freedom[some], freedom[some] * variance[some] / pooled
    candidates, scale = _PRIOR_FREEDOMS[:, None], np.ones((len(_PRIOR_FREEDOMS), 1))
    lowest = np.min(variance[variance > 0]) / pooled
    for _ in range(60):
        weight = (candidates + freedom) / (candidates * scale + squares)
        scale = np.sqrt(scale * (weight @ squares / (weight @ freedom))[:, None]).clip(lowest)
    fit = special.gammaln((candidates + freedom) / 2) - special.gammaln(candidates / 2)
    fit -= freedom / 2 * np.log(candidates * scale) + (candidates + freedom) / 2 * np.log1p(
        squares / candidates / scale
    )
    best = fit.sum(axis=1).argmax()
    return _PRIOR_FREEDOMS[best], scale[best, 0] * pooled
