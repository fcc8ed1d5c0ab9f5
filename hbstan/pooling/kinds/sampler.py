"""Sample a partition of the groups into kinds, each with hyperparameters of its own."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from hbstan.arrays import Array, choose, evenly, log_gamma_draws
from hbstan.mcmc.diagnostics import jittered
from hbstan.mcmc.draws import Run
from hbstan.mcmc.sampling import Settings, sweep_until_mixed
from hbstan.pooling.dirichlet.hyperparameters import Hyperparameters, check_draws_of, fit_hyperparameters
from hbstan.pooling.dirichlet.hyperprior import Hyperprior
from hbstan.pooling.dirichlet.likelihood import GroupLikelihood
from hbstan.pooling.kinds.gibbs import PoolableCounts, redraw
from hbstan.pooling.kinds.split_merge import PartitionPrior, SplitMerge

# Among many groups, the process keeps founding and losing kinds of a few strays. They are not counted as kinds.
LEAST_KIND_SHARE = 0.02
_WATCHED_GROUPS = 12
_SPLIT_MERGE_EVERY = 60
# Warm-up splits kinds freely, then merges those that the evidence does not support, then settles.
_WARMUP, _PRUNING, _SETTLING = 400, -260, -100


@dataclass(frozen=True)
class Kinds:
    """Draws of every kind's hyperparameters. With learnt kinds, the order of the slots means nothing."""

    values: Hyperparameters  # (draws, slots, ...)
    weight: Array  # (draws, slots): a new group's chance of each
    assignment: Array  # (draws, groups), or one row if it is known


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


def learn_kinds(
    counts: sparse.csr_array, prior: Hyperprior, partition: PartitionPrior, settings: Settings, groups: Sequence[str]
) -> tuple[Kinds, Run]:
    check_draws_of(prior.layout, settings)
    chains = _Chains(counts, prior, partition, settings)
    names, learnt = ["number of kinds"], "concentration" if prior.fixed_concentration is None else "base"
    names += [f"{what} of {groups[row]}'s kind" for what in ("size", learnt) for row in chains.watched]
    records, run = sweep_until_mixed(chains.sweep, chains.record, names, settings, _WARMUP)
    slots = max(each["sizes"].shape[1] for each in records)

    def stacked(name: str, padding: str) -> Array:
        widths = ([(0, 0), (0, slots - each[name].shape[1]), *[(0, 0)] * (each[name].ndim - 2)] for each in records)
        padded = [np.pad(each[name], width, padding) for each, width in zip(records, widths)]  # type: ignore[call-overload]
        return np.stack(padded, axis=1).reshape(settings.total, *padded[0].shape[1:])

    # The last slot stands for every kind that is not yet occupied.
    unseen = prior.draws(settings.total, chains.rng)
    drawn = (stacked(name, "edge") for name in ("log_base", "log_concentration"))
    values = Hyperparameters(*(np.concatenate([old, new[:, None]], axis=1) for old, new in zip(drawn, unseen)))
    assignment = np.stack([each["assignment"] for each in records], axis=1).reshape(settings.total, -1)
    return Kinds(values, partition.new_group_weights(stacked("sizes", "constant")), assignment), run


