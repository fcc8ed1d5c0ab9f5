"""Update the hyperparameters of several sets of groups, for the samplers that Stan cannot run."""

import numpy as np
from scipy import sparse

from hbstan.arrays import Array, log_gamma_draws
from hbstan.pooling.dirichlet.hyperparameters import Hyperparameters
from hbstan.pooling.dirichlet.hyperprior import Hyperprior, Layout
from hbstan.pooling.dirichlet.likelihood import Statistics, log_shapes, with_totals
from hbstan.pooling.dirichlet.rising import Nodes, Runs, log_rising


class PoolableCounts:
    """Counts, prepared so that their groups can be pooled into any sets quickly.

    `member` is (chains, groups): each group's set in each chain, numbered across chains, or -1 for none.
    The sets' tables lie end to end, as in `prior.repeated(sets)`.
    """

    def __init__(self, counts: sparse.csr_array, layout: Layout) -> None:
        self.layout, self.cells = layout, with_totals(counts, layout)
        self.repeated = np.flatnonzero(self.cells.data > 1)
        # Narrow enough runs that a run's middle can stand for all of it.
        ratio = 1 + min(0.1, 3 / (counts.sum() + 1) ** 0.25)
        self.runs = Runs.of(self.cells.col[self.repeated].astype(np.intp), self.cells.data[self.repeated], ratio)

    def _by_set(self, member: Array, sets: int, cells: Array, column: Array, width: int, weight: Array | None) -> Array:
        keys = ((member[:, self.cells.row[cells]] + 1) * width + column).ravel()
        weights = None if weight is None else np.tile(weight, len(member))
        return np.bincount(keys, weights, (sets + 1) * width).reshape(sets + 1, width)[1:]

    def _owners(self, chosen_set: Array, column: Array, sets: int) -> Array:
        levels, tables = self.layout.levels, self.layout.tables
        return np.where(
            column < levels, chosen_set * levels + column, (sets - 1) * levels + chosen_set * tables + column
        )

    def pooled(self, member: Array, layout: Layout) -> tuple[Statistics, Nodes]:
        """Statistics with a node per run and whole weights, and the exact histogram of counts."""
        runs, sets = self.runs, layout.tables // self.layout.tables
        cells = np.flatnonzero(self.cells.col < self.layout.levels)
        total, groups = (
            self._by_set(member, sets, cells, self.cells.col[cells], self.layout.levels, weight).ravel()
            for weight in (self.cells.data[cells], None)
        )
        stopping = self._by_set(member, sets, self.repeated, runs.of_count, len(runs.owner), None)
        surviving = runs.surviving(stopping)
        which, run = np.nonzero(surviving)
        middle, length = (runs.start[run] + runs.stop[run] - 1) / 2, runs.stop[run] - runs.start[run]
        nodes = Nodes(self._owners(which, runs.owner[run], sets), middle, surviving[which, run] * length)
        ends = stopping[which, run] > 0
        histogram = Nodes(nodes.owner[ends], runs.stop[run[ends]], stopping[which[ends], run[ends]])
        return Statistics(layout, total, groups, nodes), histogram


def exact_log_likelihood(statistics: Statistics, histogram: Nodes, log_base: Array, log_concentration: Array) -> Array:
    layout = statistics.layout
    shapes = np.exp(log_shapes(layout, log_base, log_concentration).clip(-600, 600))
    rising = histogram.sums(log_rising(shapes[histogram.owner], histogram.position), len(shapes))
    return layout.sum(statistics.level_total * log_base + rising[: layout.levels]) - rising[layout.levels :]


def redraw(
    poolable: PoolableCounts, member: Array, prior: Hyperprior, state: Hyperparameters, rng: np.random.Generator
) -> tuple[Hyperparameters, Array]:
    """One Gibbs update of each set's hyperparameters, given as (sets, ...), and each set's log likelihood."""
    statistics, histogram = poolable.pooled(member, prior.layout)
    log_base, log_concentration = state.log_base.ravel(), state.log_concentration.ravel()
    if prior.fixed_base is None:
        log_base = _redraw_base(statistics, prior, log_base, log_concentration, rng)
    likelihood = exact_log_likelihood(statistics, histogram, log_base, log_concentration)
    if prior.fixed_concentration is None:
        density = likelihood + prior.log_density(log_base, log_concentration)
        # The width is right if the groups differ a lot; wider steps serve when they are alike.
        width = 4 / np.sqrt(3 + prior.layout.sum(statistics.level_groups))
        for step in (width, width ** rng.uniform(size=len(width)) * 2):
            proposal = (log_concentration + step * rng.standard_normal(len(step))).clip(-200, 200)
            proposed = exact_log_likelihood(statistics, histogram, log_base, proposal)
            proposed_density = proposed + prior.log_density(log_base, proposal)
            accept = proposed_density > density - rng.standard_exponential(len(step))
            log_concentration = np.where(accept, proposal, log_concentration)
            likelihood = np.where(accept, proposed, likelihood)
            density = np.where(accept, proposed_density, density)
    sets = len(state)
    updated = Hyperparameters(log_base.reshape(sets, -1), log_concentration.reshape(sets, -1))
    return updated, likelihood.reshape(sets, -1).sum(axis=1)


def _redraw_base(
    statistics: Statistics, prior: Hyperprior, log_base: Array, log_concentration: Array, rng: np.random.Generator
) -> Array:
    """Given how many counts were fresh draws from the base (the restaurant's tables), the base is Dirichlet."""
    layout = prior.layout
    nodes = statistics.nodes.where(statistics.nodes.owner < layout.levels)
    inverse = np.exp(-(log_base + log_concentration[layout.table]).clip(-600))
    fresh = rng.binomial(nodes.weight.astype(np.int64), 1 / (1 + nodes.position * inverse[nodes.owner]))
    tables = statistics.level_groups + np.bincount(nodes.owner, fresh, layout.levels)
    proposal = layout.log_normalised(log_gamma_draws(prior.pseudocounts + tables, rng)).clip(-300)
    if prior.dirichlet is not None and not prior.on_spread:
        return proposal
    new, old = (
        prior.log_density(each, log_concentration) - layout.sum(prior.pseudocounts * each)
        for each in (proposal, log_base)
    )
    return np.where((new > old - rng.standard_exponential(layout.tables))[layout.table], proposal, log_base)
