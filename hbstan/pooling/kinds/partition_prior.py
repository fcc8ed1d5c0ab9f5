"""The prior on how groups are divided into kinds."""

import math
from dataclasses import dataclass

import numpy as np
from scipy.special import gammaln

from hbstan.arrays import Array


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

    def new_group_weights(self, sizes: Array) -> Array:
        """A new group's chance of each occupied kind and, last, of any other."""
        if self.limit is None:
            weights = np.column_stack([sizes, np.full(len(sizes), self.concentration)])
        else:
            weights = np.column_stack([sizes + (sizes > 0), self.limit - (sizes > 0).sum(axis=1)])
        return weights / weights.sum(axis=1, keepdims=True)