class _Chains:
    """All chains' states, as arrays of (chains, slots, ...). Groups' own distributions are integrated out."""

    def __init__(
        self, counts: sparse.csr_array, prior: Hyperprior, partition: PartitionPrior, settings: Settings
    ) -> None:
        self.prior, self.partition, self.rng = prior, partition, settings.rng()
        self.poolable, self.likelihood = PoolableCounts(counts, prior.layout), GroupLikelihood(counts, prior.layout)
        self.priors = functools.cache(prior.repeated)
        self.mover = SplitMerge(self.poolable, self.likelihood, self.priors, partition, self.rng)
        self.groups = counts.shape[0]
        self.watched = evenly(self.groups, _WATCHED_GROUPS)
        self.rows = np.arange(settings.chains)[:, None]
        self.assignment = np.zeros((settings.chains, self.groups), dtype=np.intp)
        start = self.mover.proposal(np.arange(self.groups), self.assignment[0]).centre()
        per_chain = (settings.chains, 1, 1)
        self.values = Hyperparameters(np.tile(start.log_base, per_chain), np.tile(start.log_concentration, per_chain))
        self.log_likelihood: Array = np.zeros(settings.chains)

    def sweep(self, count: int) -> None:
        self._open_slots()
        if self.groups > 1 and count % (max(3, 100 // self.groups) if count < _SETTLING else _SPLIT_MERGE_EVERY) == 0:
            for chain, assignment in enumerate(self.assignment):
                anchors = self._anchors(assignment, count)
                if len(anchors) == 2:
                    self.mover.step(assignment, self.values.taken(chain), anchors, exploring=count < _SETTLING)
        else:
            self._reassign()
        self._close_slots()
        occupied = self._sizes() > 0
        member = (np.cumsum(occupied) - 1).reshape(occupied.shape)[self.rows, self.assignment]
        prior = self.priors(int(occupied.sum()))
        updated, log_likelihood = redraw(self.poolable, member, prior, self.values.taken(occupied), self.rng)
        self.values.log_base[occupied] = updated.log_base
        self.values.log_concentration[occupied] = updated.log_concentration
        self.log_likelihood = np.bincount(np.nonzero(occupied)[0], log_likelihood)

    def record(self) -> dict[str, Array]:
        sizes, theirs = self._sizes(), (self.rows, self.assignment[:, self.watched])
        fixed = self.prior.fixed_concentration is not None
        learnt = (self.values.log_base if fixed else self.values.log_concentration)[theirs].mean(axis=2)
        counted = jittered(
            np.column_stack([(sizes > LEAST_KIND_SHARE * self.groups).sum(axis=1), sizes[theirs]]), self.rng
        )
        return {
            "watched": np.column_stack([counted, learnt]),
            "lp": self.log_likelihood,
            "sizes": sizes,
            "assignment": self.assignment.astype(np.int16),
            "log_base": self.values.log_base,
            "log_concentration": self.values.log_concentration,
        }

    def _sizes(self) -> Array:
        chains, slots = self.values.log_base.shape[:2]
        return np.bincount((self.assignment + slots * self.rows).ravel(), minlength=chains * slots).reshape(
            chains, slots
        )

    def _open_slots(self) -> None:
        """Add vacant slots, and fill every vacant one from the prior."""
        sizes = self._sizes()
        # The stick left unbroken after this many pieces holds about a thousandth of a group.
        spare = 3 + int(self.partition.concentration * np.log(1000 * (1 + self.partition.concentration)))
        slots = self.partition.limit or sizes.shape[1] + spare
        drawn = (each.reshape(len(sizes), slots, -1) for each in self.prior.draws(len(sizes) * slots, self.rng))
        values, occupied = Hyperparameters(*drawn), np.nonzero(sizes)
        values.log_base[occupied] = self.values.log_base[occupied]
        values.log_concentration[occupied] = self.values.log_concentration[occupied]
        self.values = values

    def _close_slots(self) -> None:
        vacant = self._sizes() == 0
        order = np.argsort(vacant, axis=1, kind="stable")
        self.assignment = np.argsort(order, axis=1)[self.rows, self.assignment]
        self.values = self.values.taken((self.rows, order[:, : (~vacant).sum(axis=1).max()]))

    def _reassign(self) -> None:
        """Draw the kinds' weights, given which all groups choose at once."""
        sizes, rng = self._sizes(), self.rng
        if self.partition.limit:
            log_weight = log_gamma_draws(sizes + 1.0, rng)
        else:
            concentration = self.partition.concentration
            used = (sizes == 0) * rng.standard_exponential(sizes.shape) / concentration
            piece = np.log(-np.expm1(-used.clip(1e-300))) + used - np.cumsum(used, axis=1)
            stick = log_gamma_draws(np.full((len(sizes), 1), concentration), rng)
            log_weight = np.where(sizes > 0, log_gamma_draws(sizes + 0.0, rng), stick + piece)
        slots = self.values.reshaped(sizes.size)
        fit = self.likelihood(slots.log_base, slots.log_concentration)
        self.assignment = choose(fit.reshape(*sizes.shape, -1).transpose(0, 2, 1) + log_weight[:, None], rng)

    def _anchors(self, assignment: Array, count: int) -> Array:
        """Two groups, or fewer if there is no move to try: of one kind at first, then of two, then any."""
        shuffled = self.rng.permutation(self.groups)
        if count < _PRUNING:
            return shuffled[assignment[shuffled] == assignment[shuffled[0]]][:2]
        if count < _SETTLING:
            return shuffled[self.rng.permutation(np.unique(assignment[shuffled], return_index=True)[1])][:2]
        return shuffled[:2]
