"""A Gaussian for a softmax regression that is too wide to sample, with its scale chosen on held-out rows.

The Gaussian at the mode puts much of its mass on the wrong side of the rows, where classes are nearly separable. Over
this one the gradient averages zero, and the Hessian its own precision (Opper and Archambeau 2009).
"""

from dataclasses import dataclass, replace

import numpy as np
from scipy.special import softmax

from hbstan import budgets
from hbstan.arrays import Array, side_by_side
from hbstan.mcmc.diagnostics import Diagnostics
from hbstan.mcmc.draws import Run
from hbstan.priors import PositivePrior
from hbstan.regression.likelihoods import Softmax
from hbstan.regression.softmax.laplace import LARGEST_ERROR, NO_GROUP_SCALES, REMEDY, stein_errors
from hbstan.regression.softmax.mode import Mode, descend
from hbstan.regression.softmax.precision import TEAM, Precision
from hbstan.regression.softmax.problem import Problem

_WIDENING = np.log(1.6)  # from each scale that is tried to the next
_MOST_SCALES = 12
_ALLOWANCE = 1.0  # in the held-out log likelihood
_ROUGH_STEPS, _FINAL_STEPS = 4, 15  # of conjugate gradients


@dataclass(frozen=True)
class Gaussian:
    """With no seeds for its noise, it is a point, and settles at the mode."""

    coef: Array
    log_scale: Array
    seeds: list[int]
    noise: Array | None = None

    def problem_for(self, problem: Problem) -> Problem:
        """The problem whose loss is the mean of this one's, at the coefficients plus and minus each noise."""
        if self.noise is None:
            return problem
        logits = problem.logits(self.noise)
        contrasts = logits[:, :-1] - logits[:, -1:]
        return replace(problem, offsets=np.concatenate([contrasts, -contrasts]))

    def settled(self, problem: Problem, rounds: int) -> Gaussian:
        averaged = self.problem_for(problem)
        for _ in range(rounds):
            precision = Precision(averaged, self.coef, self.log_scale)
            if self.seeds:
                steps = _FINAL_STEPS if self.noise is None else _ROUGH_STEPS
                self = replace(self, noise=precision.noise(self.seeds, steps, self.noise))
                averaged = self.problem_for(problem)
            prior = problem.prior_precision(self.log_scale)
            self = replace(self, coef=descend(averaged, self.coef, prior, precision.rough, 8)[0])
        return self

    def predicted(self, problem: Problem, rows: Array) -> Array:
        """(rows, classes). A few draws measure the spread of a row's logits well, but their mean probability badly."""
        logits = problem.logits(self.coef)[..., rows]
        if self.noise is not None:
            sd = np.sqrt(problem.logits(self.noise)[..., rows].var(axis=1, ddof=1).mean(axis=0))
            half = np.random.default_rng(self.seeds[0]).standard_normal((64, logits.shape[1], 1), logits.dtype)
            logits = logits + sd * np.concatenate([half, -half])
        return softmax(logits, axis=1).mean(axis=0, dtype=float).T

    def widened(self, stages: float) -> Gaussian:
        """A start for a wider scale. The noise is mostly the prior's, so it widens too."""
        by = stages * _WIDENING
        noise = None if self.noise is None else self.noise * np.exp(by).astype(self.noise.dtype)
        return replace(self, log_scale=self.log_scale + by, noise=noise)


