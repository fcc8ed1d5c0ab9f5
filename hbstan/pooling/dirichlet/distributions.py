"""Groups' distributions over levels, in closed form given the draws of their kinds' hyperparameters."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.special import logsumexp, softmax

from hbstan import budgets
from hbstan.arrays import Array, blocks, choose, evenly, log_gamma_draws
from hbstan.pooling.beta import BETA
from hbstan.pooling.dirichlet.hyperparameters import Hyperparameters
from hbstan.pooling.dirichlet.hyperprior import Layout
from hbstan.pooling.dirichlet.likelihood import GroupLikelihood
from hbstan.pooling.dirichlet.replicates import check_counts, checked_rows
from hbstan.pooling.family import pooling, updated
from hbstan.pooling.posterior import GroupPosterior

_ENOUGH_DRAWS = 100


@dataclass(frozen=True)
class Distributions:
    """Groups that were fitted, or new ones, whose counts then reweight the draws and choose their kind."""

    layout: Layout
    counts: sparse.csr_array
    values: Hyperparameters  # (draws, slots, ...)
    weight: Array
    assignment: Array | None  # None for new groups

    @staticmethod
    def of_one_kind(layout: Layout, counts: sparse.csr_array, values: Hyperparameters) -> Distributions:
        known = np.zeros(counts.shape[0], dtype=np.intp)
        return Distributions.of_known_kinds(layout, counts, values.taken((slice(None), None)), known)

    @staticmethod
    def of_known_kinds(layout: Layout, counts: sparse.csr_array, values: Hyperparameters, kind: Array) -> Distributions:
        draws, slots = values.log_base.shape[:2]
        return Distributions(layout, counts, values, np.full((draws, slots), 1 / slots), kind[None])

    def __len__(self) -> int:
        return self.counts.shape[0]

    def taken(self, rows: Array | slice) -> Distributions:
        return replace(
            self, counts=self.counts[rows], assignment=None if self.assignment is None else self.assignment[:, rows]
        )

    def new(self, counts: sparse.csr_array) -> Distributions:
        return replace(self, counts=counts, assignment=None)

    def table(self, table: int) -> Distributions:
        span = self.layout.span(table)
        values = Hyperparameters(self.values.log_base[..., span], self.values.log_concentration[..., [table]])
        return replace(self, layout=Layout(self.layout.sizes[[table]]), counts=self.counts[:, span], values=values)

    def at(self, draws: Array) -> Distributions:
        assignment = self.assignment if self.assignment is None or len(self.assignment) == 1 else self.assignment[draws]
        return replace(self, values=self.values.taken(draws), weight=self.weight[draws], assignment=assignment)

    def thinned(self, most: int) -> Distributions:
        draws = evenly(len(self.values), most)
        if self.assignment is not None and len(self.assignment) > 1:
            return self.at(draws)
        if len(draws) == len(self.values):
            return self
        values = self.values.thinned(most) if self.weight.shape[1] == 1 else self.values.taken(draws)
        return replace(
            self,
            values=replace(values, log_base=self.layout.log_normalised(values.log_base)),
            weight=self.weight[draws],
        )

    def _flat(self) -> Hyperparameters:
        return self.values.reshaped(self.weight.size)

    def _log_likelihood(self, counts: sparse.csr_array) -> Array:
        flat = self._flat()
        return GroupLikelihood(counts, self.layout)(flat.log_base, flat.log_concentration).T

    def _blocks(self) -> Iterator[tuple[Array, Distributions]]:
        """Some groups at a time. Groups of a known kind come with that kind alone."""
        kinds = [(np.arange(len(self)), self)]
        if self.assignment is not None and len(self.assignment) == 1 and self.weight.shape[1] > 1:
            members = pd.Series(self.assignment[0]).groupby(self.assignment[0]).indices
            kinds = [(rows, self._alone(slot, rows)) for slot, rows in members.items()]
        for rows, kind in kinds:
            for block in blocks(len(rows), kind.weight.size, budgets.DRAW_CELLS):
                yield rows[block], kind.taken(block)

    def _alone(self, slot: int, rows: Array) -> Distributions:
        return Distributions.of_one_kind(self.layout, self.counts[rows], self.values.taken((slice(None), slot)))

    def membership(self) -> Array:
        """(groups, draws x slots): the probability of each set of hyperparameters."""
        if self.assignment is None:
            with np.errstate(divide="ignore"):
                return softmax(self._log_likelihood(self.counts) + np.log(self.weight.ravel()), axis=1)
        draws, slots = self.weight.shape
        chosen = np.broadcast_to(self.assignment.T, (len(self), draws))[..., None] == np.arange(slots)
        return chosen.reshape(len(self), -1) / draws

    def means(self, held_out: float = 0) -> Array:
        """(groups, levels), each as it would be with `held_out` fewer counts of that level."""
        result = np.empty(self.counts.shape)
        for rows, part in self._blocks():
            membership, counts = part.membership(), part.counts.toarray()
            base, concentration = part._flat().base, part._flat().concentration
            for table, total in enumerate((self.layout.sum(counts).T - held_out).clip(0)):
                span, size = self.layout.span(table), concentration[:, table] + total[:, None]
                pooled = (membership * pooling(concentration[:, table], total[:, None])) @ base[:, span]
                own = (counts[:, span] - held_out).clip(0) * (membership / size).sum(axis=1, keepdims=True)
                result[rows, span] = pooled + own
        return result

    def estimates(self, estimate: str) -> Array:
        """(groups, levels): "posterior" means, "map" modes or "ml" shares. An empty group gets the pooled shares."""
        if estimate == "posterior":
            return self.thinned(budgets.SHARE_MEANS.count_for(len(self))).means()
        counts, table = self.counts.toarray(), self.layout.table
        fallback = counts.sum(axis=0) + 1e-100
        if estimate == "map":
            flat = self._flat()
            shapes = np.median(flat.base * flat.concentration.clip(max=1e100)[:, table], axis=0)
            counts = (counts + shapes - 1).clip(0)
        counts = np.where(self.layout.sum(counts)[:, table] > 0, counts, fallback)
        return counts / self.layout.sum(counts)[:, table]

    def _gains(self, further: sparse.csr_array) -> Iterator[tuple[Array, Array]]:
        """For some groups at a time, the log of `membership` times the probability of their further counts."""
        for rows, part in self._blocks():
            with np.errstate(divide="ignore"):
                log_weight = np.log(part.membership())
            yield (
                rows,
                log_weight + part._log_likelihood(part.counts + further[rows]) - part._log_likelihood(part.counts),
            )

    def log_probability(self, further: sparse.csr_array) -> Array:
        """Of one ordering of each group's further counts."""
        result = np.empty(len(self))
        for rows, gain in self._gains(further):
            result[rows] = logsumexp(gain, axis=1)
        return result

    def has_enough_draws(self, further: sparse.csr_array | None = None) -> bool:
        """Whether new groups' counts, and any further ones, leave enough draws in effect when they reweight them."""
        gains = self._gains(0 * self.counts if further is None else further)
        fewest = min(1 / (softmax(gain, axis=1) ** 2).sum(axis=1).max() for _, gain in gains)
        return bool(fewest >= min(_ENOUGH_DRAWS, len(self.values) / 10))

    def object_log_probability(self, objects: sparse.csr_array, group: Array) -> Array:
        """That each object, with at most one level per table, is the next of its `group`."""
        if self.layout.tables == 1:
            row, level = objects.nonzero()
            return np.bincount(row, np.log(self.means()[group[row], level].clip(1e-300)), len(group))
        result = np.empty(len(group))
        for position, rows in pd.Series(group).groupby(group).indices.items():
            result[rows] = self.taken(slice(position, position + 1))._joint_log_probability(objects[rows])
        return result

    def _joint_log_probability(self, objects: sparse.csr_array) -> Array:
        """For one group, whose tables depend on each other through the hyperparameters."""
        membership, counts, table = self.membership()[0], self.counts.toarray(), self.layout.table
        flat, weight = self._flat().taken(membership > 0), membership[membership > 0]
        chance, _ = updated(flat.base, flat.concentration[:, table], counts, self.layout.sum(counts)[:, table])
        logs = np.log(chance.T.clip(1e-300))
        return np.concatenate(
            [logsumexp(objects[rows] @ logs, 1, weight) for rows in blocks(objects.shape[0], len(weight))]
        )

    def log_orderings(self) -> Array:
        return GroupLikelihood(self.counts, self.layout).log_orderings

    def log_likelihood(self) -> Array:
        """(groups, draws), with each group's distribution integrated out, and its kind too unless that is known."""
        result = np.empty((len(self), len(self.values)))
        for block, part in self._blocks():
            each = part._log_likelihood(part.counts).reshape(len(part), *part.weight.shape)
            result[block] = logsumexp(each, axis=2, b=part.weight)
        return result + self.log_orderings()[:, None]

    def shares(self) -> GroupPosterior[_LevelPopulation]:
        """Each fitted group's share of each level, which is Beta."""
        counts = self.counts.toarray()
        population = _LevelPopulation(self, *np.divmod(np.arange(counts.size), self.layout.levels))
        totals = self.layout.sum(counts)[:, self.layout.table]
        return GroupPosterior(BETA, population, pd.RangeIndex(counts.size), counts.ravel(), totals.ravel())

    def summary(self, interval: float) -> pd.DataFrame:
        """A row for each fitted group and level."""
        table = self.shares().summary(interval, budgets.SHARE_INTERVALS)
        return table.drop(columns="trials").rename(columns={"successes": "count"})

    def draw(self, rng: np.random.Generator, draws: Array) -> Array:
        """(draws, levels) of the first group's distribution, or of new groups' with no counts."""
        if self.assignment is None:
            slot = choose(np.log(self.weight[draws].clip(1e-300)), rng)
        else:
            slot = self.assignment[draws % len(self.assignment), 0]
        values = self.values.taken((draws, slot))
        shapes = values.base * values.concentration.clip(max=1e14)[:, self.layout.table] + self.counts[[0]].toarray()
        return np.exp(self.layout.log_normalised(log_gamma_draws(shapes, rng)))

    def check(self, seed: int) -> pd.DataFrame:
        part = self.taken(checked_rows(len(self), self.layout))
        counts, kinds = part.counts.toarray(), part.assignment
        assert kinds is not None
        return check_counts(self.layout, self.values, lambda draw: (counts, kinds[draw % len(kinds)]), seed)


@dataclass(frozen=True)
class _LevelPopulation:
    """The base and the concentration that some cells of fitted groups are drawn with."""

    source: Distributions
    row: Array
    level: Array

    @property
    def n_draws(self) -> int:
        return len(self.source.values)

    @property
    def _kinds(self) -> Array:
        assert self.source.assignment is not None
        return self.source.assignment

    def given(self, rows: Any) -> tuple[Array, Array]:
        values, level = self.source.values, self.level[rows, None]
        where = np.arange(len(values)), self._kinds.T[self.row[rows]]
        log_concentration = values.log_concentration[*where, self.source.layout.table[level]]
        return np.exp(values.log_base[*where, level]), np.exp(log_concentration)

    def keys(self) -> list[Array]:
        return [self.level, self._kinds[0, self.row] if len(self._kinds) == 1 else self.row]

    def taken(self, rows: Any) -> Self:
        return replace(self, row=self.row[rows], level=self.level[rows])

    def at(self, draws: Array) -> Self:
        return replace(self, source=self.source.at(draws))

    def thinned(self, most: int) -> Self:
        return replace(self, source=self.source.thinned(most))
