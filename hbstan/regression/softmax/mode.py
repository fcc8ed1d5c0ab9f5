"""The mode of a softmax regression, and approximate prior scales."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy.optimize import LbfgsInvHessProduct
from scipy.special import softmax

from hbstan.arrays import Array
from hbstan.priors import PositivePrior
from hbstan.regression.softmax.curvature import Curvature
from hbstan.regression.softmax.problem import Problem

_SETTLED = 0.01  # the typical whitened gradient, from which Newton steps finish
_LOG_SCALES = np.linspace(-8, 6, 2801)


class _Kronecker:
    """Curvature approximated as (features) x (classes): cheap, and enough to precondition and to find scales."""

    def __init__(self, problem: Problem, coef: Array) -> None:
        chance = softmax(problem.logits(coef), axis=0)
        weight = problem.likelihood.total * (1 - (chance**2).sum(axis=0)) + 1e-12
        by_class = np.diag(chance @ problem.likelihood.total) - (chance * problem.likelihood.total) @ chance.T
        class_values, self.class_axes = np.linalg.eigh(
            problem.likelihood.basis.T @ by_class @ problem.likelihood.basis / weight.sum()
        )
        gram = problem.gram(weight, 0.02).astype(float)
        self.intercept_shift = gram[0, 1:] / gram[0, 0]  # the intercept follows the slopes
        values, self.axes = np.linalg.eigh(gram[1:, 1:] - np.outer(self.intercept_shift, gram[0, 1:]))
        self.information = np.outer(
            np.concatenate([gram[0, :1], values, weight @ problem.indexed**2]), class_values
        ).clip(0)
        self.slopes = slice(1, problem.dense)

    def onto_axes(self, values: Array, is_gradient: bool = False) -> Array:
        turned = values @ self.class_axes
        turned[self.slopes] = self.axes.T @ (
            turned[self.slopes] - is_gradient * np.outer(self.intercept_shift, turned[0])
        )
        return turned

    def from_axes(self, values: Array) -> Array:
        turned = values @ self.class_axes.T
        turned[self.slopes] = self.axes @ turned[self.slopes]
        turned[0] -= self.intercept_shift @ turned[self.slopes]
        return turned


def _descend(problem: Problem, coef: Array, precision: Array, curvature: _Kronecker, steps: int) -> tuple[Array, bool]:
    width = (curvature.information + precision[:, None]) ** -0.5

    def loss(z: Array) -> tuple[float, Array]:
        value, gradient = problem.loss(coef + curvature.from_axes(width * z.reshape(coef.shape)), precision)
        return value, (width * curvature.onto_axes(gradient, is_gradient=True)).ravel()

    z, settled = _minimise(loss, coef.size, steps)
    return coef + curvature.from_axes(width * z.reshape(coef.shape)), settled


def _minimise(loss: Callable[[Array], tuple[float, Array]], size: int, steps: int) -> tuple[Array, bool]:
    """L-BFGS on a convex, whitened loss. SciPy's own loop wakes a second BLAS, whose threads fight NumPy's."""
    z, moves, changes = np.zeros(size), np.zeros((0, size)), np.zeros((0, size))
    value, gradient = loss(z)
    for _ in range(steps):
        if gradient @ gradient < _SETTLED**2 * size:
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
    coef, sd = np.zeros((len(problem.scale_of), problem.likelihood.basis.shape[1])), np.zeros(scales)
    coef[0] = np.log(problem.likelihood.counts.sum(axis=0)) @ problem.likelihood.basis
    curvature = _Kronecker(problem, coef)
    for round_ in range(40):
        coef, settled = _descend(problem, coef, problem.prior_precision(log_scale), curvature, 8 + 6 * round_)
        curvature, step = _Kronecker(problem, coef), np.zeros(scales)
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
    problem: Problem, curvature: _Kronecker, coef: Array, log_scale: Array, prior: PositivePrior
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


@dataclass(frozen=True)
class Mode:
    problem: Problem
    coef: Array
    log_scale: Array
    log_scale_sd: Array  # zero where the scale is fixed
    curvature: Curvature
    distance: float

    @staticmethod
    def of(problem: Problem, scale: PositivePrior | float) -> "Mode":
        coef, log_scale, sd = _find_mode(problem, scale)
        curvature = Curvature(problem, coef, problem.prior_precision(log_scale))
        coef, distance = _polish(problem, coef, problem.prior_precision(log_scale), curvature)
        return Mode(problem, coef, log_scale, sd, curvature, distance)

    def loss(self, coef: Array) -> tuple[float, Array]:
        return self.problem.loss(coef, self.problem.prior_precision(self.log_scale))