def validated(mode: Mode, scale: PositivePrior | float, seeds: list[int], held: Array) -> tuple[Gaussian, Array]:
    """Fit without the `held` rows, widening any learnt scale while they gain. Also returns their probabilities."""
    counts = mode.problem.likelihood.counts
    training = replace(
        mode.problem, likelihood=Softmax(counts * np.where(np.isin(np.arange(len(counts)), held), 1e-9, 1)[:, None])
    )

    def judged(gaussian: Gaussian) -> tuple[float, Array]:
        chance = gaussian.predicted(training, held)
        loss = -(counts[held] * np.log(chance.clip(1e-30))).sum()
        return loss - (scale.log_density(gaussian.log_scale).sum() if isinstance(scale, PositivePrior) else 0), chance

    # Not from the mode, which has seen the held rows. Its scale is a lower bound, as the evidence there is biased.
    log_scale = mode.log_scale if isinstance(scale, PositivePrior) else np.full_like(mode.log_scale, np.log(scale))
    best = Gaussian(np.zeros_like(mode.coef), log_scale, []).settled(training, 3)
    best = replace(best, seeds=seeds).settled(training, 2)
    if not isinstance(scale, PositivePrior):
        return best, judged(best)[1]
    # A Gaussian goes on to the widest scale that is about as good, as a scale that is too small makes narrow intervals.
    (loss, chance), narrower, allowance = judged(best), None, _ALLOWANCE if seeds else 0
    for _ in range(_MOST_SCALES):
        wider = best.widened(1).settled(training, 2)
        wider_loss, wider_chance = judged(wider)
        if wider_loss > loss:
            stages = _stages_past(wider_loss if narrower is None else narrower, loss, wider_loss, allowance)
            return best.widened(stages), chance
        best, narrower, loss, chance = wider, loss, wider_loss, wider_chance
    return best, chance


def _stages_past(before: float, lowest: float, after: float, allowance: float) -> float:
    """Where the parabola through three evenly spaced losses has risen by the allowance, in steps from the middle."""
    curve = (before + after) / 2 - lowest
    return min((before - after) / (4 * curve) + (allowance / curve) ** 0.5, 1)


def variational(mode: Mode, start: Gaussian, size: int, rng: np.random.Generator) -> tuple[tuple[Array, Array], Run]:
    """Draws and their log scales, from a start that was fitted to most of the rows."""
    problem = mode.problem
    start = start.settled(problem, 2)
    precision = Precision(start.problem_for(problem), start.coef, start.log_scale)
    noise = precision.noise(seeds_for(max(size, budgets.KEPT_DRAWS.fewest) // 2, rng), _FINAL_STEPS)
    unseen, seen = np.split(noise, [len(noise) // 12 * 2])
    seen = seen[: budgets.AVERAGED_PAIRS.count_for(problem.likelihood.counts.size)]
    prior = problem.prior_precision(start.log_scale)
    centre = descend(replace(start, noise=seen).problem_for(problem), start.coef, prior, precision.rough, 12)[0]
    error = _typical_error(problem, precision, centre, unseen, noise.std(axis=0))
    notes = [
        f"The Gaussian approximation is off by about {error:.2g} sd in a typical coefficient; some are off by more."
    ]
    notes += ["The scale was chosen on held-out rows."] * bool(mode.log_scale_sd.any())
    problems = [f"The posterior is too skewed for a Gaussian. {REMEDY}"] * (not error < LARGEST_ERROR)
    problems += [NO_GROUP_SCALES] * bool(mode.log_scale_sd[1:].any())
    draws = centre.astype(noise.dtype) + np.concatenate([noise, -noise])
    return (draws[rng.permutation(len(draws))], start.log_scale), Run(
        Diagnostics("variational", problems=problems, notes=notes)
    )


def seeds_for(draws: int, rng: np.random.Generator) -> list[int]:
    return rng.integers(2**62, size=max(draws // TEAM, 2)).tolist()


def _typical_error(problem: Problem, precision: Precision, centre: Array, noise: Array, sd: Array) -> float:
    """The root mean square error in the coefficients' limits, weighing common terms more.

    So few draws measure each error with much noise, which cancels in the product of two measurements.
    """

    def measured(half: Array) -> Array:
        pairs = np.concatenate([half, -half])
        gradients = problem.losses(centre.astype(sd.dtype) + pairs, precision.prior[:, 0])[1]
        return stein_errors(precision.solve(gradients, _FINAL_STEPS, pairs), pairs, sd)

    first, second = side_by_side(measured, np.split(noise, 2))
    return float(abs(np.average((first * second).sum(axis=0).mean(axis=1), weights=np.sqrt(problem.rows_used))) ** 0.5)
