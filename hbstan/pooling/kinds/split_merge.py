"""Split one kind or merge two in a single Metropolis-Hastings step.

Moving one group at a time cannot found a kind when there are many levels: a base drawn from the prior fits no
group. This proposes whole kinds from approximate fits, after Jain and Neal (2007).
"""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy.special import gammaln, log_softmax

from hbstan.arrays import Array, choose, log_gamma_draws
from hbstan.pooling.dirichlet.hyperparameters import Hyperparameters
from hbstan.pooling.dirichlet.hyperprior import Hyperprior
from hbstan.pooling.dirichlet.likelihood import GroupLikelihood
from hbstan.pooling.dirichlet.whitening import find_mode
from hbstan.pooling.kinds.gibbs import PoolableCounts
from hbstan.priors import LogitStudentT

_STANDARD_T = LogitStudentT(5, 0, 1)
_LAUNCH_ROUNDS = 6


@dataclass(frozen=True)
class PartitionPrior:
    """A Chinese restaurant process, or `limit` kinds with uniform Dirichlet weights."""

    concentration: float
    limit: int | None = None

    def log_split(self, first: int, second: int, merged_kinds: int) -> float:
        """How much more probable two kinds of these sizes are than their union."""
        if self.limit is None:
            return math.log(self.concentration) + math.lgamma(first) + math.lgamma(second) - math.lgamma(first + second)
        ways = math.lgamma(first + 1) + math.lgamma(second + 1) - math.lgamma(first + second + 1)
        return math.log(self.limit - merged_kinds) + ways

    def new_group_weights(self, sizes: Array) -> Array:
        """A new group's chance of each occupied kind and, last, of any other."""
        if self.limit is None:
            weights = np.column_stack([sizes, np.full(len(sizes), self.concentration)])
        else:
            weights = np.column_stack([sizes + (sizes > 0), self.limit - (sizes > 0).sum(axis=1)])
        return weights / weights.sum(axis=1, keepdims=True)


class _Proposal:
    """An approximate posterior for the hyperparameters of each set of groups."""

    def __init__(self, poolable: PoolableCounts, member: Array, prior: Hyperprior) -> None:
        self.prior, self.sets = prior, member.max() + 1
        mode = find_mode(poolable.pooled(member[None], prior.layout)[0], prior, rounds=10, grid_step=3)
        self.log_base, self.shape, self.sd = mode.log_base, mode.precision, 1.2 * mode.free_sd
        self.log_concentration = prior.log_concentration(mode.free, mode.log_base)

    def centre(self) -> Hyperparameters:
        return self._by_set(self.log_base, self.log_concentration)

    def draw(self, rng: np.random.Generator) -> Hyperparameters:
        log_base, log_concentration = self.log_base, self.log_concentration
        if self.prior.fixed_base is None:
            log_base = self.prior.layout.log_normalised(
                log_gamma_draws(self.shape, rng) - np.log(self.shape) + log_base
            )
        if self.prior.fixed_concentration is None:
            log_concentration = log_concentration + self.sd * rng.standard_t(_STANDARD_T.df, len(self.sd))
        return self._by_set(log_base.clip(-300), log_concentration.clip(-200, 200))

    def log_prior_ratio(self, values: Hyperparameters) -> float:
        """The log of the prior density over the proposal's."""
        layout = self.prior.layout
        log_base = values.log_base.ravel()
        log_concentration = values.log_concentration.ravel()
        ratio = self.prior.log_density(log_base, log_concentration).sum()
        if self.prior.fixed_base is None:
            unscaled = layout.log_normalised(log_base - self.log_base + np.log(self.shape))
            ratio -= gammaln(layout.sum(self.shape)).sum() + (self.shape * unscaled - gammaln(self.shape)).sum()
        if self.prior.fixed_concentration is None:
            ratio -= (
                _STANDARD_T.log_density((log_concentration - self.log_concentration) / self.sd) - np.log(self.sd)
            ).sum()
        return float(ratio)

    def _by_set(self, log_base: Array, log_concentration: Array) -> Hyperparameters:
        return Hyperparameters(log_base.reshape(self.sets, -1), log_concentration.reshape(self.sets, -1))


