"""The Dirichlet-multinomial likelihood in NumPy: pooled for finding modes, and per group for checks."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse
from scipy.special import gammaln

from hbstan.arrays import Array, blocks, distinct
from hbstan.pooling.dirichlet.hyperprior import Layout
from hbstan.pooling.dirichlet.rising import Nodes, log_rising, pooled_nodes


def with_totals(counts: sparse.csr_array, layout: Layout) -> sparse.coo_array:
    """The counts, followed by a column per table of each group's total."""
    levels = np.arange(layout.levels)
    summing = sparse.csr_array((np.ones(layout.levels), (levels, layout.table)))
    return sparse.hstack([counts, counts @ summing], format="csr").tocoo()


def log_shapes(layout: Layout, log_base: Array, log_concentration: Array) -> Array:
    """The log Dirichlet shape that goes with each column of `with_totals`."""
    return np.concatenate([log_base + log_concentration[..., layout.table], log_concentration], axis=-1)


@dataclass(frozen=True)
class Statistics:
    """All that the likelihood needs to know of the groups."""

    layout: Layout
    level_total: Array
    level_groups: Array  # how many groups have each level
    nodes: Nodes

    @staticmethod
    def of(counts: sparse.csr_array, layout: Layout) -> Statistics:
        cells = with_totals(counts, layout)
        total, groups = (
            np.bincount(counts.indices, weight, layout.levels) for weight in (counts.data, counts.data.clip(0, 1))
        )
        return Statistics(layout, total, groups, pooled_nodes(cells.col, cells.data))

    @cached_property
    def _by_table(self) -> sparse.csr_array:
        """Adds the nodes' terms into their tables. Those of a group's total are denominators."""
        layout, owner = self.layout, self.nodes.owner
        weight = np.where(owner < layout.levels, self.nodes.weight, -self.nodes.weight)
        table = np.append(layout.table, np.arange(layout.tables))[owner]
        return sparse.csr_array((weight, (table, np.arange(len(owner)))), (layout.tables, len(owner)))

    def log_likelihood(self, log_base: Array, log_concentration: Array) -> Array:
        """Per table, without the multinomial coefficients; for one point, or for a row of each argument per point."""
        ratios = self._ratios(log_base, log_concentration)
        return self.layout.sum(self.level_total * log_base) + (self._by_table @ np.log1p(ratios, out=ratios)).T

    def information(self, log_base: Array, log_concentration: Array) -> tuple[Array, Array]:
        """The slope and the curvature that each level's counts give its log shape."""
        share = 1 / (1 + self._ratios(log_base, log_concentration))
        levels = self.layout.levels
        slope, curvature = (self.nodes.sums(values, levels)[:levels] for values in (share, share**2))
        return self.level_groups + slope, self.level_groups + curvature

    def _ratios(self, log_base: Array, log_concentration: Array) -> Array:
        """With the nodes first."""
        inverse = np.exp(-log_shapes(self.layout, log_base, log_concentration).T.clip(-600), order="C")
        return (inverse[self.nodes.owner].T * self.nodes.position).T


class GroupLikelihood:
    """Each group's log likelihood under many hyperparameter values, working once per distinct count."""

    def __init__(self, counts: sparse.csr_array, layout: Layout) -> None:
        self.counts, self.layout = counts, layout
        cells = with_totals(counts, layout)
        sign = np.where(cells.col < layout.levels, 1.0, -1.0)
        # The log number of orderings of each group's counts.
        self.log_orderings = -np.bincount(cells.row, sign * gammaln(cells.data + 1), counts.shape[0])
        self.row, self.column, self.count = (each[cells.data > 1] for each in (cells.row, cells.col, cells.data))
        first, position = distinct(self.column, self.count)
        self._distinct = self.column[first], self.count[first]
        self._summing = sparse.csr_array((sign[cells.data > 1], (self.row, position)), (counts.shape[0], len(first)))

    def __call__(self, log_base: Array, log_concentration: Array) -> Array:
        """(values, groups): the log probability of one ordering of each group's counts."""
        column, count = self._distinct
        result = np.empty((len(log_base), self.counts.shape[0]))
        for block in blocks(len(log_base), len(column) + self.layout.levels):
            shapes = np.exp(log_shapes(self.layout, log_base[block], log_concentration[block]).clip(-600, 600))
            rising = log_rising(shapes.T[column], count[:, None])
            result[block] = (self._summing @ rising + self.counts @ log_base[block].T).T
        return result
