"""Move groups' values to the average case mix, so that they can be compared."""

from dataclasses import dataclass, replace
from typing import Any, Self

from hbstan.arrays import Array
from hbstan.pooling.family import Family


@dataclass(frozen=True)
class Adjustment:
    """Groups lie along the last axis of every argument."""

    family: Family
    shift: Array  # taken from the link
    factor: Array  # multiplies the value; 1, except in a model that the first release fitted

    def taken(self, rows: Any) -> Self:
        return replace(self, shift=self.shift[rows], factor=self.factor[rows])

    def applied(self, values: Array) -> Array:
        return self.family.inverse_link(self.family.link(values) - self.shift) * self.factor

    def applied_to_link(self, linked: Array) -> Array:
        if (self.factor == 1).all():
            return linked - self.shift
        return self.family.link(self.family.inverse_link(linked - self.shift) * self.factor)

    def link_before(self, adjusted: float) -> Array:
        """Where each group's link must be to have this adjusted value."""
        return self.family.link(adjusted / self.factor) + self.shift
