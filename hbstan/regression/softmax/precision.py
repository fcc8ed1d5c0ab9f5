"""The precision of a softmax regression's Gaussian, known only by its products, so that nothing is square in the terms.

Draws solve a linear system by conjugate gradients, as in Knollmüller and Enßlin (2019).
"""

import numpy as np
from scipy.sparse.linalg import LinearOperator, cg

from hbstan.arrays import Array, in_precision, side_by_side
from hbstan.regression.softmax.kronecker import Kronecker
from hbstan.regression.softmax.problem import Problem

TEAM = 4  # draws that are solved for together


class Precision:
    """The prior's, plus each row's mean curvature, taken to have the shape of that at its mean probabilities."""

    def __init__(self, problem: Problem, coef: Array, log_scale: Array) -> None:
        kind, chances = problem.x.dtype.type, problem.chances(coef)
        self.problem, self.prior = problem, problem.prior_precision(log_scale).astype(kind)[:, None]
        self.chance = chances.mean(axis=0)
        doubt, doubt_at_mean = (1 - (each**2).sum(axis=-2) for each in (chances, self.chance))
        self.weight = (problem.likelihood.total * (doubt.mean(axis=0) / doubt_at_mean.clip(1e-6)).clip(0, 1)).astype(
            kind
        )
        self.rough = in_precision(Kronecker(problem, chances), kind)

    def times(self, vectors: Array) -> Array:
        def curved(contrasts: Array, rows: slice) -> tuple[Array, Array]:
            chance = self.chance[:-1, rows]
            contrasts -= np.einsum("dcn,cn->dn", contrasts, chance)[:, None]
            contrasts *= chance * self.weight[rows]
            return np.zeros(len(vectors)), contrasts

        return self.prior * vectors + self.problem.swept(vectors, curved)[1]

    def solve(self, vectors: Array, steps: int, start: Array | None = None) -> Array:
        variance, rough = 1 / (self.rough.information + self.prior), self.rough
        shape, size = vectors.shape, (vectors.size, vectors.size)

        def product(flat: Array) -> Array:
            return self.times(flat.reshape(shape)).ravel()

        def roughly_solved(flat: Array) -> Array:
            return rough.from_axes(variance * rough.gradient_on_axes(flat.reshape(shape))).ravel()

        whole, inverse = (LinearOperator(size, each, dtype=vectors.dtype) for each in (product, roughly_solved))
        first = None if start is None else start.ravel()
        return cg(whole, vectors.ravel(), first, rtol=1e-4, maxiter=steps, M=inverse)[0].reshape(shape)

    def noise(self, seeds: list[int], steps: int, start: Array | None = None) -> Array:
        """Draws with mean zero, a team for each seed: solutions for vectors whose covariance is this precision."""

        def team(number: int) -> Array:
            rng, kind = np.random.default_rng(seeds[number]), self.prior.dtype
            standard = rng.standard_normal((TEAM, *self.chance.shape), kind) * np.sqrt(self.chance * self.weight)
            by_row = (standard - self.chance * standard.sum(axis=1, keepdims=True))[:, :-1]
            vectors = rng.standard_normal((TEAM, *self.problem.shape), kind) * np.sqrt(self.prior)
            vectors += self.problem.swept(vectors, lambda _, rows: (np.zeros(TEAM), by_row[..., rows]))[1]
            return self.solve(vectors, steps, None if start is None else start[number * TEAM :][:TEAM])

        return np.concatenate(side_by_side(team, range(len(seeds))))
