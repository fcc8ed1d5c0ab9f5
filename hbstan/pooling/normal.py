"""The Normal family. A size is an estimate's precision, and a total is the estimate times that.

`a` is the mean and `b` the sd.
"""

import math

import numpy as np
from scipy import special

from hbstan.arrays import Array
from hbstan.pooling.family import raw_values


class NormalFamily:
    code = 3
    noun = "mean"
    statistics = ("estimate", "precision")
    noise = "normal"
    is_count = False
    limits = (-math.inf, math.inf)

    def columns(self, total: Array, size: Array) -> dict[str, Array]:
        return {"raw": raw_values(total, size), "se": np.sqrt(raw_values(np.ones(len(size)), size))}

    def pooled(self, total: float, size: float) -> Array:
        return np.array(total / size)

    def linked_limits(self, a: Array, b: Array) -> tuple[Array, Array]:
        return (a - 10 * b).min(axis=1), (a + 10 * b).max(axis=1)

    def link(self, value: Array) -> Array:
        return value

    def inverse_link(self, linked: Array) -> Array:
        return linked

    def log_unit_variance(self, linked: Array) -> Array:
        return np.zeros(())

    def variance(self, mean: Array, concentration: Array) -> Array:
        return np.broadcast_arrays(mean, 1 / concentration)[1]

    def shapes(self, mean: Array, concentration: Array) -> tuple[Array, Array]:
        a, b = np.broadcast_arrays(mean, np.maximum(concentration**-0.5, 1e-90))
        return a, b

    def concentration(self, mean: Array, variance: Array) -> Array:
        return 1 / variance.clip(1e-300)

    def quantile(self, a: Array, b: Array, probability: float) -> Array:
        return a + b * special.ndtri(probability)

    def below(self, a: Array, b: Array, linked: Array) -> Array:
        return special.ndtr((linked - a) / b)

    def above(self, a: Array, b: Array, linked: Array) -> Array:
        return special.ndtr((a - linked) / b)

    def log_density(self, a: Array, b: Array, linked: Array) -> Array:
        return -0.5 * ((linked - a) / b) ** 2 - np.log(b * math.sqrt(2 * math.pi))

    def draws(self, a: Array, b: Array, rng: np.random.Generator) -> Array:
        return rng.normal(a, b)

    def linked_draws(self, a: Array, b: Array, rng: np.random.Generator) -> Array:
        return rng.normal(a, b)

    def simulate(self, value: Array, size: Array, rng: np.random.Generator) -> Array:
        return rng.normal(value * size, np.sqrt(size))

    def log_marginal(self, total: Array, size: Array, mean: Array, concentration: Array) -> Array:
        variance = 1 / size + 1 / concentration
        return -0.5 * ((total / size - mean) ** 2 / variance + np.log(variance) + math.log(2 * math.pi))

    def slopes(self, total: Array, size: Array, linked: Array, log_precision: Array) -> tuple[Array, Array]:
        weight = 1 / (1 / size + np.exp(-log_precision))
        return weight * (total / size - linked), weight

    def tail(self, total: Array, size: Array, a: Array, b: Array, lower: Array | bool) -> Array:
        standard = (total / size - a) / np.sqrt(b**2 + 1 / size)
        return special.ndtr(np.where(lower, standard, -standard))


NORMAL = NormalFamily()
