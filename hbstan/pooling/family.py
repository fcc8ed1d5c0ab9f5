"""What pooling needs to know of a conjugate family.

A group has two sufficient statistics, a total and a size: successes and trials, for example. Its value is drawn from
a population with a mean and a concentration, which is the size that the population is worth. `a` and `b` are a
family's own two parameters, and `linked` values are on the scale of its link.
"""

from typing import Protocol

import numpy as np

from hbstan.arrays import Array

LARGEST_SHAPE = 1e14  # that stands in for an infinite one


class Family(Protocol):
    code: int  # in `stan/functions/families.stanfunctions`
    noun: str  # what a value is called
    statistics: tuple[str, str]  # the names of the total and the size
    noise: str  # the name of the distribution of the total
    is_count: bool  # whether a total is a whole number
    limits: tuple[float, float]  # of a value

    def columns(self, total: Array, size: Array) -> dict[str, Array]:
        """The data as they are shown, with the `raw` value."""

    def pooled(self, total: float, size: float) -> Array:
        """A rough value for all the data together, which is never at a limit."""

    def linked_limits(self, a: Array, b: Array) -> tuple[Array, Array]:
        """For each row of a mixture: bounds on its link, within which the inverse link does not round to a limit."""

    def link(self, value: Array) -> Array: ...

    def inverse_link(self, linked: Array) -> Array: ...

    def log_unit_variance(self, linked: Array) -> Array:
        """Of one unit of size. A concentration times that variance is a precision, about that of the link."""

    def variance(self, mean: Array, concentration: Array) -> Array: ...

    def shapes(self, mean: Array, concentration: Array) -> tuple[Array, Array]: ...

    def concentration(self, mean: Array, variance: Array) -> Array: ...

    def quantile(self, a: Array, b: Array, probability: float) -> Array: ...

    def below(self, a: Array, b: Array, linked: Array) -> Array: ...

    def above(self, a: Array, b: Array, linked: Array) -> Array: ...

    def log_density(self, a: Array, b: Array, linked: Array) -> Array: ...

    def draws(self, a: Array, b: Array, rng: np.random.Generator) -> Array: ...

    def linked_draws(self, a: Array, b: Array, rng: np.random.Generator) -> Array: ...

    def simulate(self, value: Array, size: Array, rng: np.random.Generator) -> Array:
        """Totals."""

    def log_marginal(self, total: Array, size: Array, mean: Array, concentration: Array) -> Array:
        """The log probability of a total, or density of a raw value, with the group's value integrated out."""

    def slopes(self, total: Array, size: Array, linked: Array, log_precision: Array) -> tuple[Array, Array]:
        """The slope of that along the link of the mean, at a fixed precision, and its downward curvature."""

    def tail(self, total: Array, size: Array, a: Array, b: Array, lower: Array | bool) -> Array:
        """The probability of at least this total or, where `lower`, of at most it."""


def raw_values(total: Array, size: Array) -> Array:
    return np.divide(total, size, out=np.full(len(size), np.nan), where=size > 0)


def matched(family: Family, mean: Array, variance: Array) -> tuple[Array, Array]:
    """`a` and `b` with these moments."""
    return family.shapes(mean, family.concentration(mean, variance))


def at_precision(family: Family, linked: Array, log_precision: Array) -> tuple[Array, Array]:
    """The mean and the concentration of a population with this precision, which may be infinite."""
    with np.errstate(over="ignore"):
        return family.inverse_link(linked), np.exp(log_precision - family.log_unit_variance(linked))


def updated(mean: Array, concentration: Array, total: Array, size: Array) -> tuple[Array, Array]:
    """The conjugate update of a mean and a concentration, which may be infinite."""
    after = concentration + size
    return mean + (total - size * mean) / after, after


def pooling(concentration: Array, size: Array) -> Array:
    """The weight that the population's mean has in a group's."""
    return 1 / (1 + size / concentration)
