"""The hyperparameters of categories that are still being discovered: of one kind, or of kinds that are learnt too.

Categories lie in (chains, slots), and their counts in (chains, the columns of `with_totals`, slots).
"""

import numpy as np
from scipy import sparse

from hbstan.arrays import Array, choose
from hbstan.pooling.dirichlet.hyperparameters import Hyperparameters
from hbstan.pooling.dirichlet.hyperprior import Hyperprior
from hbstan.pooling.dirichlet.likelihood import log_shapes
from hbstan.pooling.kinds import vacancies
from hbstan.pooling.kinds.gibbs import redraw
from hbstan.pooling.kinds.partition_prior import PartitionPrior
from hbstan.pooling.kinds.pools import NodeGrid, Pools
from hbstan.pooling.kinds.split_merge import SplitMerge

_SWEEPS_BETWEEN_SPLITS = 2  # and the chains take turns
_MOST_STARTING_KINDS = 3


def _shapes(prior: Hyperprior, values: Hyperparameters) -> Array:
    """(chains, columns, kinds)."""
    logs = log_shapes(prior.layout, values.log_base, values.log_concentration.clip(max=230))
    return np.exp(logs.clip(-690)).transpose(0, 2, 1)


class OneKind:
    def __init__(self, prior: Hyperprior, start: Hyperparameters, totals: Array, rng: np.random.Generator) -> None:
        """`totals` are those of each column over all the objects."""
        self.prior, self.rng, self.values = prior, rng, start.reshaped(len(start), 1)
        self.grid = NodeGrid(prior.layout, np.arange(totals.max() + 1.0), totals)
        self._shapes = _shapes(prior, self.values)

    def shapes(self, columns: Array, slots: int, new: Array, is_fresh: Array) -> Array:
        """What the prior adds to these columns of the first slots. Slot `new` is each chain's vacant category."""
        return self._shapes[:, columns]

    def update(self, counts: Array, occupied: Array, sweep: int) -> Array:
        """Returns each chain's log likelihood."""
        values, log_likelihood = redraw(self.grid.pooled(counts), self.prior, self.values.taken(np.s_[:, 0]), self.rng)
        self.values = values.reshaped(len(values), 1)
        self._shapes = _shapes(self.prior, self.values)
        return log_likelihood


class LearntKinds:
    """Objects move with the kinds' weights held, and a new category draws its kind as in Neal's (2000) algorithm 8."""

    def __init__(
        self, prior: Hyperprior, start: Hyperparameters, partition: PartitionPrior, slots: int, rng: np.random.Generator
    ) -> None:
        self.prior, self.partition, self.rng, self.chains = prior, partition, rng, np.arange(len(start))
        kinds = min(partition.limit or _MOST_STARTING_KINDS, _MOST_STARTING_KINDS)
        self.values = start.taken(self.chains.repeat(kinds)).reshaped(len(start), kinds)
        # The chains start with different numbers of kinds, so that they disagree if they cannot cross between them.
        self.sizes = 1 * (np.arange(kinds) <= self.chains[:, None] % kinds)
        self.kind = rng.integers(self.sizes.sum(axis=1, keepdims=True), size=(len(start), slots))
        self._open()

    def shapes(self, columns: Array, slots: int, new: Array, is_fresh: Array) -> Array:
        """As for `OneKind`. Unless `is_fresh`, the object has just left slot `new`, which keeps its kind."""
        self.kind[is_fresh, new[is_fresh]] = choose(self._log_weight, self.rng)[is_fresh]
        return np.take_along_axis(self._shapes[:, columns], self.kind[:, None, :slots], axis=2)

    def update(self, counts: Array, occupied: Array, sweep: int) -> Array:
        (chain, slot), shape = np.nonzero(occupied), self._log_weight.shape
        categories = sparse.csr_array(counts[chain, : self.prior.layout.levels, slot])
        pools = Pools(categories, self.prior.layout)
        fits = pools.log_likelihoods(self._drawn.reshaped(self._log_weight.size)).reshape(*shape, -1)
        kind = choose(fits[chain, :, np.arange(len(chain))] + self._log_weight[chain], self.rng)
        if sweep % _SWEEPS_BETWEEN_SPLITS == 0:
            turn = sweep // _SWEEPS_BETWEEN_SPLITS % len(occupied)
            kind[chain == turn] = self._split_or_merge(categories[chain == turn], kind[chain == turn], turn)

        sizes = np.zeros(shape, dtype=np.intp)
        np.add.at(sizes, (chain, kind), 1)
        pooled = pools.of_labels(vacancies.numbered(sizes > 0)[None, chain, kind], int((sizes > 0).sum()))
        log_likelihood = vacancies.redraw_occupied(self._drawn, sizes > 0, pooled, self.prior, self.rng)
        self.values, renumbered = vacancies.closed(self._drawn, np.tile(np.arange(shape[1]), (shape[0], 1)), sizes)
        self.sizes = np.take_along_axis(sizes, renumbered.argsort(), axis=1)[:, : self.values.log_base.shape[1]]
        self.kind[:] = 0
        self.kind[chain, slot] = renumbered[chain, kind]
        self._open()
        return log_likelihood

    def _split_or_merge(self, categories: sparse.csr_array, kind: Array, chain: int) -> Array:
        has_room = self.partition.limit or len(np.unique(kind)) < self._log_weight.shape[1]
        if len(kind) > 1 and has_room:
            mover = SplitMerge(Pools(categories, self.prior.layout), self.prior, self.partition, self.rng)
            mover.step(kind, self._drawn.taken(chain))
        return kind

    def _open(self) -> None:
        slots = self.partition.slots_for(self.sizes.shape[1])
        self._drawn = vacancies.opened(self.values, self.sizes, slots, self.prior, self.rng)
        sizes = np.pad(self.sizes, [(0, 0), (0, slots - self.sizes.shape[1])])
        self._log_weight = self.partition.log_weight_draws(sizes, self.rng)
        self._shapes = _shapes(self.prior, self._drawn)
