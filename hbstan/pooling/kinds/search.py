"""Find the likeliest mixtures of kinds by EM, adding a kind at a time, and weigh each by its approximate evidence."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import entr, softmax

from hbstan import budgets
from hbstan.arrays import Array, log_sum_exp
from hbstan.pooling.dirichlet.hyperparameters import Hyperparameters
from hbstan.pooling.dirichlet.hyperprior import Hyperprior
from hbstan.pooling.kinds.approximation import Approximation
from hbstan.pooling.kinds.partition_prior import PartitionPrior
from hbstan.pooling.kinds.pools import Pools

_SCREENING_ROUNDS, _MOST_ROUNDS = 12, 60
_FINALISTS = 4
_SETTLED = 0.02  # a round's gain in the log posterior
_NOTABLE = 0.5  # a gain in the log evidence
_MOST_STRAYS = 2.5  # groups, in a kind that is too vague to be recognised in a draw
_LEAST_SIZE = 0.5  # groups, below which a kind has died out


@dataclass(frozen=True)
class Mixture:
    values: Hyperparameters  # at the posterior mode, by kind
    shares: Array  # (kinds, groups)
    log_likelihood: float  # of one ordering of each group's counts
    log_evidence: float  # likewise, as Cheeseman and Stutz (1996) approximate it, with the partition's prior

    def __len__(self) -> int:
        return len(self.shares)

    @property
    def sizes(self) -> Array:
        return self.shares.sum(axis=1)

    def taken(self, kinds: Array) -> Mixture:
        return replace(self, values=self.values.taken(kinds), shares=self.shares[kinds])

    def without_strays(self) -> Mixture:
        return self.taken(np.flatnonzero(self.sizes >= min(_MOST_STRAYS, self.sizes.max())))

    def differs_from(self, other: Mixture) -> bool:
        """Whether either has a kind that the other lacks."""
        overlaps = self.shares @ other.shares.T
        likeness = overlaps / np.outer(*(np.linalg.norm(each.shares, axis=1) for each in (self, other)))
        return len(self) != len(other) or min(likeness.max(axis=0).min(), likeness.max(axis=1).min()) < 0.9


def unlike(mixtures: list[Mixture]) -> list[Mixture]:
    """Without any that repeats an earlier one."""
    kept: list[Mixture] = []
    for mixture in mixtures:
        if all(map(mixture.differs_from, kept)):
            kept.append(mixture)
    return kept


def _best_first(mixtures: list[Mixture]) -> list[Mixture]:
    return sorted(mixtures, key=lambda mixture: -mixture.log_evidence)


class Search:
    """Without a prior on partitions, each mixture is judged as one of just so many kinds."""

    def __init__(
        self, pools: Pools, prior: Hyperprior, partition: PartitionPrior | None, rng: np.random.Generator
    ) -> None:
        self.pools, self.prior, self.partition, self.rng = pools, prior, partition, rng
        self.limit = min(partition and partition.limit or pools.groups, pools.groups)
        # The best few mixtures so far, by their number of kinds.
        self.found = {1: self._improved(np.ones((1, 1, pools.groups)), None, _MOST_ROUNDS)}

    def leading(self) -> list[Mixture]:
        """Best first. The search stops once adding a kind to the best, and dropping one, have long been in vain."""
        idle, best = 0, self.found[1][0]
        while idle < 2 + len(best) // 2:
            kinds = len(best)
            self._grow(kinds)
            if idle % 2:
                self._grow(kinds + 1)
                self._shrink(kinds + 1)
            elif idle == 2:
                self._shrink(kinds)
            before, best = best, _best_first([each[0] for each in self.found.values()])[0]
            idle = 0 if best.log_evidence > before.log_evidence + _NOTABLE else idle + 1
        return _best_first([mixture for each in self.found.values() for mixture in each])

    def up_to(self, most: int) -> list[Mixture]:
        """The best of each number of kinds, from one for as far as all kinds keep some groups."""
        for kinds in range(1, most + 1):
            self._grow(kinds)
        for kinds in range(most + 1, 2, -1):
            self._shrink(kinds)
        for kinds in range(1, most):
            self._grow(kinds)
        return [self.found[kinds][0] for kinds in sorted(self.found) if kinds <= most]

    def _grow(self, kinds: int) -> None:
        if kinds in self.found and kinds < self.limit:
            self._try(np.stack(list(self._starts(self.found[kinds]))), None)

    def _shrink(self, kinds: int) -> None:
        """Drop each kind of the best mixture in turn."""
        if kinds in self.found and kinds > 2:
            mixture, kept = self.found[kinds][0], np.nonzero(~np.eye(kinds, dtype=bool))[1].reshape(kinds, -1)
            scores = self.pools.log_likelihoods(mixture.values) + np.log(mixture.sizes[:, None])
            self._try(softmax(scores[kept], axis=1), mixture.values.taken(kept.ravel()))

    def _try(self, starts: Array, values: Hyperparameters | None) -> None:
        screened, kinds = self._improved(starts, values, _SCREENING_ROUNDS)[:_FINALISTS], starts.shape[1]
        if not screened:
            return
        values = Hyperparameters.joined([each.values for each in screened])
        finalists = self._improved(np.stack([each.shares for each in screened]), values, _MOST_ROUNDS)
        if finalists:
            self.found[kinds] = unlike(_best_first([*self.found.get(kinds, []), *finalists]))[:_FINALISTS]

    def _starts(self, found: list[Mixture]) -> Iterator[Array]:
        """Shares with one more kind. It takes the groups that prefer a random one's own fit."""
        fits = [(each.shares * self.pools.log_likelihoods(each.values)).sum(axis=0) for each in found]
        for number in range(budgets.KIND_CANDIDATES.count_for(self.pools.cost)):
            parent = number // 2 % len(found) if number % 4 == 3 else 0
            mixture, shares = found[parent], found[parent].shares
            kind = self.rng.choice(len(shares), p=np.sqrt(mixture.sizes) / np.sqrt(mixture.sizes).sum())
            seed = self.rng.choice(self.pools.groups, p=shares[kind] / mixture.sizes[kind])
            near = shares[kind] * (3 / mixture.sizes[kind])
            near[seed] += 3
            own = Approximation.of(self.pools.pooled(near[None]), self.prior, 1, mixture.values.taken([kind])).centre
            own = Hyperparameters(own.log_base, mixture.values.log_concentration[[kind]])
            gain = self.pools.log_likelihoods(own)[0] - fits[parent]
            bar = np.quantile(gain, self.rng.uniform(0.5, 0.9), weights=shares[kind], method="inverted_cdf")
            moves = gain > bar
            moves[seed] = True
            yield np.vstack([shares * ~moves, moves]) + 1e-9

    def _improved(self, shares: Array, values: Hyperparameters | None, rounds: int) -> list[Mixture]:
        """From (mixtures, kinds, groups), side by side. Best first, without any in which a kind died out."""
        mixtures, kinds, groups = shares.shape
        last = np.full(mixtures, -np.inf)
        for _ in range(rounds):
            pooled = self.pools.pooled(shares.reshape(-1, groups))
            fitted = Approximation.of(pooled, self.prior, 1 if values else 4, values)
            values, log_weight = fitted.centre, np.log(shares.mean(axis=2, keepdims=True).clip(1e-300))
            fit = self.pools.log_likelihoods(values).reshape(shares.shape) + log_weight
            log_total = log_sum_exp(fit, axis=1)
            shares, likelihood = np.exp((fit - log_total[:, None]).clip(-300)), log_total.sum(axis=1)
            if (np.abs(likelihood - last) < _SETTLED).all():
                break
            last = likelihood
        assert values is not None
        sizes, partition = shares.sum(axis=2), self.partition or PartitionPrior(1, kinds)
        evidence = likelihood + groups * entr(sizes / groups).sum(axis=1) + partition.log_probability(sizes.clip(1))
        evidence += fitted.log_prior_ratio(values).reshape(mixtures, kinds).sum(axis=1)
        by_mixture = values.reshaped(mixtures, kinds)
        return [
            Mixture(by_mixture.taken(each), shares[each], likelihood[each], evidence[each])
            for each in np.argsort(-evidence)
            if sizes[each].min() > _LEAST_SIZE
        ]
