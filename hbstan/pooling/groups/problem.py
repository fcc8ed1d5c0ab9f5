"""The posterior of a population's hyperparameters, as every sampler sees it."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from hbstan.arrays import Array, blocks, evenly
from hbstan.pooling.family import Family, at_precision
from hbstan.pooling.groups.prior import GroupPrior


@dataclass(frozen=True)
class Structure:
    """Positions of parents count the root as 0 and the outer groups from 1."""

    tier_parents: list[Array]  # for each outer tier, its groups' parents
    parent: Array  # of each innermost group
    design: Array
    offset: Array

    @staticmethod
    def flat(groups: int) -> Structure:
        return Structure([], np.zeros(groups, dtype=np.intp), np.zeros((groups, 0)), np.zeros(groups))

    @property
    def tier_starts(self) -> Array:
        return np.cumsum([1, *map(len, self.tier_parents)])

    @cached_property
    def has_shifts(self) -> bool:
        return bool(self.design.shape[1] or self.offset.any())

    def taken(self, rows: Any) -> Self:
        return replace(self, parent=self.parent[rows], design=self.design[rows], offset=self.offset[rows])


@dataclass(frozen=True)
class Problem:
    """Its densities are for groups without tiers, at rows of `coef` whose first column is the base's link."""

    prior: GroupPrior
    coef_sd: float
    structure: Structure
    total: Array
    size: Array

    def __len__(self) -> int:
        return len(self.total)

    @property
    def family(self) -> Family:
        return self.prior.family

    @property
    def overall(self) -> float:
        """Roughly, the base's link."""
        if not self.prior.learns_base:
            return self.prior.fixed_base
        return float(self.family.link(self.family.pooled(self.total.sum(), self.size.sum())))

    def taken(self, rows: Any) -> Self:
        return replace(self, structure=self.structure.taken(rows), total=self.total[rows], size=self.size[rows])

    def sampled(self, most: int) -> Self:
        return self if len(self) <= most else self.taken(evenly(len(self), most))

    def _linked(self, coef: Array) -> Iterator[tuple[slice, Array]]:
        """Blocks of groups, and the links of their means as (points, groups)."""
        structure = self.structure
        for block in blocks(len(self), len(coef)):
            shift = coef[:, 1:] @ structure.design[block].T + structure.offset[block] if structure.has_shifts else 0
            yield block, coef[:, :1] + shift

    def log_likelihood(self, coef: Array, log_precision: Array) -> Array:
        result = np.zeros(len(coef))
        for block, linked in self._linked(coef):
            population = at_precision(self.family, linked, log_precision[:, None])
            result += self.family.log_marginal(self.total[block], self.size[block], *population).sum(axis=1)
        return result

    def log_coef_density(self, coef: Array) -> Array:
        standard = coef[:, 1:] / self.coef_sd
        shifts = (0.5 * standard**2 + np.log(self.coef_sd * np.sqrt(2 * np.pi))).sum(axis=1)
        return self.prior.log_base_density(coef[:, 0]) - shifts

    def log_posterior(self, coef: Array, log_precision: Array) -> Array:
        """Under a prior on the spread."""
        prior = self.log_coef_density(coef) + self.prior.log_free_density(log_precision)
        return prior + self.log_likelihood(coef, log_precision)

    def slopes(self, coef: Array, log_precision: Array) -> tuple[Array, Array]:
        """The gradient of that along `coef`, and its downward curvature."""
        step = 0.01 * self.prior.unit
        below, here, above = (self.prior.log_base_density(coef[:, 0] + side * step) for side in (-1, 0, 1))
        gradient, hessian = -coef / self.coef_sd**2, np.tile(np.eye(coef.shape[1]) / self.coef_sd**2, (len(coef), 1, 1))
        gradient[:, 0] = (above - below) / (2 * step)
        hessian[:, 0, 0] = np.maximum(2 * here - below - above, 1e-9) / step**2
        for block, linked in self._linked(coef):
            slope, curvature = self.family.slopes(self.total[block], self.size[block], linked, log_precision[:, None])
            design = np.column_stack([np.ones(slope.shape[1]), self.structure.design[block]])
            gradient += slope @ design
            hessian += np.stack([(curvature * column) @ design for column in design.T], axis=1)
        return gradient, hessian
