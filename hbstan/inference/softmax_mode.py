"""The mode of a softmax regression, its curvature there, and approximate prior scales."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import linalg, sparse
from scipy.optimize import LbfgsInvHessProduct
from scipy.sparse.linalg import splu
from scipy.special import softmax

from hbstan.arrays import Array
from hbstan.priors import PositivePrior

INTERCEPT_SCALE = 100.0
_SETTLED = 0.01  # the typical whitened gradient, from which Newton steps finish
_LOG_SCALES = np.linspace(-8, 6, 2801)


@dataclass(frozen=True)
class Problem:
    """Coefficients are (dense columns + levels, classes - 1), in an orthonormal basis of zero-sum vectors."""

    x: Array  # the first column is ones
    counts: Array
    level: Array  # (blocks, rows): positions among all blocks' levels
    value: Array
    block_sizes: list[int]

    @cached_property
    def basis(self) -> Array:
        return linalg.helmert(self.counts.shape[1]).T

    @cached_property
    def total(self) -> Array:
        return self.counts.sum(axis=1)

    @cached_property
    def by_class(self) -> Array:
        return np.ascontiguousarray(self.counts.T)

    @cached_property
    def indexed(self) -> sparse.csr_array:
        rows = np.tile(np.arange(len(self.x)), len(self.level))
        return sparse.csr_array((self.value.ravel(), (rows, self.level.ravel())), (len(self.x), sum(self.block_sizes)))

    @property
    def dense(self) -> int:
        return self.x.shape[1]

    @cached_property
    def scale_of(self) -> Array:
        """For each row of coefficients, the position of its scale."""
        return np.repeat(np.arange(1 + len(self.block_sizes)), [self.dense, *self.block_sizes])

    def prior_precision(self, log_scale: Array) -> Array:
        precision = np.exp(-2 * log_scale)[self.scale_of]
        precision[0] = INTERCEPT_SCALE**-2
        return precision

    def logits(self, coef: Array) -> Array:
        """(classes, rows), which makes sums over the few classes fast."""
        by_class = coef @ self.basis.T
        logits = (by_class[: self.dense].T.astype(self.x.dtype) @ self.x.T).astype(float, copy=False)
        return logits + (self.indexed @ by_class[self.dense :]).T if self.block_sizes else logits

    def loss(self, coef: Array, precision: Array) -> tuple[float, Array]:
        """The negative log posterior and its gradient."""
        logits = self.logits(coef)
        logits -= logits.max(axis=0)
        fit = np.vdot(logits, self.by_class)
        residual = np.exp(logits, out=logits)
        normaliser = residual.sum(axis=0)
        residual *= self.total / normaliser
        residual -= self.by_class
        gradient = (residual.astype(self.x.dtype, copy=False) @ self.x).T
        if self.block_sizes:
            gradient = np.vstack([gradient, self.indexed.T @ residual.T])
        value = self.total @ np.log(normaliser) - fit + precision @ (coef**2).sum(axis=1) / 2
        return float(value), gradient @ self.basis + precision[:, None] * coef

    def gram(self, weight: Array, lost: float) -> Array:
        """`x' diag(weight) x`, without the rows that together hold a `lost` share of the weight."""
        rows: Array | slice = slice(None)
        if self.x.dtype == np.float32:
            ordered = np.sort(weight)
            rows = np.flatnonzero(weight >= ordered[np.searchsorted(np.cumsum(ordered), lost * ordered.sum())])
        scaled = self.x[rows] * np.sqrt(weight[rows]).astype(self.x.dtype)[:, None]
        return scaled.T @ scaled


class _Kronecker:
    """Curvature approximated as (features) x (classes): cheap, and enough to precondition and to find scales."""

    def __init__(self, problem: Problem, coef: Array) -> None:
        chance = softmax(problem.logits(coef), axis=0)
        weight = problem.total * (1 - (chance**2).sum(axis=0)) + 1e-12
        by_class = np.diag(chance @ problem.total) - (chance * problem.total) @ chance.T
        class_values, self.class_axes = np.linalg.eigh(problem.basis.T @ by_class @ problem.basis / weight.sum())
        gram = problem.gram(weight, 0.02).astype(float)
        self.lean = gram[0, 1:] / gram[0, 0]  # the intercept follows the slopes
        values, self.axes = np.linalg.eigh(gram[1:, 1:] - np.outer(self.lean, gram[0, 1:]))
        self.information = np.outer(
            np.concatenate([gram[0, :1], values, weight @ problem.indexed**2]), class_values
        ).clip(0)
        self.slopes = slice(1, problem.dense)

    def onto_axes(self, values: Array, is_gradient: bool = False) -> Array:
        turned = values @ self.class_axes
        turned[self.slopes] = self.axes.T @ (turned[self.slopes] - is_gradient * np.outer(self.lean, turned[0]))
        return turned

    def from_axes(self, values: Array) -> Array:
        turned = values @ self.class_axes.T
        turned[self.slopes] = self.axes @ turned[self.slopes]
        turned[0] -= self.lean @ turned[self.slopes]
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
            moves, changes = np.vstack([moves[-9:], move]), np.vstack([changes[-9:], next_gradient - gradient])
        z, value, gradient = z + move, next_value, next_gradient
    return z, False


def _find_mode(problem: Problem, scale: PositivePrior | float) -> tuple[Array, Array, Array]:
    """The coefficients' mode, with the mean and sd of each log scale under the Laplace approximation."""
    scales = 1 + len(problem.block_sizes)
    log_scale = np.full(scales, -0.5 * np.log(problem.dense) if isinstance(scale, PositivePrior) else np.log(scale))
    coef, sd = np.zeros((len(problem.scale_of), problem.basis.shape[1])), np.zeros(scales)
    coef[0] = np.log(problem.counts.sum(axis=0)) @ problem.basis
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
    mean, sd = _LOG_SCALES[(evidence + prior.log_density(_LOG_SCALES)).argmax(axis=1)], (1 + 2 * certainty) ** -0.5
    return mean, sd


