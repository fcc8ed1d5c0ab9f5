"""The mode of a softmax regression, and approximate prior scales."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from scipy.optimize import LbfgsInvHessProduct

from hbstan import budgets
from hbstan.arrays import Array, evenly
from hbstan.priors import PositivePrior
from hbstan.regression.softmax.curvature import Curvature
from hbstan.regression.softmax.kronecker import Kronecker
from hbstan.regression.softmax.problem import Problem

_SETTLED = 0.01  # the typical whitened gradient, from which Newton steps finish
_LOG_SCALES = np.linspace(-8, 6, 2801)


def descend(
    problem: Problem, coef: Array, precision: Array, curvature: Kronecker, steps: int, tolerance: float = 0.15
) -> tuple[Array, bool]:
    """At most so many steps, until the whitened gradient is this short; and whether it is."""
    width = (curvature.information + precision[:, None]) ** -0.5

    def loss(z: Array) -> tuple[float, Array]:
        value, gradient = problem.loss(coef + curvature.from_axes(width * z.reshape(coef.shape)), precision)
        return value, (width * curvature.gradient_on_axes(gradient)).ravel()

    z, settled = _minimise(loss, coef.size, steps, tolerance)
    return coef + curvature.from_axes(width * z.reshape(coef.shape)), settled


def _minimise(
    loss: Callable[[Array], tuple[float, Array]], size: int, steps: int, tolerance: float
) -> tuple[Array, bool]:
    """L-BFGS on a convex, whitened loss. SciPy's own loop wakes a second BLAS, whose threads fight NumPy's."""
    z, moves, changes = np.zeros(size), np.zeros((0, size)), np.zeros((0, size))
    value, gradient = loss(z)
    for _ in range(steps):
        if gradient @ gradient < tolerance**2:
            return z, True
        move = -LbfgsInvHessProduct(moves, changes).matvec(gradient)
        for _ in range(30):
            next_value, next_gradient = loss(z + move)
            slope = float(move @ gradient)
            if next_value <= value + 1e-4 * slope:
                break
            move *= np.clip(slope / (2 * (value + slope - next_value)), 0.1, 0.5)  # the parabola's lowest point
        else:  # rounding hides any further gain
            return z, True
        if move @ (next_gradient - gradient) > 0:
            moves = np.vstack([moves[-9:], move])
            changes = np.vstack([changes[-9:], next_gradient - gradient])
        z, value, gradient = z + move, next_value, next_gradient
    return z, False


def _find_mode(problem: Problem, scale: PositivePrior | float) -> tuple[Array, Array, Array]:
    """The coefficients' mode, with the mean and sd of each log scale under the Laplace approximation."""
    scales = 1 + len(problem.block_sizes)
    log_scale = np.full(scales, -0.5 * np.log(problem.dense) if isinstance(scale, PositivePrior) else np.log(scale))
    coef, sd = np.zeros(problem.shape), np.zeros(scales)
    coef[0] = np.log(problem.likelihood.counts.sum(axis=0)) @ problem.likelihood.basis
    curvature = Kronecker(problem, problem.chances(coef))
    for round_ in range(40):
        coef, settled = descend(
            problem, coef, problem.prior_precision(log_scale), curvature, 8 + 6 * round_, _SETTLED * coef.size**0.5
        )
        curvature, step = Kronecker(problem, problem.chances(coef)), np.zeros(scales)
        if isinstance(scale, PositivePrior):
            target, sd = _scale_posteriors(problem, curvature, coef, log_scale, scale)
            step = (target - log_scale).clip(-1.5, 1.5)
        if (np.abs(step) <= np.maximum(0.2 * sd, 0.03)).all():
            if settled:
                break
        else:
            log_scale = log_scale + step
    return coef, log_scale, sd


