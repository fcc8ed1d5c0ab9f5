"""Sample a partition of the groups into kinds, each with hyperparameters of its own."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from hbstan import budgets
from hbstan.arrays import Array, single_threaded_blas
from hbstan.mcmc.diagnostics import jittered
from hbstan.mcmc.draws import Run
from hbstan.mcmc.sampling import Settings, end_to_end, sweep_until_mixed
from hbstan.pooling.dirichlet.hyperparameters import Hyperparameters, check_draws_of, fit_hyperparameters
from hbstan.pooling.dirichlet.hyperprior import Hyperprior
from hbstan.pooling.kinds import partitions
from hbstan.pooling.kinds.chains import Chains
from hbstan.pooling.kinds.partition_prior import PartitionPrior
from hbstan.pooling.kinds.pools import Pools
from hbstan.pooling.kinds.search import Search

# Among many groups, the process keeps founding and losing kinds of a few strays. They are not counted as kinds.
LEAST_KIND_SHARE = 0.02
_WARMUP = 100
_NEAR_TIE = 6.0  # in approximate log evidence: a mixture so near the best is its rival


@dataclass(frozen=True)
class Kinds:
    """Draws of every kind's hyperparameters. With learnt kinds, the order of the slots means nothing."""

    values: Hyperparameters  # (draws, slots, ...)
    weight: Array  # (draws, slots): a new group's chance of each
    assignment: Array  # (draws, groups), or one row if it is known

    @staticmethod
    def of_one(values: Hyperparameters, groups: int) -> Kinds:
        return Kinds(values.reshaped(len(values), 1), np.ones((len(values), 1)), np.zeros((1, groups), dtype=np.intp))


def fit_known_kinds(
    counts: sparse.csr_array, kind: Array, prior: Hyperprior, method: str, settings: Settings, names: Sequence[str]
) -> tuple[Kinds, Run]:
    """Known kinds are separate tables, so Stan fits them all at once."""
    kinds, levels = kind.max() + 1, prior.layout.levels
    columns = counts.indices + np.repeat(kind, np.diff(counts.indptr)) * levels
    apart = sparse.csr_array((counts.data, columns, counts.indptr), (len(kind), kinds * levels))
    drawn, run = fit_hyperparameters(apart, prior.repeated(kinds), method, settings, names)
    values = drawn.reshaped(len(drawn), kinds)
    return Kinds(values, np.tile(np.bincount(kind) / len(kind), (len(drawn), 1)), kind[None]), run


def representative_kinds(assignment: Array) -> Array:
    return partitions.without_fleeting(assignment, partitions.representative(assignment), LEAST_KIND_SHARE)


def learn_kinds(
    counts: sparse.csr_array, prior: Hyperprior, partition: PartitionPrior, settings: Settings, groups: Sequence[str]
) -> tuple[Kinds, Run]:
    check_draws_of(prior.layout, settings)
    pools, rng = Pools(counts, prior.layout), settings.rng()
    walkers = settings.walkers(budgets.KIND_WALKERS.count_for(pools.cost))

    def watch(records: list[dict[str, Array]]) -> Array:
        assignment = end_to_end(records, "assignment")
        number = partitions.lasting_counts(assignment, representative_kinds(assignment), LEAST_KIND_SHARE)
        counted = jittered(np.column_stack([number, end_to_end(records, "watched_sizes")]), rng)
        return np.hstack([counted, end_to_end(records, "watched_values")])

    with single_threaded_blas:  # the products are too small to gain, and suffer if another process is running
        mixtures = Search(pools, prior, partition, rng).leading()
        rivals = [mixture for mixture in mixtures if mixture.log_evidence > mixtures[0].log_evidence - _NEAR_TIE]
        # Each rival starts a chain, so that chains which cannot cross between them disagree.
        starts = np.repeat(np.arange(settings.chains) % len(rivals), walkers)
        chains = Chains(pools, prior, partition, rivals, starts, rng)
        names, learnt = ["number of kinds"], "concentration" if prior.fixed_concentration is None else "base"
        names += [f"{what} of {groups[row]}'s kind" for what in ("size", learnt) for row in chains.watched]
        records, run = sweep_until_mixed(chains.sweep, chains.record, watch, names, settings, _WARMUP, walkers)
    return drawn_kinds(records, prior, partition, rng), run


def drawn_kinds(
    records: list[dict[str, Array]], prior: Hyperprior, partition: PartitionPrior, rng: np.random.Generator
) -> Kinds:
    slots = np.arange(max(each["sizes"].shape[1] for each in records))
    for record in records:
        own = slots.clip(max=record["sizes"].shape[1] - 1)
        record |= {name: record[name][:, own] for name in ("log_base", "log_concentration")}
        record["sizes"] = record["sizes"][:, own] * (own == slots)
    assignment = end_to_end(records, "assignment")
    # The last slot stands for every kind that is not yet occupied.
    unseen = prior.draws(len(assignment), rng)
    drawn = (end_to_end(records, name) for name in ("log_base", "log_concentration"))
    values = Hyperparameters(*(np.concatenate([old, new[:, None]], axis=1) for old, new in zip(drawn, unseen)))
    return Kinds(values, partition.new_group_weights(end_to_end(records, "sizes")), assignment)
