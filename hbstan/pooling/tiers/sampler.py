"""Gibbs sampling of nested groups' distributions, each of which is Dirichlet about its parent's.

A sweep goes outwards, drawing each tier's concentration and then the tables that are its parents' counts. It comes
back in, drawing each outer group's distribution. The innermost groups' own are integrated out.
"""

import itertools
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from hbstan import budgets
from hbstan.arrays import Array, evenly, first_rows, log_gamma_draws
from hbstan.mcmc.draws import Run
from hbstan.mcmc.sampling import Settings, end_to_end, sweep_until_mixed
from hbstan.pooling.dirichlet.hyperparameters import Hyperparameters, check_draws_of, learnt_parameters
from hbstan.pooling.dirichlet.hyperprior import Hyperprior
from hbstan.pooling.tiers.cells import Cells
from hbstan.pooling.tiers.outer import OuterTier, child_draws
from hbstan.tables.labels import label_texts

_WARMUP = 150
_ACCEPTANCE = 0.44  # the best for a random walk in one dimension
_STEPS = 2  # of each concentration in a sweep
_WATCHED_GROUPS = 12


def sample_tiers(
    counts: sparse.csr_array,
    prior: Hyperprior,
    tiers: list[tuple[Array, pd.Index]],
    tier_names: Sequence[Any],
    names: Sequence[str],
    settings: Settings,
) -> tuple[Hyperparameters, list[OuterTier], Run]:
    """The base with the innermost concentration, and the outer tiers. `names` are a flat model's parameters."""
    layout = prior.layout
    check_draws_of(prior.repeated(sum(len(labels) for _, labels in tiers)).layout, settings)
    walkers = settings.walkers(budgets.TIER_WALKERS.count_for(counts.nnz))
    chains = _Chains(counts, prior, [code for code, _ in tiers], settings.chains * walkers, settings.rng())
    watched = [
        *names[: layout.levels],
        *(f"{name} of {tier}" for tier in tier_names for name in names[layout.levels :]),
    ]
    watched = np.array(watched, dtype=object)[chains.is_learnt].tolist()
    for (_, labels), (rows, levels) in zip(tiers, chains.watched):
        watched += [f"{names[level]} of {text}" for text, level in zip(label_texts(labels[rows]), levels)]
    watch = partial(end_to_end, name="watched")
    records, run = sweep_until_mixed(chains.sweep, chains.record, watch, watched, settings, _WARMUP, walkers)

    log_concentration = end_to_end(records, "log_concentration")
    log_concentration[..., layout.sizes == 1] = np.inf  # with one level, all groups are alike
    most = budgets.OUTER_DRAWS.count_for(sum(chains.sizes) * layout.levels)
    kept = evenly(settings.total, most + -most % settings.chains)
    outer = [
        OuterTier(labels.nlevels, log_concentration[:, tier], end_to_end(records, f"tier {tier + 1}")[kept])
        for tier, (_, labels) in enumerate(tiers)
    ]
    return Hyperparameters(end_to_end(records, "log_base"), log_concentration[:, -1]), outer, run


