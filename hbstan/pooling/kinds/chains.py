"""The state of several chains over partitions into kinds, and the moves that make up a sweep."""

import numpy as np

from hbstan.arrays import Array, choose, evenly
from hbstan.pooling.dirichlet.hyperparameters import Hyperparameters
from hbstan.pooling.dirichlet.hyperprior import Hyperprior
from hbstan.pooling.kinds import vacancies
from hbstan.pooling.kinds.hamiltonian import Glide, is_worth_gliding
from hbstan.pooling.kinds.jumps import Jump
from hbstan.pooling.kinds.partition_prior import PartitionPrior
from hbstan.pooling.kinds.pools import Pools
from hbstan.pooling.kinds.search import Mixture, unlike
from hbstan.pooling.kinds.slots import NO_WEIGHT, Slots
from hbstan.pooling.kinds.split_merge import SplitMerge

_WATCHED_GROUPS = 12
_MOST_JUMPS = 4


def sweeps_between_splits(groups: int) -> int:
    """Among few groups a try is cheap, and often succeeds."""
    return min(max(groups**2 // 20, 3), 100)


class Chains:
    """All chains' states, as arrays of (chains, slots, ...). Groups' own distributions are integrated out."""

    def __init__(
        self,
        pools: Pools,
        prior: Hyperprior,
        partition: PartitionPrior,
        rivals: list[Mixture],
        starts: Array,
        rng: np.random.Generator,
    ) -> None:
        """`starts` says from which of the `rivals`, best first, each chain starts."""
        self.pools, self.prior, self.partition, self.rng, self.groups = pools, prior, partition, rng, pools.groups
        self.watched, self.rows = evenly(self.groups, _WATCHED_GROUPS), np.arange(len(starts))[:, None]
        best, *others = unlike([each.without_strays() for each in rivals])
        self.mover = SplitMerge(pools, prior, partition, rng)
        self.glide = Glide(pools, prior, partition, best, rng) if is_worth_gliding(best, prior) else None
        self.jumps = [Jump(pools, prior, partition, (best, each), len(starts), rng) for each in others[:_MOST_JUMPS]]
        self.room = 0 if partition.limit else sum(jump.extra for jump in self.jumps)
        self.fewest_slots = max(map(len, rivals))
        self.assignment = np.stack([choose(np.log(rivals[start].shares), rng, axis=0) for start in starts])
        padded = [rivals[start].values.taken(np.arange(self.fewest_slots) % len(rivals[start])) for start in starts]
        self.values = Hyperparameters.joined(padded).reshaped(len(starts), self.fewest_slots)
        self.log_likelihood: Array = np.zeros(len(starts))
        self._close_slots()

    def sweep(self, count: int) -> None:
        self._open_slots()
        if self.groups > 1 and count % sweeps_between_splits(self.groups) == 0:
            for chain, assignment in enumerate(self.assignment):
                self.mover.step(assignment, self.values.taken(chain))
        else:
            self._reassign(count)
        self._close_slots()
        occupied = self._sizes() > 0
        pooled = self.pools.of_labels(vacancies.numbered(occupied)[self.rows, self.assignment], int(occupied.sum()))
        self.log_likelihood = vacancies.redraw_occupied(self.values, occupied, pooled, self.prior, self.rng)

    def record(self) -> dict[str, Array]:
        sizes, theirs = self._sizes(), (self.rows, self.assignment[:, self.watched])
        fixed = self.prior.fixed_concentration is not None
        learnt = (self.values.log_base if fixed else self.values.log_concentration)[theirs].mean(axis=2)
        return {
            "watched_sizes": sizes[theirs],
            "watched_values": learnt,
            "lp": self.log_likelihood,
            "sizes": sizes,
            "assignment": self.assignment.astype(np.int16),
            "log_base": self.values.log_base,
            "log_concentration": self.values.log_concentration,
        }

    def _sizes(self) -> Array:
        chains, slots = self.values.log_base.shape[:2]
        return np.bincount((self.assignment + slots * self.rows).ravel(), minlength=chains * slots).reshape(
            chains, slots
        )

    def _open_slots(self) -> None:
        sizes = self._sizes()
        slots = max(self.partition.slots_for(sizes.shape[1]), self.fewest_slots) + self.room
        self.values = vacancies.opened(self.values, sizes, slots, self.prior, self.rng)

    def _close_slots(self) -> None:
        self.values, self.assignment = vacancies.closed(self.values, self.assignment, self._sizes())

    def _reassign(self, count: int) -> None:
        """Draw the kinds' weights, move the kinds with their members summed out, and let all groups choose."""
        sizes, rng = self._sizes(), self.rng
        log_weight = self.partition.log_weight_draws(sizes, rng)
        log_weight[:, log_weight.shape[1] - self.room :] = NO_WEIGHT  # for the jumps to fill
        slots = Slots.of(self.pools, self.values, log_weight)
        if self.glide and count % 2:
            slots = self.glide.step(slots, tunes=count < 0)
        for jump in self.jumps:
            slots = jump.step(slots)
        self.values, self.assignment = slots.values, choose(slots.scores, rng, axis=1)
