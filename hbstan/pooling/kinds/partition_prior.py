"""The prior on how groups are divided into kinds."""

import math
from dataclasses import dataclass

import numpy as np
from scipy.special import gammaln

from hbstan.arrays import Array, log_gamma_draws


@dataclass(frozen=True)
class PartitionPrior:
    """A Chinese restaurant process, or `limit` kinds with uniform Dirichlet weights."""

    concentration: float
    limit: int | None = None

    @property
    def prior_count(self) -> int:
        """What the prior adds to each kind's size, in the shape of its Gamma weight."""
        return int(self.limit is not None)

    def log_weight_density(self, log_weight: Array) -> Array:
        """Of a kind's log weight, before the weights are scaled to sum to one; but for a constant."""
        return self.prior_count * log_weight - np.exp(log_weight)

    def log_numberings(self, kinds: int) -> float:
        """The part of a partition's log probability that depends only on its number of kinds."""
        if self.limit is None:
            return kinds * math.log(self.concentration)
        return math.log(math.perm(self.limit, kinds))

    def log_probability(self, sizes: Array) -> Array:
        """Of a partition whose parts have these sizes along the last axis."""
        total = self.limit or self.concentration
        of_sizes = gammaln(sizes + self.prior_count).sum(axis=-1) - gammaln(total + sizes.sum(axis=-1))
        return self.log_numberings(sizes.shape[-1]) + of_sizes + gammaln(total)

    def slots_for(self, kinds: int) -> int:
        """Room for so many kinds, and for any others. The stick left unbroken holds about a thousandth of a group."""
        return self.limit or kinds + 3 + int(self.concentration * np.log(1000 * (1 + self.concentration)))

    def log_weight_draws(self, sizes: Array, rng: np.random.Generator) -> Array:
        """From (chains, slots), not scaled to sum to one. The process breaks a stick among the vacant slots."""
        if self.limit:
            return log_gamma_draws(sizes + 1.0, rng)
        used = (sizes == 0) * rng.standard_exponential(sizes.shape) / self.concentration
        piece = np.log(-np.expm1(-used.clip(1e-300))) + used - np.cumsum(used, axis=1)
        stick = log_gamma_draws(np.full((len(sizes), 1), self.concentration), rng)
        return np.where(sizes > 0, log_gamma_draws(sizes + 0.0, rng), stick + piece)

    def new_group_weights(self, sizes: Array) -> Array:
        """A new group's chance of each occupied kind and, last, of any other."""
        if self.limit is None:
            weights = np.column_stack([sizes, np.full(len(sizes), self.concentration)])
        else:
            weights = np.column_stack([sizes + (sizes > 0), self.limit - (sizes > 0).sum(axis=1)])
        return weights / weights.sum(axis=1, keepdims=True)
