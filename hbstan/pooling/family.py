"""What pooling needs to know of a conjugate family.

A group has two sufficient statistics, a total and a size: successes and trials, for example. Its value is drawn from
a population with a mean and a concentration, which is the size that the population is worth. `a` and `b` are a
family's own two parameters, and `linked` values are on the scale of its link.
"""

from typing import Protocol

import numpy as np

from hbstan.arrays import Array


class Family(Protocol):
    statistics: tuple[str, str]  # the names of the total and the size
    noise: str  # the name of the distribution of the total
    limits: tuple[float, float]  # of a value
    linked_limits: tuple[float, float]  # within which the inverse link does not round to those

    def link(self, value: Array) -> Array: ...

    def inverse_link(self, linked: Array) -> Array: ...

    def log_value(self, linked: Array) -> Array: ...

    def variance(self, mean: Array, concentration: Array) -> Array: ...

    def shapes(self, mean: Array, concentration: Array) -> tuple[Array, Array]: ...

    def matched(self, mean: Array, variance: Array) -> tuple[Array, Array]:
        """`a` and `b` with these moments."""

    def quantile(self, a: Array, b: Array, probability: float) -> Array: ...

    def below(self, a: Array, b: Array, linked: Array) -> Array: ...

    def above(self, a: Array, b: Array, linked: Array) -> Array: ...

    def log_density(self, a: Array, b: Array, linked: Array) -> Array: ...

    def draws(self, a: Array, b: Array, rng: np.random.Generator) -> Array: ...

    def linked_draws(self, a: Array, b: Array, rng: np.random.Generator) -> Array: ...

    def simulate(self, value: Array, size: Array, rng: np.random.Generator) -> Array:
        """Totals."""

    def log_marginal(self, total: Array, size: Array, mean: Array, concentration: Array) -> Array:
        """The log probability of a total, with the group's value integrated out."""

    def tail(self, total: Array, size: Array, a: Array, b: Array, lower: Array | bool) -> Array:
        """The probability of at least this total or, where `lower`, of at most it."""


def updated(mean: Array, concentration: Array, total: Array, size: Array) -> tuple[Array, Array]:
    """The conjugate update of a mean and a concentration, which may be infinite."""
    after = concentration + size
    return mean + (total - size * mean) / after, after


def pooling(concentration: Array, size: Array) -> Array:
    """The weight that the population's mean has in a group's."""
    return 1 / (1 + size / concentration)