class Curvature:
    """The exact Hessian, as the dense coefficients' marginal precision and the levels' conditional one.

    Vectors run through the first basis vector's coefficients, then the second's, and so on.
    """

    def __init__(self, problem: Problem, coef: Array, precision: Array) -> None:
        chance = softmax(problem.logits(coef), axis=0)
        self.dense, self.contrasts = problem.dense, coef.shape[1]
        self.marginal = _dense_hessian(problem, chance)
        self.marginal[np.diag_indices_from(self.marginal)] += np.tile(precision[: self.dense], self.contrasts)
        self.slope = np.zeros((0, len(self.marginal)))  # of the levels' conditional mean
        self.level_blocks = np.zeros((0, self.contrasts, self.contrasts))
        if problem.block_sizes:
            self._eliminate_levels(problem, chance, precision[self.dense :])
        self.root = linalg.cholesky(self.marginal.T, lower=True, check_finite=False)  # .T spares a reordering

    def _eliminate_levels(self, problem: Problem, chance: Array, precision: Array) -> None:
        basis, indexed, size = problem.basis, problem.indexed, range(self.contrasts)
        mean = basis.T @ chance
        weights = [
            [problem.total * ((basis[:, i] * basis[:, j]) @ chance - mean[i] * mean[j]) for j in size] for i in size
        ]
        weighted = [[indexed.T * weight for weight in row] for row in weights]
        parts = [[each @ indexed for each in row] for row in weighted]
        self.level_blocks = np.array([[part.diagonal() for part in row] for row in parts]).transpose(2, 0, 1)
        conditional = sparse.block_array(parts) + sparse.diags_array(np.tile(precision, self.contrasts))
        self.factors = splu(conditional.tocsc(), "MMD_AT_PLUS_A", diag_pivot_thresh=0, options={"SymmetricMode": True})
        cross = np.block([[each @ problem.x for each in row] for row in weighted])
        self.slope = -self.factors.solve(cross)
        self.marginal += cross.T @ self.slope

    def split(self, values: Array) -> tuple[Array, Array]:
        return values[: self.dense].T.ravel(), values[self.dense :].T.ravel()

    def joined(self, dense: Array, levels: Array) -> Array:
        """The inverse of `split`, over any leading axes."""
        parts = [
            each.reshape(*each.shape[:-1], self.contrasts, each.shape[-1] // self.contrasts) for each in (dense, levels)
        ]
        return np.concatenate(parts, axis=-1).swapaxes(-1, -2)

    def solve(self, gradient: Array) -> Array:
        dense, levels = self.split(gradient)
        dense = linalg.cho_solve((self.root, True), dense + levels @ self.slope, check_finite=False)
        return self.joined(dense, self.factors.solve(levels) + self.slope @ dense if len(levels) else levels)

    def noise(self, size: int, rng: np.random.Generator) -> tuple[Array, Array]:
        """Draws with this precision and mean zero, and their log densities up to a constant."""
        standard = rng.standard_normal((len(self.root) + len(self.slope), size))
        dense = linalg.solve_triangular(
            self.root, standard[: len(self.root)], trans="T", lower=True, check_finite=False
        )
        levels = self.slope @ dense
        if len(levels):
            root = self.factors.L * np.sqrt(self.factors.U.diagonal())
            levels += self.factors.solve((root @ standard[len(self.root) :])[self.factors.perm_r])
        return self.joined(dense.T, levels.T), -0.5 * (standard**2).sum(axis=0)


def _dense_hessian(problem: Problem, chance: Array) -> Array:
    """A sum over pairs of classes, to each of which only the rows that confuse them matter."""
    classes, columns = len(chance), problem.dense
    pairs, diagonal = np.triu_indices(classes, 1), np.diag_indices(classes)
    grams = np.empty((len(pairs[0]), columns, columns), problem.x.dtype)
    for gram, first, second in zip(grams, *pairs):
        gram[:] = problem.gram(problem.total * chance[first] * chance[second], 0.005)
    hessian = np.empty((classes - 1, columns, classes - 1, columns))
    for column in range(columns):
        by_class = np.zeros((classes, classes, columns))
        by_class[pairs] = by_class[pairs[::-1]] = -grams[:, column]
        by_class[diagonal] = -by_class.sum(axis=1)
        hessian[:, column] = problem.basis.T @ np.tensordot(problem.basis.T, by_class, 1)
    return hessian.reshape((classes - 1) * columns, -1)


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
class Peak:
    problem: Problem
    coef: Array
    log_scale: Array
    log_scale_sd: Array  # zero where the scale is fixed
    curvature: Curvature
    distance: float

    @staticmethod
    def of(problem: Problem, scale: PositivePrior | float) -> "Peak":
        coef, log_scale, sd = _find_mode(problem, scale)
        curvature = Curvature(problem, coef, problem.prior_precision(log_scale))
        coef, distance = _polish(problem, coef, problem.prior_precision(log_scale), curvature)
        return Peak(problem, coef, log_scale, sd, curvature, distance)

    def loss(self, coef: Array) -> tuple[float, Array]:
        return self.problem.loss(coef, self.problem.prior_precision(self.log_scale))
