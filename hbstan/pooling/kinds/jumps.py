"""Jump between two rival mixtures in one reversible step (Green 1995), with the groups' assignments summed out.

Kinds that both have are shifted by the difference between their modes. The others are drawn afresh, or dropped.
"""

import numpy as np
from scipy.special import gammaln

from hbstan.arrays import Array, log_gamma_draws
from hbstan.pooling.dirichlet.hyperparameters import Hyperparameters
from hbstan.pooling.dirichlet.hyperprior import Hyperprior
from hbstan.pooling.kinds.approximation import Approximation
from hbstan.pooling.kinds.partition_prior import PartitionPrior
from hbstan.pooling.kinds.pools import Pools
from hbstan.pooling.kinds.search import Mixture
from hbstan.pooling.kinds.slots import Slots, best_pairing


class Jump:
    def __init__(
        self,
        pools: Pools,
        prior: Hyperprior,
        partition: PartitionPrior,
        rivals: tuple[Mixture, Mixture],
        chains: int,
        rng: np.random.Generator,
    ) -> None:
        self.pools, self.prior, self.partition, self.chains, self.rng = pools, prior, partition, chains, rng
        self.fewer, more = sorted(rivals, key=len)
        paired = best_pairing(self.fewer.shares @ more.shares.T)
        unpaired = np.setdiff1d(np.arange(len(more)), paired)
        self.more, self.shared, self.extra = more.taken(np.append(paired, unpaired)), len(paired), len(unpaired)
        if self.extra:
            extra = more.taken(np.tile(unpaired, chains))
            self.proposal = Approximation.of(pools.pooled(extra.shares), prior, 1, extra.values)
            self.weight_shape = extra.sizes.reshape(chains, -1) + partition.prior_count

    def step(self, slots: Slots) -> Slots:
        """Unless their number has a limit, `extra` of the slots must hold no kind."""
        adds = self.rng.random() < 0.5
        source, target = (self.fewer, self.more) if adds else (self.more, self.fewer)
        positions, unpaired = np.hsplit(slots.matching(source), [self.shared])
        old = slots.taken(positions)
        new = self._shifted(old, source, target)
        proposed, log_odds = slots.replaced(positions, new), self._log_prior(new) - self._log_prior(old)
        if self.extra and adds:
            room, born = self._room(slots, positions), self._born()
            proposed, positions = proposed.replaced(room, born), np.hstack([positions, room])
            log_odds += self._log_prior_ratio(born)
        elif self.extra:
            proposed = self._dropped(proposed, unpaired)
            log_odds -= self._log_prior_ratio(slots.taken(unpaired))
        log_odds += proposed.log_totals().sum(axis=1) - slots.log_totals().sum(axis=1)
        is_accepted = log_odds > -self.rng.standard_exponential(self.chains)
        if not is_accepted.any():
            return slots
        return slots.unless(is_accepted & (proposed.matching(target) == positions).all(axis=1), proposed)

    def _shifted(self, slots: Slots, source: Mixture, target: Mixture) -> Slots:
        before, after = (each.taken(np.arange(self.shared)) for each in (source, target))
        values = Hyperparameters(
            self.prior.layout.log_normalised(slots.values.log_base + after.values.log_base - before.values.log_base),
            slots.values.log_concentration + after.values.log_concentration - before.values.log_concentration,
        )
        return Slots.of(self.pools, values, slots.log_weight + np.log(after.sizes / before.sizes))

    def _log_prior(self, slots: Slots) -> Array:
        density = self.prior.log_density(slots.values.log_base, slots.values.log_concentration)
        return density.sum(axis=(1, 2)) + self.partition.log_weight_density(slots.log_weight).sum(axis=1)

    def _room(self, slots: Slots, matched: Array) -> Array:
        """Slots that hold no kind or, if their number has a limit, any at random that are not matched."""
        order = slots.log_weight.copy() if self.partition.limit is None else self.rng.random(slots.log_weight.shape)
        np.put_along_axis(order, matched, np.inf, axis=1)
        return np.argsort(order, axis=1)[:, : self.extra]

    def _dropped(self, slots: Slots, positions: Array) -> Slots:
        """The reverse: the slots hold no kind or, if their number has a limit, one from the prior."""
        if self.partition.limit is None:
            return slots.emptied(positions)
        values = Hyperparameters(*self.prior.draws(positions.size, self.rng)).reshaped(*positions.shape)
        log_weight = log_gamma_draws(np.ones(positions.shape), self.rng)
        return slots.replaced(positions, Slots.of(self.pools, values, log_weight))

    def _born(self) -> Slots:
        values = self.proposal.draw(self.rng).reshaped(self.chains, self.extra)
        return Slots.of(self.pools, values, log_gamma_draws(self.weight_shape, self.rng))

    def _log_prior_ratio(self, extra: Slots) -> Array:
        """The log of these kinds' prior density over that with which they are born."""
        log_weight, shape = extra.log_weight, self.weight_shape
        of_values = self.proposal.log_prior_ratio(extra.values.reshaped(shape.size)).reshape(shape.shape)
        of_weights = (self.partition.prior_count - shape) * log_weight + gammaln(shape)
        numberings = self.partition.log_numberings(len(self.more)) - self.partition.log_numberings(self.shared)
        return (of_values + of_weights).sum(axis=1) + numberings
