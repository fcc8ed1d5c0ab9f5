"""Find a softmax regression's posterior: by sampling, as a Gaussian, or at its mode."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from hbstan import budgets
from hbstan.arrays import Array, single_threaded_blas
from hbstan.engine.progress import progress
from hbstan.mcmc import sampling
from hbstan.mcmc.draws import Run
from hbstan.priors import PositivePrior
from hbstan.regression.likelihoods import lightest_type
from hbstan.regression.softmax import routes
from hbstan.regression.softmax.laplace import at_mode, laplace
from hbstan.regression.softmax.mode import Mode
from hbstan.regression.softmax.nuts import by_nuts
from hbstan.regression.softmax.terms import Reduced, SoftmaxDraws, Terms
from hbstan.regression.softmax.variational import Gaussian, seeds_for, validated, variational
from hbstan.regression.softmax.walking import walk


@dataclass(frozen=True)
class Posterior:
    """With draws to reweight for leave-one-out or, where single rows matter too much for that, rows held out."""

    draws: SoftmaxDraws
    run: Run
    checked: SoftmaxDraws | tuple[Array, Array]  # those rows, and their probabilities


def working_type(rows: int, columns: int) -> Any:
    """Large designs are held in single precision, which halves the time of every product."""
    return np.float32 if rows * columns > budgets.SINGLE_PRECISION_DESIGN else float


def fit_softmax(
    terms: Terms,
    counts: Array,
    classes: Sequence[Any],
    scale: PositivePrior | float,
    method: str,
    settings: sampling.Settings,
) -> Posterior:
    routes.check_size(1 + min(terms.dense.shape), terms.indexed.shape[1], len(classes), method)
    reduced = Reduced(terms, counts, classes, settings.rng(9))
    chosen = routes.automatic(reduced.problem, settings.can_pass()) if method == "auto" else [method]
    is_exact = routes.take_exact_curvature(reduced.problem, chosen)
    search = _Search(Mode.of(reduced.problem, scale, is_exact), scale, reduced, settings)
    attempts: Iterator[Posterior] = (getattr(search, route)() for route in chosen)
    found, run = sampling.first_to_pass((attempt, attempt.run) for attempt in attempts)
    if method == "laplace" and not found.run.diagnostics.ok and not search.mode.log_scale_sd[1:].any():
        notes = ["The draws are from the variational Gaussian instead, which predicts better."]
        return replace(search.variational(), run=Run(replace(found.run.diagnostics, notes=notes)))
    return replace(found, run=run)


@dataclass(frozen=True)
class _Search:
    """A method for each route, by its public name."""

    mode: Mode
    scale: PositivePrior | float
    reduced: Reduced
    settings: sampling.Settings

    def _reweighted(self, draws: SoftmaxDraws, run: Run) -> Posterior:
        return Posterior(draws, run, draws.thinned(budgets.PREDICTIVE_DRAWS))

    def _validated(self, scale: PositivePrior | float, is_point: bool) -> tuple[Mode, Gaussian, tuple[Array, Array]]:
        problem, rng = self.mode.problem, self.settings.rng(4)
        mode = replace(self.mode, problem=problem.in_precision(lightest_type(problem.likelihood.total)))
        held = np.sort(rng.permutation(len(problem.x))[: min(len(problem.x) // 5 or 1, budgets.LOGIT_HELD_OUT_ROWS)])
        seeds = [] if is_point else seeds_for(budgets.SEARCHING_PAIRS.count_for(problem.cost), rng)
        with single_threaded_blas, progress("fitting"):
            gaussian, chance = validated(mode, scale, seeds, held)
        return mode, gaussian, (held, chance[:, self.reduced.class_position])

    def map(self) -> Posterior:
        mode, labelled = self.mode, self.reduced.labelled
        if not mode.is_rough:
            around = mode.coef + mode.exact.noise(budgets.PREDICTIVE_DRAWS, self.settings.rng())
            return Posterior(labelled(mode.coef[None], mode.log_scale), at_mode(mode), labelled(around, mode.log_scale))
        _, point, held = self._validated(self.scale, is_point=True)
        mode = mode.refound(point.coef, point.log_scale)
        return Posterior(labelled(mode.coef[None], mode.log_scale), at_mode(mode), held)

    def laplace(self) -> Posterior:
        most = max(budgets.STORED_COEFFICIENTS // self.reduced.stored, budgets.PREDICTIVE_DRAWS)
        coef, run = laplace(self.mode, min(self.settings.total, most), self.settings)
        return self._reweighted(self.reduced.labelled(coef, self.mode.log_scale), run)

    def variational(self) -> Posterior:
        mode, start, held = self._validated(self.scale, is_point=False)
        size = min(budgets.VARIATIONAL_DRAWS.count_for(mode.problem.cost), self.settings.total)
        # Held-out rows often gain little from the last widening, and a narrower scale leaves less skew.
        starts = [start, start.widened(-1)] if mode.learnt == 1 else [start]
        with single_threaded_blas, progress("fitting"):
            attempts = (variational(mode, each, size, self.settings.rng(2)) for each in starts)
            (coef, log_scale), run = sampling.first_to_pass(attempts)
        return Posterior(self.reduced.labelled(coef, log_scale), run, held)

    def hmc(self) -> Posterior:
        mode = self.mode if routes.is_small(self.mode.problem) else self.mode.roughly()
        draws, run = walk(mode, self.scale, self.reduced, self.settings)
        if not mode.problem.has_words:
            return self._reweighted(draws, run)
        return Posterior(draws, run, self._validated(float(np.median(draws.scale)), is_point=False)[2])

    def nuts(self) -> Posterior:
        return self._reweighted(*by_nuts(self.mode, self.scale, self.reduced, self.settings))
