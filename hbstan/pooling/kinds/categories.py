"""Discover which objects form categories, together with the overhypotheses: collapsed Gibbs sampling."""

from collections.abc import Sequence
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
from hbstan.pooling.kinds.gibbs import redraw
from hbstan.pooling.kinds.pools import NodeGrid

_WARMUP = 300


def discover_categories(
    objects: sparse.csr_array, prior: Hyperprior, concentration: float, settings: Settings, features: Sequence[str]
) -> tuple[Hyperparameters, Array, Run]:
    """`objects` has a one at each observed level. Returns the hyperparameters and (draws, objects) categories."""
    chains = _Chains(objects, prior, concentration, settings)
    names = [
        "log likelihood",
        "number of categories",
        *(f"size of object {row + 1}'s category" for row in chains.watched),
    ]
    names += [f"concentration[{name}]" for name in features if prior.fixed_concentration is None]
    records, run = sweep_until_mixed(
        chains.sweep, chains.record, partial(end_to_end, name="watched"), names, settings, _WARMUP
    )
    log_base, log_concentration, assignment = (
        end_to_end(records, name) for name in ("log_base", "log_concentration", "assignment")
    )
    return Hyperparameters(log_base, log_concentration), assignment, run


class _Chains:
    def __init__(self, objects: sparse.csr_array, prior: Hyperprior, concentration: float, settings: Settings) -> None:
        layout, size = prior.layout, objects.shape[0]
        self.prior, self.layout = prior, layout
        self.concentration = concentration
        self.rng = settings.rng()
        self.chains = np.arange(settings.chains)
        # Each object's levels, then its features: the columns of `counts` that it adds to.
        levels = np.split(objects.indices, objects.indptr[1:-1])
        self.columns = [np.append(each, layout.levels + layout.table[each]) for each in levels]
        self.counts = np.zeros((settings.chains, layout.levels + layout.tables, size + 1))
        self.grid = NodeGrid(layout, np.arange(size + 1.0), with_totals(objects, layout).sum(axis=0))
        self.sizes = np.zeros((settings.chains, size + 1))
        self.assignment = np.full((settings.chains, size), -1)
        self.slots, self.watched = 1, evenly(size, 8)
        log_base, log_concentration = prior.draws(settings.chains, self.rng)
        if prior.fixed_base is None:
            log_base[:] = layout.log_normalised(np.log(objects.sum(axis=0) + 1))
        if prior.fixed_concentration is None:  # from a high one, structure is slow to form
            log_concentration[:] = max(0, prior.log_minimum)
        self.values = Hyperparameters(log_base, log_concentration)
        self.log_likelihood = np.zeros(settings.chains)

    def sweep(self, count: int) -> None:
        concentration = self.values.concentration.clip(max=1e100)
        shapes = np.hstack([self.values.base * concentration[:, self.layout.table], concentration]).clip(1e-300)[
            ..., None
        ]
        for row, columns in enumerate(self.columns):
            if self.assignment[0, row] >= 0:
                self._move(row, -1)
            logs = np.log(self.counts[:, columns, : self.slots] + shapes[:, columns])
            weight = self.sizes[:, : self.slots].clip(1e-300)
            weight[self.chains, weight.argmin(axis=1)] = self.concentration
            fit = logs[:, : len(columns) // 2].sum(axis=1) - logs[:, len(columns) // 2 :].sum(axis=1)
            self.assignment[:, row] = choose(np.where(weight > 1e-300, fit + np.log(weight), -np.inf), self.rng)
            self._move(row, 1)
            self.slots = max(self.slots, self.assignment[:, row].max() + 2)
        self.slots = self.assignment.max() + 2
        pooled = self.grid.pooled(self.counts[..., : self.slots])
        self.values, self.log_likelihood = redraw(pooled, self.prior, self.values, self.rng)

    def record(self) -> dict[str, Array]:
        theirs = np.take_along_axis(self.sizes, self.assignment[:, self.watched], axis=1)
        counted = np.column_stack([1e6 * self.log_likelihood, (self.sizes > 0).sum(axis=1), theirs])
        learnt = [self.values.log_concentration] if self.prior.fixed_concentration is None else []
        watched = np.hstack([jittered(counted, self.rng), *learnt])
        return {
            "watched": watched,
            "lp": self.log_likelihood,
            "assignment": self.assignment.astype(np.int16),
            "log_base": self.values.log_base,
            "log_concentration": self.values.log_concentration,
        }

    def _move(self, row: int, change: int) -> None:
        category = self.assignment[:, row]
        self.sizes[self.chains, category] += change
        self.counts[self.chains[:, None], self.columns[row], category[:, None]] += change
