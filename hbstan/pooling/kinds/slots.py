"""The chains' kinds with the groups' assignments summed out, and the mixtures by which to recognise them."""

from dataclasses import dataclass

import numpy as np

from hbstan.arrays import Array, log_sum_exp
from hbstan.pooling.dirichlet.hyperparameters import Hyperparameters
from hbstan.pooling.kinds.pools import Pools
from hbstan.pooling.kinds.search import Mixture

NO_WEIGHT = -1e200  # the log weight of a slot that holds no kind


def best_pairing(overlaps: Array) -> Array:
    """A column of its own for each row, with the most overlap in all."""
    from scipy.optimize import linear_sum_assignment  # slow to import, and most fits learn no kinds

    return linear_sum_assignment(overlaps, maximize=True)[1]


@dataclass(frozen=True)
class Slots:
    """Arrays of (chains, slots, ...). Weights are independent Gammas, so need not sum to one."""

    values: Hyperparameters
    log_weight: Array
    scores: Array  # each group's log likelihood, plus the log weight

    @staticmethod
    def of(pools: Pools, values: Hyperparameters, log_weight: Array) -> Slots:
        fit = pools.log_likelihoods(values.reshaped(log_weight.size)).reshape(*log_weight.shape, -1)
        return Slots(values, log_weight, fit + log_weight[..., None])

    def log_totals(self) -> Array:
        """(chains, groups) of the log likelihood under the whole mixture."""
        return log_sum_exp(self.scores, axis=1)

    def matching(self, mixture: Mixture) -> Array:
        """(chains, kinds) of the slot that takes most of the groups of each of the mixture's kinds.

        A move of the matching slots is reversible only if they still match afterwards.
        """
        shares = np.exp((self.scores - self.log_totals()[:, None]).clip(-100))
        overlaps = np.where(self.log_weight[..., None] > NO_WEIGHT, shares @ mixture.shares.T, -1)
        return np.array([best_pairing(each.T) for each in overlaps])

    def taken(self, positions: Array) -> Slots:
        where = np.arange(len(positions))[:, None], positions
        return Slots(self.values.taken(where), self.log_weight[where], self.scores[where])

    def replaced(self, positions: Array, others: Slots) -> Slots:
        where, arrays = (np.arange(len(positions))[:, None], positions), [each.copy() for each in self._arrays()]
        for own, other in zip(arrays, others._arrays()):
            own[where] = other
        return Slots._of_arrays(arrays)

    def emptied(self, positions: Array) -> Slots:
        old = self.taken(positions)
        return self.replaced(positions, Slots(old.values, old.log_weight * 0 + NO_WEIGHT, old.scores * 0 + NO_WEIGHT))

    def unless(self, is_accepted: Array, proposed: Slots) -> Slots:
        pairs = zip(proposed._arrays(), self._arrays())
        return Slots._of_arrays([np.where(is_accepted, new.T, old.T).T for new, old in pairs])

    def _arrays(self) -> list[Array]:
        return [self.values.log_base, self.values.log_concentration, self.log_weight, self.scores]

    @staticmethod
    def _of_arrays(arrays: list[Array]) -> Slots:
        return Slots(Hyperparameters(arrays[0], arrays[1]), arrays[2], arrays[3])
