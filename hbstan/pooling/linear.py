"""A population whose mean, on the link's scale, is a parent's plus the effects of covariates and an offset."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from hbstan.arrays import Array, blocks, distinct
from hbstan.mcmc.draws import thinned
from hbstan.pooling.family import Family, at_precision, pooling


@dataclass(frozen=True)
class LinearPopulation:
    family: Family
    parent: Array  # each group's column of `linked`
    design: Array
    offset: Array
    linked: Array  # (draws, parents)
    coef: Array  # (draws, covariates)
    log_concentration: Array  # (draws,)
    # If so, that is a log precision of the link, and each group's concentration follows its mean.
    shares_spread: bool = False

    @property
    def n_draws(self) -> int:
        return len(self.log_concentration)

    def given(self, rows: Any) -> tuple[Array, Array]:
        linked = self.linked.T if self.linked.shape[1] == 1 else self.linked.T[self.parent[rows]]
        if self.coef.size or self.offset[rows].any():
            linked = linked + self.design[rows] @ self.coef.T + self.offset[rows, None]
        if self.shares_spread:
            return at_precision(self.family, linked, self.log_concentration)
        return self.family.inverse_link(linked), np.exp(self.log_concentration)

    def keys(self) -> list[Array]:
        return [self.parent, self.offset, *self.design.T]

    def taken(self, rows: Any) -> Self:
        return replace(self, parent=self.parent[rows], design=self.design[rows], offset=self.offset[rows])

    def at(self, draws: Array) -> Self:
        return replace(
            self, linked=self.linked[draws], coef=self.coef[draws], log_concentration=self.log_concentration[draws]
        )

    def thinned(self, most: int) -> Self:
        order = np.argsort(self.log_concentration, kind="stable")
        linked, coef, kept = (
            thinned(each, order, most, not self.coef.size) for each in (self.linked, self.coef, self.log_concentration)
        )
        return replace(self, linked=linked, coef=coef, log_concentration=kept)

    def pooling(self, size: Array) -> Array:
        """The mean weight of the population in groups of these sizes."""
        first, position = distinct(size, *(self.keys() if self.shares_spread else []))
        parts = [
            pooling(self.given(first[block])[1], size[first[block], None]).mean(axis=1)
            for block in blocks(len(first), self.n_draws)
        ]
        return np.concatenate([*parts, []])[position]
