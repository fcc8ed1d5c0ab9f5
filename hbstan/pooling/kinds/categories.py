"""Discover which objects form categories, together with the overhypotheses: collapsed Gibbs sampling."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
from scipy import sparse

from hbstan.arrays import Array, choose, evenly
from hbstan.mcmc.diagnostics import jittered
from hbstan.mcmc.draws import Run
from hbstan.mcmc.sampling import Settings, end_to_end, sweep_until_mixed
from hbstan.pooling.dirichlet.hyperparameters import Hyperparameters
from hbstan.pooling.dirichlet.hyperprior import Hyperprior
from hbstan.pooling.dirichlet.likelihood import with_totals
from hbstan.pooling.kinds.category_kinds import LearntKinds, OneKind
from hbstan.pooling.kinds.partition_prior import PartitionPrior
from hbstan.pooling.kinds.sampler import Kinds, drawn_kinds

_WARMUP = 300


@dataclass(frozen=True)
class Sorting:
    """Objects to sort, into labelled categories or new ones."""

    objects: sparse.csr_array  # a one at each observed level
    labelled: sparse.csr_array  # each labelled category's counts
    sizes: Array  # their numbers of objects; none joins a category whose size is 0
    concentration: float


def discover_categories(
    sorting: Sorting, prior: Hyperprior, partition: PartitionPrior | None, settings: Settings, features: Sequence[str]
) -> tuple[Kinds, Array, Run]:
    """The kinds, of the labelled categories and then of the objects; and the (draws, objects) categories."""
    chains = _Chains(sorting, prior, partition, settings)
    names = ["log likelihood", "number of categories", *["number of kinds"] * (partition is not None)]
    names += [f"size of object {row + 1}'s category" for row in chains.watched]
    if prior.fixed_concentration is None:
        names += [f"concentration[{name}]" + " of object 1's kind" * (partition is not None) for name in features]
    watch = partial(end_to_end, name="watched")
    records, run = sweep_until_mixed(chains.sweep, chains.record, watch, names, settings, _WARMUP)
    categories = end_to_end(records, "categories")
    if partition is not None:
        return drawn_kinds(records, prior, partition, chains.rng), categories, run
    values = Hyperparameters(end_to_end(records, "log_base"), end_to_end(records, "log_concentration"))
    return Kinds.of_one(values, len(sorting.sizes) + categories.shape[1]), categories, run


class _Chains:
    def __init__(
        self, sorting: Sorting, prior: Hyperprior, partition: PartitionPrior | None, settings: Settings
    ) -> None:
        layout, objects, self.labelled = prior.layout, sorting.objects, len(sorting.sizes)
        self.prior, self.concentration, self.rng = prior, sorting.concentration, settings.rng()
        self.chains, room = np.arange(settings.chains), self.labelled + objects.shape[0] + 1
        # Each object's levels, then its features: the columns of `counts` that it adds to.
        levels = np.split(objects.indices, objects.indptr[1:-1])
        self.columns = [np.append(each, layout.levels + layout.table[each]) for each in levels]
        self.counts = np.zeros((settings.chains, layout.levels + layout.tables, room))
        self.counts[..., : self.labelled] = with_totals(sorting.labelled, layout).toarray().T
        self.sizes = np.tile(np.pad(sorting.sizes * 1.0, (0, room - self.labelled)), (settings.chains, 1))
        self.assignment = np.full((settings.chains, objects.shape[0]), -1)
        self.slots, self.watched = self.labelled + 1, evenly(objects.shape[0], 8)

        totals = with_totals(objects, layout).sum(axis=0) + self.counts[0].sum(axis=1)
        log_base, log_concentration = prior.draws(settings.chains, self.rng)
        if prior.fixed_base is None:
            log_base[:] = layout.log_normalised(np.log(totals[: layout.levels] + 1))
        if prior.fixed_concentration is None:  # from a high one, structure is slow to form
            log_concentration[:] = np.maximum(0, prior.log_minimum)
        start = Hyperparameters(log_base, log_concentration)
        self.kinds = (
            OneKind(prior, start, totals, self.rng)
            if partition is None
            else LearntKinds(prior, start, partition, room, self.rng)
        )
        self.log_likelihood: Array = np.zeros(settings.chains)

    def sweep(self, count: int) -> None:
        for row in range(len(self.columns)):
            self._reassign(row)
        self.slots = max(self.assignment.max() + 1, self.labelled) + 1
        self.log_likelihood = self.kinds.update(self.counts[..., : self.slots], self._occupied(), count)

    def record(self) -> dict[str, Array]:
        kinds, values = self.kinds, self.kinds.values
        counted = [1e6 * self.log_likelihood, self._occupied().sum(axis=1)]
        record, first = {"lp": self.log_likelihood, "categories": self.assignment.astype(np.int16)}, 0 * self.chains
        if isinstance(kinds, LearntKinds):
            of_objects = np.take_along_axis(kinds.kind, self.assignment, axis=1)
            record["assignment"] = np.hstack([kinds.kind[:, : self.labelled], of_objects]).astype(np.int16)
            record["sizes"], first = kinds.sizes, of_objects[:, 0]
            counted.append(np.count_nonzero(kinds.sizes, axis=1))
        counted.append(np.take_along_axis(self.sizes, self.assignment[:, self.watched], axis=1))
        learnt = [values.log_concentration[self.chains, first]] if self.prior.fixed_concentration is None else []
        watched = np.hstack([jittered(np.column_stack(counted), self.rng), *learnt])
        return record | {"watched": watched, "log_base": values.log_base, "log_concentration": values.log_concentration}

    def _occupied(self) -> Array:
        return (self.sizes[:, : self.slots] > 0) | (np.arange(self.slots) < self.labelled)

    def _reassign(self, row: int) -> None:
        columns, before = self.columns[row], self.assignment[:, row]
        if before[0] >= 0:
            self._move(row, -1)
        was_alone = (before >= self.labelled) & (self.sizes[self.chains, before] == 0)
        new = np.where(was_alone, before, self.labelled + self.sizes[:, self.labelled : self.slots].argmin(axis=1))
        logs = np.log(self.counts[:, columns, : self.slots] + self.kinds.shapes(columns, self.slots, new, ~was_alone))
        fit = logs[:, : len(columns) // 2].sum(axis=1) - logs[:, len(columns) // 2 :].sum(axis=1)
        weight = self.sizes[:, : self.slots].clip(1e-300)
        weight[self.chains, new] = self.concentration
        self.assignment[:, row] = choose(np.where(weight > 1e-300, fit + np.log(weight), -np.inf), self.rng)
        self._move(row, 1)
        self.slots = max(self.slots, self.assignment[:, row].max() + 2)

    def _move(self, row: int, change: int) -> None:
        category = self.assignment[:, row]
        self.sizes[self.chains, category] += change
        self.counts[self.chains[:, None], self.columns[row], category[:, None]] += change
