"""Counts, prepared so that likelihoods under many kinds, and sums over any sets of groups, are matrix products."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from hbstan import budgets
from hbstan.arrays import Array, distinct
from hbstan.pooling.dirichlet.hyperparameters import Hyperparameters
from hbstan.pooling.dirichlet.hyperprior import Layout
from hbstan.pooling.dirichlet.likelihood import log_shapes, with_totals
from hbstan.pooling.dirichlet.rising import shared_nodes

_MOST_ERROR = 1e-2  # a bound for the largest count; the errors of real tables are nearer 1e-5
_SPARSE_COST, _ELEMENTWISE_COST = 10, 300  # in multiply-adds of a dense product


class NodeGrid:
    """Nodes for each column of `with_totals`, which serve every count. Values are (sets, ...)."""

    def __init__(self, layout: Layout, sizes: Array, largest: Array) -> None:
        """`sizes` are the distinct counts, in order, and `largest` is each column's largest count."""
        self.layout, self.sizes = layout, np.union1d(sizes, 2)
        position, self.weights = shared_nodes(self.sizes, _MOST_ERROR)
        # A column keeps the nodes that its largest count needs, and at least one.
        is_used = self.weights[np.searchsorted(self.sizes, largest.clip(2))] != 0
        needed = is_used.shape[1] - is_used[:, ::-1].argmax(axis=1)
        self.starts, self.column = np.cumsum(needed) - needed, np.repeat(np.arange(len(needed)), needed)
        self.rank = np.arange(len(self.column)) - self.starts[self.column]
        self.position = position[self.rank]

    def ratios(self, values: Hyperparameters) -> Array:
        logs = log_shapes(self.layout, values.log_base, values.log_concentration)
        return np.exp(-logs.clip(-600)).take(self.column, axis=-1) * self.position

    def pooled(self, counts: Array) -> Pooled:
        """From dense (sets, columns, groups), for counts that change too often to be made into `Pools`."""
        size = np.searchsorted(self.sizes, counts)
        weight = self.weights[size[:, self.column], self.rank[:, None]].sum(axis=2)
        return Pooled(self, weight, counts[:, : self.layout.levels].sum(axis=2), np.count_nonzero(counts, axis=2))


class Pools:
    """Each group's weights on a grid of nodes."""

    def __init__(self, counts: sparse.csr_array, layout: Layout) -> None:
        cells, self.groups = with_totals(counts, layout), counts.shape[0]
        self.counts, self.present = _dense_if_small(counts), _dense_if_small(cells.tocsr().sign())
        self.grid = grid = NodeGrid(layout, np.unique(cells.data), cells.max(axis=0).toarray())
        size, self.nodes = np.searchsorted(grid.sizes, cells.data), len(grid.column)
        first, cell = distinct(cells.col, size)
        own = sparse.coo_array(grid.weights[size[first]])
        node = grid.starts[cells.col[first]][own.row] + own.col
        to_nodes = sparse.csr_array((own.data, (own.row, node)), (len(first), self.nodes))
        to_cells = sparse.csr_array((np.ones(len(cell)), (cells.row, cell)), (self.groups, len(first)))
        is_small = self.groups * self.nodes <= budgets.DENSE_POOL_CELLS
        self._factors = [(to_cells @ to_nodes).toarray()] if is_small else [to_cells, to_nodes]
        self._sign = np.where(grid.column < layout.levels, 1.0, -1.0)
        products = sum(factor.size for factor in self._factors) * (1 if is_small else _SPARSE_COST)
        self.cost = products + _ELEMENTWISE_COST * (self.groups + self.nodes)

    def log_likelihoods(self, values: Hyperparameters) -> Array:
        """(sets, groups), of one ordering of each group's counts."""
        terms = (np.log(1 + self.grid.ratios(values)) * self._sign).T
        for factor in reversed(self._factors):
            terms = factor @ terms
        return (terms + self.counts @ values.log_base.T).T

    def pooled(self, shares: Array) -> Pooled:
        """From (sets, groups) of each group's share in each set."""
        weight = shares
        for factor in self._factors:
            weight = weight @ factor
        return Pooled(self.grid, weight, shares @ self.counts, shares @ self.present)

    def of_labels(self, labels: Array, sets: int) -> Pooled:
        """From (chains, groups) of each group's set, numbered across the chains."""
        shares = np.zeros((sets, self.groups))
        shares[labels, np.arange(self.groups)] = 1
        return self.pooled(shares)


def _dense_if_small(matrix: sparse.csr_array) -> Array:
    return matrix.toarray() if matrix.shape[0] * matrix.shape[1] <= budgets.DENSE_POOL_CELLS else matrix


@dataclass(frozen=True)
class Pooled:
    """All that the likelihood needs to know of several sets of groups, along the first axis."""

    grid: NodeGrid
    weight: Array  # of each node
    level_total: Array
    present: Array  # how many groups have a count in each column

    def repeated(self, sets: int) -> Pooled:
        """From one set."""
        return Pooled(self.grid, *(each.repeat(sets, axis=0) for each in (self.weight, self.level_total, self.present)))

    def _by_column(self, at_nodes: Array) -> Array:
        return np.add.reduceat(self.weight * at_nodes, self.grid.starts, axis=-1)

    def terms(self, values: Hyperparameters) -> Array:
        """Each column's part of the log likelihood."""
        terms, levels = self._by_column(np.log(1 + self.grid.ratios(values))), self.grid.layout.levels
        terms[:, :levels] += self.level_total * values.log_base
        terms[:, levels:] *= -1
        return terms

    def log_likelihood(self, values: Hyperparameters) -> Array:
        """For each table."""
        terms, layout = self.terms(values), self.grid.layout
        return layout.sum(terms[:, : layout.levels]) + terms[:, layout.levels :]

    def slope(self, values: Hyperparameters) -> Array:
        """The first part of `information`."""
        return self.present + self._by_column(1 / (1 + self.grid.ratios(values)))

    def information(self, values: Hyperparameters) -> tuple[Array, Array]:
        """The slope and the curvature that each column's counts give its log shape."""
        share = 1 / (1 + self.grid.ratios(values))
        return self.present + self._by_column(share).clip(0), self.present + self._by_column(share**2).clip(0)
