"""The Gamma family: events over an exposure. `a` is the shape and `b` the rate."""

import math

import numpy as np
from scipy import special

from hbstan.arrays import Array, log_gamma_draws
from hbstan.pooling.dirichlet.rising import log_rising
from hbstan.pooling.family import LARGEST_SHAPE, at_precision, raw_values

_LARGEST_LOG = 300.0  # so that a value can be squared
_NEARLY_NORMAL = 200


class GammaFamily:
    code = 2
    noun = "rate"
    statistics = ("events", "exposure")
    noise = "poisson"
    is_count = True
    limits = (0.0, math.inf)

    def columns(self, total: Array, size: Array) -> dict[str, Array]:
        return {"events": total.astype(np.int64), "exposure": size, "raw": raw_values(total, size)}

    def pooled(self, total: float, size: float) -> Array:
        return np.array((total + 0.5) / size)

    def linked_limits(self, a: Array, b: Array) -> tuple[Array, Array]:
        return np.full(len(a), -700.0), np.full(len(a), _LARGEST_LOG)

    def link(self, value: Array) -> Array:
        with np.errstate(divide="ignore"):
            return np.log(value)

    def inverse_link(self, linked: Array) -> Array:
        return np.exp(np.minimum(linked, _LARGEST_LOG))

    def log_unit_variance(self, linked: Array) -> Array:
        return linked

    def variance(self, mean: Array, concentration: Array) -> Array:
        return mean / concentration

    def shapes(self, mean: Array, concentration: Array) -> tuple[Array, Array]:
        mean = np.maximum(mean, 1e-290)
        with np.errstate(over="ignore"):
            a = (mean * concentration).clip(1e-150, LARGEST_SHAPE)
        return a, a / mean

    def concentration(self, mean: Array, variance: Array) -> Array:
        with np.errstate(over="ignore"):
            return np.maximum(mean, 1e-290) / variance.clip(1e-300)

    def quantile(self, a: Array, b: Array, probability: float) -> Array:
        """For large shapes, Wilson and Hilferty's cube: within 0.001 sd, and far quicker."""
        large, result = a > _NEARLY_NORMAL, np.empty(a.shape)
        result[~large] = special.gammaincinv(a[~large], probability)
        variance = 1 / (9 * a[large])
        result[large] = a[large] * (1 - variance + special.ndtri(probability) * np.sqrt(variance)) ** 3
        return result / b

    def below(self, a: Array, b: Array, linked: Array) -> Array:
        return special.gammainc(a, np.exp(_log_standard(b, linked)))

    def above(self, a: Array, b: Array, linked: Array) -> Array:
        return special.gammaincc(a, np.exp(_log_standard(b, linked)))

    def log_density(self, a: Array, b: Array, linked: Array) -> Array:
        standard = _log_standard(b, linked)
        return a * standard - np.exp(standard) - special.gammaln(a)

    def draws(self, a: Array, b: Array, rng: np.random.Generator) -> Array:
        return rng.standard_gamma(a) / b

    def linked_draws(self, a: Array, b: Array, rng: np.random.Generator) -> Array:
        return log_gamma_draws(a, rng) - np.log(b)

    def simulate(self, value: Array, size: Array, rng: np.random.Generator) -> Array:
        return rng.poisson((value * size).clip(max=1e18))

    def log_marginal(self, total: Array, size: Array, mean: Array, concentration: Array) -> Array:
        a, b = self.shapes(mean, concentration)
        ways = special.xlogy(total, size) - special.gammaln(total + 1)
        return ways + total * np.log(a / b) + _log_rising(a, total) - (total + a) * np.log1p(size / b)

    def slopes(self, total: Array, size: Array, linked: Array, log_precision: Array) -> tuple[Array, Array]:
        a, b = self.shapes(*at_precision(self, linked, log_precision))
        own_share = size / (size + b)
        predicted = (total + a) * own_share
        return total - predicted, predicted * (1 - own_share)

    def tail(self, total: Array, size: Array, a: Array, b: Array, lower: Array | bool) -> Array:
        count, a, share, lower = np.broadcast_arrays(total, a, size / (size + b), lower)
        result = np.ones(count.shape)
        upper = ~lower & (count > 0)
        result[upper] = special.betainc(count[upper], a[upper], share[upper])
        result[lower] = special.betaincc(count[lower] + 1, a[lower], share[lower])
        return result


GAMMA = GammaFamily()


def _log_standard(b: Array, linked: Array) -> Array:
    return np.minimum(np.log(b) + linked, _LARGEST_LOG)


def _log_rising(a: Array, count: Array) -> Array:
    """Where a row of groups shares its shape, once for each distinct count."""
    if count.ndim > 1 or a.shape[-1:] != (1,):
        return log_rising(a, count)
    counts, position = np.unique(count, return_inverse=True)
    return log_rising(a, counts).take(position, axis=-1)