def _scale_posteriors(
    problem: Problem, curvature: Kronecker, coef: Array, log_scale: Array, prior: PositivePrior
) -> tuple[Array, Array]:
    """MacKay's update: each scale as if its well-determined coefficients, counted fractionally, were known."""
    determined = 1 - 1 / (1 + curvature.information / problem.prior_precision(log_scale)[:, None])
    squares, count, certainty = (
        np.bincount(problem.scale_of[1:], values[1:].sum(axis=1), len(log_scale))
        for values in (coef**2, determined, determined**2)
    )
    evidence = -np.outer(count, _LOG_SCALES) - np.outer(squares, np.exp(-2 * _LOG_SCALES)) / 2
    mean = _LOG_SCALES[(evidence + prior.log_density(_LOG_SCALES)).argmax(axis=1)]
    sd = (1 + 2 * certainty) ** -0.5
    return mean, sd


def _polish(problem: Problem, coef: Array, precision: Array, curvature: Curvature) -> tuple[Array, float]:
    """Newton steps with a fixed Hessian. Also returns the squared distance left to the mode, in posterior sds."""
    value, gradient = problem.loss(coef, precision)
    for _ in range(20 if problem.x.dtype == float else 3):
        step = curvature.solve(gradient)
        distance = float((step * gradient).sum())
        next_value, next_gradient = problem.loss(coef - step, precision)
        if distance < 1e-12 or next_value > value:
            break
        coef, value, gradient = coef - step, next_value, next_gradient
    return coef, distance


def _rough_distance(problem: Problem, coef: Array, precision: Array, rough: Kronecker) -> float:
    gradient = rough.gradient_on_axes(problem.loss(coef, precision)[1])
    return float((gradient**2 / (rough.information + precision[:, None])).sum())


@dataclass(frozen=True)
class Mode:
    problem: Problem
    coef: Array
    log_scale: Array
    log_scale_sd: Array  # zero where the scale is fixed
    curvature: Curvature | Kronecker  # the rough one where the exact one costs too much
    distance: float  # squared, in posterior sds, that is left to the mode

    @staticmethod
    def of(problem: Problem, scale: PositivePrior | float, is_exact: bool = True) -> Mode:
        coef, log_scale, sd = _find_mode(problem, scale)
        precision = problem.prior_precision(log_scale)
        if not is_exact:
            rough = Kronecker(problem, problem.chances(coef))
            return Mode(problem, coef, log_scale, sd, rough, _rough_distance(problem, coef, precision, rough))
        curvature = Curvature(problem, coef, precision)
        coef, distance = _polish(problem, coef, precision, curvature)
        return Mode(problem, coef, log_scale, sd, curvature, distance)

    @property
    def learnt(self) -> int:
        """How many scales are: all, or none."""
        return int(np.count_nonzero(self.log_scale_sd))

    @property
    def is_rough(self) -> bool:
        return isinstance(self.curvature, Kronecker)

    @property
    def exact(self) -> Curvature:
        assert isinstance(self.curvature, Curvature)
        return self.curvature

    def refound(self, coef: Array, log_scale: Array) -> Mode:
        """The mode under other scales, from a start that is near it, without the exact curvature."""
        problem, precision = self.problem, self.problem.prior_precision(log_scale)
        for steps in (10, 40):
            rough = Kronecker(problem, problem.chances(coef))
            coef = descend(problem, coef, precision, rough, steps, tolerance=0.001)[0]
        return Mode(
            problem, coef, log_scale, self.log_scale_sd, rough, _rough_distance(problem, coef, precision, rough)
        )

    def roughly(self) -> Mode:
        return (
            self if self.is_rough else replace(self, curvature=Kronecker(self.problem, self.problem.chances(self.coef)))
        )

    def around(self, coef: Array, log_scale: Array) -> Mode:
        """The Gaussian with the mean and the mean curvature of these draws, which suits a skewed posterior better."""
        centre = np.log(np.exp(log_scale).mean(axis=0, dtype=float))
        some = coef[evenly(len(coef), budgets.CURVATURE_DRAWS.count_for(self.problem.likelihood.counts.size))]
        curvature = (
            Kronecker(self.problem, self.problem.chances(some))
            if self.is_rough
            else Curvature(self.problem, some, self.problem.prior_precision(centre))
        )
        return replace(self, coef=coef.mean(axis=0, dtype=float), log_scale=centre, curvature=curvature)

    def losses(self, coef: Array) -> tuple[Array, Array]:
        return self.problem.losses(coef, self.problem.prior_precision(self.log_scale))
