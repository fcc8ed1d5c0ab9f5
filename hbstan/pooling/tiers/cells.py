"""The cells of each tier that hold counts. Which those are never changes, although an outer tier's counts do."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse

from hbstan.arrays import Array, distinct
from hbstan.pooling.dirichlet.hyperprior import Layout
from hbstan.pooling.dirichlet.likelihood import with_totals
from hbstan.pooling.dirichlet.rising import log_rising
from hbstan.pooling.family import LARGEST_SHAPE
from hbstan.pooling.tiers.seating import table_draws


@dataclass(frozen=True)
class Cells:
    """Columns are those of `with_totals`, and the levels' cells come first. Values are (walkers, cells)."""

    layout: Layout
    group: Array
    parent: Array
    column: Array
    repeats: Array
    from_below: sparse.csr_array | None = None  # adds the tables of the tier below into these cells

    @staticmethod
    def innermost(counts: sparse.csr_array, layout: Layout, parent: Array) -> tuple[Cells, Array]:
        """And their counts. Equal counts under one parent are one cell."""
        cells = with_totals(counts, layout)
        first, position = distinct(cells.col, parent[cells.row], cells.data)
        group = cells.row[first]
        return Cells(layout, group, parent[group], cells.col[first], np.bincount(position)), cells.data[None, first]

    def above(self, parent: Array) -> Cells:
        """Those of the tier above, given each of its groups' parent."""
        own = np.arange(self.levels)
        group, column = np.tile(self.parent[own], 2), np.append(self.column[own], self.layout.levels + self.table[own])
        first, position = distinct(column, group)
        summing = sparse.csr_array((np.ones(len(group)), (position, np.tile(own, 2))), (len(first), len(own)))
        return Cells(self.layout, group[first], parent[group[first]], column[first], np.ones_like(first), summing)

    @cached_property
    def levels(self) -> int:
        return int(np.searchsorted(self.column, self.layout.levels))

    @cached_property
    def table(self) -> Array:
        return np.append(self.layout.table, np.arange(self.layout.tables))[self.column]

    @cached_property
    def _by_table(self) -> sparse.csr_array:
        """A total's term is a denominator."""
        cells = np.arange(len(self.column))
        weight = np.where(cells < self.levels, self.repeats, -self.repeats) * 1.0
        return sparse.csr_array((weight, (self.table, cells)), (self.layout.tables, len(cells)))

    def parents_shares(self, log_shares: Array) -> Array:
        """From (walkers, parents, levels). A total's share is 1."""
        shares = np.ones((len(log_shares), len(self.column)))
        shares[:, : self.levels] = np.exp(log_shares[:, self.parent[: self.levels], self.column[: self.levels]])
        return shares

    def shapes(self, shares: Array, log_concentration: Array) -> Array:
        return shares * np.exp(log_concentration).clip(max=LARGEST_SHAPE)[:, self.table]

    def log_likelihood(self, counts: Array, shapes: Array) -> Array:
        """(walkers, tables), but for what does not depend on the concentration."""
        return (self._by_table @ log_rising(shapes, counts).T).T

    def tables(self, counts: Array, shapes: Array, rng: np.random.Generator) -> Array:
        return table_draws(shapes[:, : self.levels], counts[:, : self.levels], self.repeats[: self.levels], rng)

    def counts_from(self, tables: Array) -> Array:
        assert self.from_below is not None
        return (self.from_below @ tables.T).T

    def dense(self, counts: Array, groups: int) -> Array:
        """(walkers, groups, levels), for an outer tier."""
        dense = np.zeros((len(counts), groups, self.layout.levels))
        dense[:, self.group[: self.levels], self.column[: self.levels]] = counts[:, : self.levels]
        return dense
