"""Split one kind or merge two in a single Metropolis-Hastings step.

Moving one group at a time cannot found a kind when there are many levels: a base drawn from the prior fits no
group. This proposes whole kinds from approximate fits, after Jain and Neal (2007).
"""

import functools

import numpy as np
from scipy.special import log_softmax

from hbstan.arrays import Array, choose
from hbstan.pooling.dirichlet.hyperparameters import Hyperparameters
from hbstan.pooling.dirichlet.hyperprior import Hyperprior
from hbstan.pooling.kinds.approximation import Approximation
from hbstan.pooling.kinds.partition_prior import PartitionPrior
from hbstan.pooling.kinds.pools import Pooled, Pools

_LAUNCH_ROUNDS = 4
_NEWTON_STEPS = 7
_REMEMBERED_CELLS = 2_000_000


class SplitMerge:
    def __init__(self, pools: Pools, prior: Hyperprior, partition: PartitionPrior, rng: np.random.Generator) -> None:
        self.pools, self.prior, self.partition, self.rng = pools, prior, partition, rng
        # Among few groups the same sets come up again and again. They are keyed by the bytes of their masks.
        remembered = functools.lru_cache(_REMEMBERED_CELLS // (pools.groups + pools.nodes) + 1)
        self._fitted, self._launched = remembered(self._fit), remembered(self._launch)

    def step(self, assignment: Array, kinds: Hyperparameters) -> None:
        """Split two random groups' kind if they share one, or else merge theirs, in place. One slot must be vacant."""
        anchors = self.rng.choice(len(assignment), 2, replace=False)
        slots, sizes = assignment[anchors], np.bincount(assignment, minlength=len(kinds))
        splitting = slots[0] == slots[1]
        if splitting and np.count_nonzero(sizes) == self.partition.limit:
            return
        members = (assignment == slots[0]) | (assignment == slots[1])
        log_sides = self._launched(members.tobytes(), *anchors.tolist())
        side = choose(log_sides, self.rng) if splitting else (assignment[members] == slots[1]).astype(np.intp)
        sides = np.zeros((2, len(members)), dtype=bool)
        sides[side, np.flatnonzero(members)] = True
        (two, as_two), (one, as_one) = (
            self._weighed(sides, None if splitting else kinds.taken(slots)),
            self._weighed(members[None], kinds.taken(slots[:1]) if splitting else None),
        )
        others = np.delete(sizes, slots)
        split_prior, merged_prior = (
            self.partition.log_probability(np.append(others[others > 0], each))
            for each in (sides.sum(axis=1), len(side))
        )
        log_odds = as_two + split_prior - as_one - merged_prior - log_sides[np.arange(len(side)), side].sum()
        if (log_odds if splitting else -log_odds) > -self.rng.standard_exponential():
            targets, values = (np.array([slots[0], sizes.argmin()]), two) if splitting else (slots[:1], one)
            assignment[members] = targets[side * splitting]
            kinds.log_base[targets] = values.log_base
            kinds.log_concentration[targets] = values.log_concentration

    def _weighed(self, sets: Array, values: Hyperparameters | None) -> tuple[Hyperparameters, float]:
        """These sets' values, or else proposed ones; and the log of their joint density over the proposal's."""
        pooled, proposal = self._fitted(sets.tobytes())
        values = values or proposal.draw(self.rng)
        return values, pooled.log_likelihood(values).sum() + proposal.log_prior_ratio(values).sum()

    def _fit(self, masks: bytes) -> tuple[Pooled, Approximation]:
        pooled = self.pools.pooled(np.frombuffer(masks, bool).reshape(-1, self.pools.groups) * 1.0)
        return pooled, Approximation.of(pooled, self.prior, _NEWTON_STEPS)

    def _launch(self, mask: bytes, *anchors: int) -> Array:
        """Each member's log probability of each anchor's side, found without looking at the current split."""
        members, values = np.frombuffer(mask, bool), self._fitted(mask)[1].centre.taken([0, 0])
        shares = np.tile(members / members.sum(), (2, 1))
        shares[:, anchors] = np.eye(2)
        for _ in range(_LAUNCH_ROUNDS):
            values = Approximation.of(self.pools.pooled(shares), self.prior, 1, values).centre
            scores = self.pools.log_likelihoods(values) + np.log(shares.sum(axis=1, keepdims=True))
            scores[:, anchors] = [[0, -np.inf], [-np.inf, 0]]
            log_sides = log_softmax(scores[:, members], axis=0)
            shares[:, members] = np.exp(log_sides)
        return log_sides.T