@dataclass(frozen=True)
class SplitMerge:
    poolable: PoolableCounts
    likelihood: GroupLikelihood
    priors: Callable[[int], Hyperprior]  # for any number of sets
    partition: PartitionPrior
    rng: np.random.Generator

    def step(self, assignment: Array, kinds: Hyperparameters, anchors: Array, exploring: bool = False) -> None:
        """Split the anchors' kind if they share one, or else merge theirs; in place. `kinds` has a vacant slot.

        `exploring` is for warm-up, as it is not reversible. It tries splits that are not yet good, since Gibbs
        sweeps may improve them, and it judges a merge by the evidence alone, so that a poor split never stays.
        """
        slots, occupied = assignment[anchors], np.unique(assignment)
        splitting = slots[0] == slots[1]
        if splitting and len(occupied) == self.partition.limit:
            return
        members = np.flatnonzero(np.isin(assignment, slots))
        merged = self.proposal(members, np.zeros(len(members), dtype=np.intp))
        if exploring and not splitting:
            sizes = np.array([(assignment == slot).sum() for slot in slots])
            log_sides = log_softmax(self._log_likelihood(kinds.taken(slots))[:, members].T + np.log(sizes), axis=1)
        else:
            log_sides = self._launch(members, anchors, merged.centre())
        side = choose(log_sides, self.rng) if splitting else (assignment[members] == slots[1]).astype(np.intp)
        split = self.proposal(members, side)
        two = split.draw(self.rng) if splitting else kinds.taken(slots)
        one = kinds.taken(slots[:1]) if splitting else merged.draw(self.rng)
        log_odds = (
            self._log_likelihood(two)[side, members].sum()
            - self._log_likelihood(one)[0, members].sum()
            + split.log_prior_ratio(two)
            - merged.log_prior_ratio(one)
            + self.partition.log_split(len(side) - side.sum(), side.sum(), len(occupied) - (not splitting))
            - log_sides[np.arange(len(side)), side].sum()
        )
        if exploring and np.bincount(side).min() >= 10:
            # Judged from outside, a split's evidence is underestimated; from inside, overestimated.
            log_odds += self.poolable.layout.levels * (1 / 2 if splitting else -1 / 8)
        if (log_odds if splitting else -log_odds) > -self.rng.standard_exponential():
            vacant = np.setdiff1d(np.arange(len(kinds)), occupied)[:1]
            targets, values = (np.append(slots[0], vacant), two) if splitting else (slots[:1], one)
            assignment[members] = targets[side * splitting]
            kinds.log_base[targets] = values.log_base
            kinds.log_concentration[targets] = values.log_concentration

    def _log_likelihood(self, values: Hyperparameters) -> Array:
        return self.likelihood(values.log_base, values.log_concentration)

    def proposal(self, members: Array, side: Array) -> _Proposal:
        member = np.full(self.likelihood.counts.shape[0], -1)
        member[members] = side
        return _Proposal(self.poolable, member, self.priors(int(side.max()) + 1))

    def _launch(self, members: Array, anchors: Array, merged: Hyperparameters) -> Array:
        """Each member's log probability of each anchor's side, found without looking at the current split."""
        layout, positions = self.poolable.layout, np.searchsorted(members, anchors)
        counts = self.likelihood.counts[anchors].toarray()
        halfway = merged.base + counts / (layout.sum(counts) + 1)[:, layout.table]
        sides = Hyperparameters(layout.log_normalised(np.log(halfway)), np.repeat(merged.log_concentration, 2, axis=0))
        side: Array = np.full(len(members), -1)
        sizes: Array = np.ones(2)
        for _ in range(_LAUNCH_ROUNDS):
            scores = self._log_likelihood(sides)[:, members].T + np.log(sizes)
            scores[positions] = [[0, -np.inf], [-np.inf, 0]]
            previous, side = side, scores.argmax(axis=1)
            if (side == previous).all():
                break
            sides, sizes = self.proposal(members, side).centre(), np.bincount(side)
        return log_softmax(scores, axis=1)