class _Chains:
    """Lists run from the population, as a tier of one group, inwards."""

    def __init__(
        self, counts: sparse.csr_array, prior: Hyperprior, codes: list[Array], walkers: int, rng: np.random.Generator
    ) -> None:
        self.prior, self.rng, layout = prior, rng, prior.layout
        codes = [np.zeros_like(codes[0]), *codes]
        self.sizes = [code.max() + 1 for code in codes]
        self.parents = [np.zeros(1, dtype=np.intp)]
        self.parents += [above[first_rows(own, own.max() + 1)] for above, own in itertools.pairwise(codes)]
        innermost, self.counts = Cells.innermost(counts, layout, codes[-1])
        self.cells = [innermost]
        for parent in reversed(self.parents):
            self.cells.insert(0, self.cells[0].above(parent))
        log_base = layout.log_normalised(
            np.log(prior.fixed_base if prior.fixed_base is not None else counts.sum(axis=0) + 1)
        )
        self.log_shares = [np.tile(log_base, (walkers, size, 1)) for size in self.sizes]
        starts = [prior.concentration_draws(self.log_shares[0][:, 0], rng) for _ in codes]
        self.log_concentration = np.stack(starts, axis=1)
        self.widths = np.ones((len(codes), layout.tables))  # of the steps in those

        is_learnt = learnt_parameters(prior)
        self.is_learnt = np.append(is_learnt[: layout.levels], np.tile(is_learnt[layout.levels :], len(codes)))
        common = np.argsort(-counts.sum(axis=0) * (layout.sizes[layout.table] > 1))[:_WATCHED_GROUPS]
        common = common[layout.sizes[layout.table[common]] > 1]
        rows = [evenly(size, _WATCHED_GROUPS) for size in self.sizes[1:]]
        self.watched = [(each, np.resize(common, len(each))) for each in rows]

    def sweep(self, count: int) -> None:
        counts = [self.counts]
        for tier in reversed(range(len(self.sizes))):
            cells = self.cells[tier + 1]
            shares = cells.parents_shares(self.log_shares[tier])
            if self.prior.fixed_concentration is None:
                self._redraw_concentration(tier, counts[0], shares, count)
            tables = cells.tables(counts[0], cells.shapes(shares, self.log_concentration[:, tier]), self.rng)
            counts.insert(0, self.cells[tier].counts_from(tables))
        if self.prior.fixed_base is None:
            self._redraw_base(self.cells[0].dense(counts[0], 1)[:, 0])
        for tier in range(1, len(self.sizes)):
            self.log_shares[tier] = child_draws(
                self.prior.layout,
                self.log_shares[tier - 1][:, self.parents[tier]],
                self.log_concentration[:, tier - 1, None],
                self.rng,
                self.cells[tier].dense(counts[tier], self.sizes[tier]),
            )

    def record(self) -> dict[str, Array]:
        log_base = self.log_shares[0][:, 0]
        learnt = np.hstack([log_base, self.log_concentration.reshape(len(log_base), -1)])[:, self.is_learnt]
        shares = [each[:, rows, levels] for each, (rows, levels) in zip(self.log_shares[1:], self.watched)]
        outer = {f"tier {tier}": self.log_shares[tier].astype(np.float32) for tier in range(1, len(self.sizes))}
        return outer | {
            "watched": np.hstack([learnt, *shares]),
            "lp": self._log_likelihood(),
            "log_base": log_base,
            "log_concentration": self.log_concentration.copy(),
        }

    def _log_likelihood(self) -> Array:
        cells = self.cells[-1]
        shares = cells.parents_shares(self.log_shares[-1])
        rising = cells.log_likelihood(self.counts, cells.shapes(shares, self.log_concentration[:, -1]))
        return rising.sum(axis=1) + np.log(shares) @ (self.counts[0] * cells.repeats)

    def _redraw_concentration(self, tier: int, counts: Array, shares: Array, sweep: int) -> None:
        """Of the groups within this tier's, with their tables summed out. Warm-up tunes the steps."""
        cells, log_base = self.cells[tier + 1], self.log_shares[0][:, 0]

        def log_density(value: Array) -> Array:
            likelihood = cells.log_likelihood(counts, cells.shapes(shares, value))
            return likelihood + self.prior.log_concentration_density(log_base, value)

        value = self.log_concentration[:, tier]
        density = log_density(value)
        for _ in range(_STEPS):
            step = self.widths[tier] * self.rng.standard_t(5, value.shape)
            proposal = (value + step).clip(-200, 200)
            proposed = log_density(proposal)
            is_accepted = proposed > density - self.rng.standard_exponential(density.shape)
            value[is_accepted], density[is_accepted] = proposal[is_accepted], proposed[is_accepted]
            if sweep < 0:
                self.widths[tier] *= np.exp((is_accepted.mean(axis=0) - _ACCEPTANCE) * -sweep / _WARMUP)

    def _redraw_base(self, counts: Array) -> None:
        """A conjugate draw, which Metropolis corrects for whatever of the prior is not a Dirichlet."""
        prior, layout = self.prior, self.prior.layout

        def log_ratio(log_base: Array) -> Array:
            tiers = prior.log_concentration_density(log_base[:, None], self.log_concentration).sum(axis=1)
            return tiers + prior.log_base_density(log_base) - layout.sum(prior.pseudocounts * log_base)

        old = self.log_shares[0][:, 0]
        new = layout.log_normalised(log_gamma_draws(prior.pseudocounts + counts, self.rng)).clip(-300)
        is_accepted = log_ratio(new) > log_ratio(old) - self.rng.standard_exponential((len(old), layout.tables))
        self.log_shares[0] = np.where(is_accepted[:, layout.table], new, old)[:, None]
