"""The Beta family: successes in trials, and each level's share of a Dirichlet."""

import numpy as np
from scipy import special

from hbstan.arrays import Array, log_gamma_draws
from hbstan.pooling.dirichlet.rising import log_beta_binomial
from hbstan.pooling.family import LARGEST_SHAPE, at_precision, raw_values

_NEARLY_NORMAL = 40
_STEP = 0.01
# Steps in standard deviations, fine in the middle and reaching far into exponential tails.
_GRID = 2 * np.sinh(np.linspace(-3.5, 3.5, 41))


class BetaFamily:
    code = 1
    noun = "rate"
    statistics = ("successes", "trials")
    noise = "binomial"
    is_count = True
    limits = (0.0, 1.0)

    def columns(self, total: Array, size: Array) -> dict[str, Array]:
        return {"successes": total.astype(np.int64), "trials": size.astype(np.int64), "raw": raw_values(total, size)}

    def pooled(self, total: float, size: float) -> Array:
        return np.array((total + 0.5) / (size + 1))

    def linked_limits(self, a: Array, b: Array) -> tuple[Array, Array]:
        return np.full(len(a), -700.0), np.full(len(a), 37.0)

    def link(self, value: Array) -> Array:
        return special.logit(value.clip(max=1))

    def inverse_link(self, linked: Array) -> Array:
        return special.expit(linked)

    def log_unit_variance(self, linked: Array) -> Array:
        distance = np.abs(linked)
        return -distance - 2 * np.log1p(np.exp(-distance))

    def variance(self, mean: Array, concentration: Array) -> Array:
        return mean * (1 - mean) / (concentration + 1)

    def shapes(self, mean: Array, concentration: Array) -> tuple[Array, Array]:
        size = np.minimum(concentration, LARGEST_SHAPE)
        return (mean * size).clip(1e-300), ((1 - mean) * size).clip(1e-300)

    def concentration(self, mean: Array, variance: Array) -> Array:
        return (mean * (1 - mean) / variance.clip(1e-300) - 1).clip(1e-12)

    def quantile(self, a: Array, b: Array, probability: float) -> Array:
        """For large shapes, a Cornish-Fisher expansion of the logit: within 0.001 sd, and far quicker."""
        large, z = np.minimum(a, b) > _NEARLY_NORMAL, special.ndtri(probability)
        result = np.empty(a.shape)
        result[~large] = special.betaincinv(a[~large], b[~large], probability)
        mean, sd, skew, kurtosis = _logit_moments(a[large], b[large])
        standard = z + skew * (z**2 - 1) / 6 + kurtosis * (z**3 - 3 * z) / 24 - skew**2 * (2 * z**3 - 5 * z) / 36
        result[large] = special.expit(mean + sd * standard)
        return result

    def below(self, a: Array, b: Array, linked: Array) -> Array:
        a, b, logit = np.broadcast_arrays(a, b, linked)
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

    def above(self, a: Array, b: Array, linked: Array) -> Array:
        return self.below(b, a, -linked)

    def log_density(self, a: Array, b: Array, linked: Array) -> Array:
        return a * special.log_expit(linked) + b * special.log_expit(-linked) - special.betaln(a, b)

    def draws(self, a: Array, b: Array, rng: np.random.Generator) -> Array:
        return rng.beta(a, b)

    def linked_draws(self, a: Array, b: Array, rng: np.random.Generator) -> Array:
        return log_gamma_draws(a, rng) - log_gamma_draws(b, rng)

    def simulate(self, value: Array, size: Array, rng: np.random.Generator) -> Array:
        return rng.binomial(size.astype(np.int64), value)

    def log_marginal(self, total: Array, size: Array, mean: Array, concentration: Array) -> Array:
        return log_beta_binomial(total, size, mean, concentration)

    def slopes(self, total: Array, size: Array, linked: Array, log_precision: Array) -> tuple[Array, Array]:
        """By differences, which are quicker than trigammas."""
        below, here, above = (
            log_beta_binomial(total, size, *at_precision(self, linked + step, log_precision))
            for step in (-_STEP, 0, _STEP)
        )
        return (above - below) / (2 * _STEP), ((2 * here - below - above) / _STEP**2).clip(0)

    def tail(self, total: Array, size: Array, a: Array, b: Array, lower: Array | bool) -> Array:
        return upper_tail(np.where(lower, size - total, total), size, np.where(lower, b, a), np.where(lower, a, b))


BETA = BetaFamily()


def _logit_moments(a: Array, b: Array) -> tuple[Array, Array, Array, Array]:
    """The mean, sd, skewness and excess kurtosis of a Beta's logit, for large shapes."""
    p, q = 1 / (a - 0.5), 1 / (b - 0.5)
    sd = np.sqrt(p + q)
    return np.log(q / p) + (p * p - q * q) / 24, sd, (q - p) / sd, 2 * (p * p - p * q + q * q) / (p + q)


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
