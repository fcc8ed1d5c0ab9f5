"""The exact curvature of a softmax regression's log posterior, and draws from its Gaussian."""

import numpy as np
from scipy import linalg, sparse

from hbstan.arrays import Array
from hbstan.regression.factors import factorised
from hbstan.regression.softmax.problem import Problem


class Curvature:
    """The exact Hessian, as the dense coefficients' marginal precision and the levels' conditional one.

    Given several draws of the coefficients, it is their mean Hessian.
    Vectors run through the first basis vector's coefficients, then the second's, and so on.
    """

    def __init__(self, problem: Problem, coef: Array, precision: Array) -> None:
        chances = problem.chances(coef)
        self.dense, self.contrasts = problem.dense, coef.shape[-1]
        self.marginal = _dense_hessian(problem, chances)
        self.marginal[np.diag_indices_from(self.marginal)] += np.tile(precision[: self.dense], self.contrasts)
        self.slope = np.zeros((0, len(self.marginal)))  # of the levels' conditional mean
        self.level_blocks = np.zeros((0, self.contrasts, self.contrasts))
        if problem.indexed.shape[1]:
            self._eliminate_levels(problem, problem.likelihood.weights(chances), precision[self.dense :])
        self.root = linalg.cholesky(self.marginal.T, lower=True, check_finite=False)  # .T spares a reordering

    def _eliminate_levels(self, problem: Problem, weights: Array, precision: Array) -> None:
        indexed = problem.indexed
        weighted = [[indexed.T * weight for weight in row] for row in weights]
        parts = [[each @ indexed for each in row] for row in weighted]
        self.level_blocks = np.array([[part.diagonal() for part in row] for row in parts]).transpose(2, 0, 1)
        conditional = sparse.block_array(parts) + sparse.diags_array(np.tile(precision, self.contrasts))
        self.factors = factorised(conditional.tocsc())
        cross = np.block([[each @ problem.x for each in row] for row in weighted])
        self.slope = -self.factors.solve(cross)
        self.marginal += cross.T @ self.slope

    def split(self, values: Array) -> tuple[Array, Array]:
        """The dense coefficients and the levels' as vectors, over any leading axes."""
        parts = values[..., : self.dense, :], values[..., self.dense :, :]
        dense, levels = (each.swapaxes(-1, -2).reshape(*values.shape[:-2], -1) for each in parts)
        return dense, levels

    def joined(self, dense: Array, levels: Array) -> Array:
        """The inverse of `split`."""
        parts = [
            each.reshape(*each.shape[:-1], self.contrasts, each.shape[-1] // self.contrasts) for each in (dense, levels)
        ]
        return np.concatenate(parts, axis=-1).swapaxes(-1, -2)

    def solve(self, gradient: Array) -> Array:
        dense, levels = self.split(gradient)
        dense = linalg.cho_solve((self.root, True), dense + levels @ self.slope, check_finite=False)
        return self.joined(dense, self.factors.solve(levels) + self.slope @ dense if len(levels) else levels)

    def noise(self, size: int, rng: np.random.Generator) -> Array:
        """Draws with this precision and mean zero."""
        standard = rng.standard_normal((len(self.root) + len(self.slope), size))
        dense = linalg.solve_triangular(
            self.root, standard[: len(self.root)], trans="T", lower=True, check_finite=False
        )
        levels = self.slope @ dense
        if len(levels):
            root = self.factors.L * np.sqrt(self.factors.U.diagonal())
            levels += self.factors.solve((root @ standard[len(self.root) :])[self.factors.perm_r])
        return self.joined(dense.T, levels.T)


def _dense_hessian(problem: Problem, chances: Array) -> Array:
    """A sum over pairs of classes, to each of which only the rows that confuse them matter."""
    classes, columns = chances.shape[1], problem.dense
    pairs, diagonal = np.triu_indices(classes, 1), np.diag_indices(classes)
    grams = np.empty((len(pairs[0]), columns, columns), problem.x.dtype)
    for gram, first, second in zip(grams, *pairs):
        confusion = (chances[:, first] * chances[:, second]).mean(axis=0)
        gram[:] = problem.gram(problem.likelihood.total * confusion, 0.005)
    hessian = np.empty((classes - 1, columns, classes - 1, columns))
    for column in range(columns):
        by_class = np.zeros((classes, classes, columns))
        by_class[pairs] = by_class[pairs[::-1]] = -grams[:, column]
        by_class[diagonal] = -by_class.sum(axis=1)
        hessian[:, column] = problem.likelihood.basis.T @ np.tensordot(problem.likelihood.basis.T, by_class, 1)
    return hessian.reshape((classes - 1) * columns, -1)
