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


class Pools:
    """Every group weighs the same nodes. Columns are those of `with_totals`, and values are (sets, ...)."""

    def __init__(self, counts: sparse.csr_array, layout: Layout) -> None:
        cells, self.layout, self.groups = with_totals(counts, layout), layout, counts.shape[0]
        self.counts, self.present = _dense_if_small(counts), _dense_if_small(cells.tocsr().sign())
        sizes, size = np.unique(np.append(cells.data, 2), return_inverse=True)
        position, weights = shared_nodes(sizes, _MOST_ERROR)
        # A column keeps the nodes that its largest count needs, and at least one.
        largest = np.full(cells.shape[1], size[-1])
        np.maximum.at(largest, cells.col, size[:-1])
        needed = weights.shape[1] - (weights[largest] != 0)[:, ::-1].argmax(axis=1)
        self.starts, self.column = np.cumsum(needed) - needed, np.repeat(np.arange(len(needed)), needed)
        self.position = position[np.arange(len(self.column)) - self.starts[self.column]]
        first, cell = distinct(cells.col, size[:-1])
        own = sparse.coo_array(weights[size[first]])
        to_nodes = sparse.csr_array(
            (own.data, (own.row, self.starts[cells.col[first]][own.row] + own.col)), (len(first), len(self.column))
        )
        to_cells = sparse.csr_array((np.ones(len(cell)), (cells.row, cell)), (self.groups, len(first)))
        is_small = self.groups * len(self.column) <= budgets.DENSE_POOL_CELLS
        self._factors = [(to_cells @ to_nodes).toarray()] if is_small else [to_cells, to_nodes]
        self.sign = np.where(self.column < layout.levels, 1.0, -1.0)
        self.cost = sum(factor.size for factor in self._factors) * (1 if is_small else 10) + 300 * (
            self.groups + len(self.column)
        )

    def ratios(self, values: Hyperparameters) -> Array:
        logs = log_shapes(self.layout, values.log_base, values.log_concentration)
        return np.exp(-logs.clip(-600)).take(self.column, axis=-1) * self.position

    def log_likelihoods(self, values: Hyperparameters) -> Array:
        """(sets, groups), of one ordering of each group's counts."""
        terms = (np.log(1 + self.ratios(values)) * self.sign).T
        for factor in reversed(self._factors):
            terms = factor @ terms
        return (terms + self.counts @ values.log_base.T).T

    def pooled(self, shares: Array) -> Pooled:
        """From (sets, groups) of each group's share in each set."""
        weight = shares
        for factor in self._factors:
            weight = weight @ factor
        return Pooled(self, weight, shares @ self.counts, shares @ self.present)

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

    pools: Pools
    weight: Array  # of each node
    level_total: Array
    present: Array  # how many groups have a count in each column

    def _by_column(self, at_nodes: Array) -> Array:
        return np.add.reduceat(self.weight * at_nodes, self.pools.starts, axis=-1)

    def terms(self, values: Hyperparameters) -> Array:
        """Each column's part of the log likelihood."""
        terms, levels = self._by_column(np.log(1 + self.pools.ratios(values))), self.pools.layout.levels
        terms[:, :levels] += self.level_total * values.log_base
        terms[:, levels:] *= -1
        return terms

    def log_likelihood(self, values: Hyperparameters) -> Array:
        """For each table."""
        terms, layout = self.terms(values), self.pools.layout
        return layout.sum(terms[:, : layout.levels]) + terms[:, layout.levels :]

    def slope(self, values: Hyperparameters) -> Array:
        """The first part of `information`."""
        return self.present + self._by_column(1 / (1 + self.pools.ratios(values)))

    def information(self, values: Hyperparameters) -> tuple[Array, Array]:
        """The slope and the curvature that each column's counts give its log shape."""
        share = 1 / (1 + self.pools.ratios(values))
        return self.present + self._by_column(share).clip(0), self.present + self._by_column(share**2).clip(0)
