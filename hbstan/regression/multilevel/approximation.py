"""A Gaussian approximation to the coefficients and effects, and a first guess at where the posterior lies."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import linalg
from scipy.sparse.linalg import LinearOperator, cg

from hbstan import priors
from hbstan.arrays import Array
from hbstan.errors import DataError
from hbstan.regression.conflicts import EXACT_FIT, MOSTLY_EXACT_FIT
from hbstan.regression.factors import factorised
from hbstan.regression.likelihoods import Gaussian, Likelihood, StudentT
from hbstan.regression.multilevel.problem import Problem

_LEAST_SIGMA = 1e-6
_MOST_STEPS = 25


@dataclass(frozen=True)
class State:
    coef: Array
    effects: Array
    root: Array  # the Cholesky factors of all blocks' covariances, along the diagonal
    noise: Array


class Approximation:
    """With the rows' weights and the scales held at typical values."""

    def __init__(self, problem: Problem, weights: Array, root: Array, coef: Array) -> None:
        self.problem, self.weights, self.prior = problem, weights, problem.effect_precision(root)
        self.chains = [problem.effects_of(columns) for columns in problem.chain_columns]
        parts = (problem.z[:, span] for span in self.chains)
        self.chain_precision = [
            (z.T @ (z * weights[:, None]) + self.prior[span, span]).tocsc() for z, span in zip(parts, self.chains)
        ]
        self._factors = [factorised(precision) for precision in self.chain_precision]
        gaps = (problem.gap_base + problem.gap @ coef).clip(1e-9, 50)
        self.gap_information = problem.gap.T * (problem.gap_count / (2 * np.sinh(gaps / 2)) ** 2) @ problem.gap

    def _by_chain(self, values: Array) -> Array:
        return np.concatenate(
            [values[:0], *(factor.solve(values[span]) for factor, span in zip(self._factors, self.chains))]
        )

    def solve_effects(self, values: Array) -> Array:
        """Divide columns by the effects' precision. One chain has no fill-in; crossed ones would have much."""
        if len(self.chains) < 2:
            return self._by_chain(values)
        z, weights = self.problem.z, self.weights[:, None]
        return _solved(lambda each: z.T @ (weights * (z @ each)) + self.prior @ each, self._by_chain, values, 1e-6)

    @cached_property
    def following(self) -> Array:
        """How the effects' conditional means move with the coefficients."""
        return -self.solve_effects(self.problem.z.T @ (self.weights[:, None] * self.problem.x))

    @cached_property
    def moved_x(self) -> Array:
        return self.problem.x + self.problem.z @ self.following

    @cached_property
    def x_information(self) -> Array:
        return self.moved_x.T @ (self.weights[:, None] * self.moved_x) + self.gap_information

    @property
    def coef_information(self) -> Array:
        """All that the data say of the coefficients, with the effects integrated out."""
        return self.x_information + self.following.T @ (self.prior @ self.following)

    def newton_step(self, gradient: Array, barrier: Array) -> Array:
        """For the coefficients and then the effects, in one vector. `barrier` adds to the former's precision."""
        x, z, size = self.problem.x, self.problem.z, self.problem.x.shape[1]
        own = np.eye(size) + self.gap_information + barrier
        factor = linalg.cho_factor(x.T @ (self.weights[:, None] * x) + own)

        def times(step: Array) -> Array:
            pull = self.weights * (x @ step[:size] + z @ step[size:])
            return np.append(pull @ x + own @ step[:size], pull @ z + self.prior @ step[size:])

        return _solved(
            times,
            lambda each: np.append(linalg.cho_solve(factor, each[:size]), self._by_chain(each[size:])),
            gradient,
            1e-3,
        )


def _solved(
    times: Callable[[Array], Array], roughly: Callable[[Array], Array], values: Array, tolerance: float
) -> Array:
    def operator(function: Callable[[Array], Array]) -> LinearOperator:
        return LinearOperator(
            (values.size, values.size), lambda flat: function(flat.reshape(values.shape)).ravel(), dtype=float
        )

    return cg(operator(times), values.ravel(), rtol=tolerance, maxiter=200, M=operator(roughly))[0].reshape(
        values.shape
    )


def check_noise(likelihood: Likelihood, sigma: float) -> None:
    """A Student likelihood has no peak if half the rows can be matched exactly, so its chains sink towards zero.

    Once they have overflowed, Stan gives NaN.
    """
    if not sigma >= _LEAST_SIGMA:
        raise DataError(MOSTLY_EXACT_FIT if isinstance(likelihood, StudentT) else EXACT_FIT)


def first_guess(problem: Problem) -> tuple[State, Approximation]:
    """Penalised quasi-likelihood. It is biased for small groups, which the sampler's warm-up mends."""
    fixed = [
        np.nan if isinstance(block.prior, priors.Prior) else block.prior / problem.unit for block, _ in problem.columns
    ]
    state = State(
        problem.first_coef,
        np.zeros(problem.starts[-1]),
        np.diag(np.nan_to_num(fixed, nan=0.7)),
        problem.likelihood.noise,
    )
    for _ in range(_MOST_STEPS):
        likelihood = replace(problem.likelihood, noise=state.noise)
        weights = likelihood.weights(problem.predictor(state.coef, state.effects))
        approximation = Approximation(problem, weights, state.root, state.coef)
        before, (state, gain) = state, _descend(problem, likelihood, approximation, state)
        state = _rescaled(problem, approximation, state, np.isnan(fixed))
        change = np.append(np.log(state.root.diagonal() / before.root.diagonal()), state.noise - before.noise)
        if gain < 1 + 0.02 * len(state.effects) and np.abs(change).max() < 0.15:
            break
    return state, approximation


def _descend(
    problem: Problem, likelihood: Likelihood, approximation: Approximation, state: State
) -> tuple[State, float]:
    """One Newton step, shortened if need be, and what it gained. A known sign gets a barrier."""
    size, count = len(state.coef), np.maximum(problem.gap_count, 1)

    def loss(point: Array) -> tuple[float, Array]:
        coef, effects = point[:size], point[size:]
        gaps, pull = problem.gap_base + problem.gap @ coef, approximation.prior @ effects
        if (gaps <= 0).any():
            return np.inf, point
        value, gradient = likelihood.loss(problem.predictor(coef, effects))
        value += (coef @ coef + effects @ pull) / 2 - count @ np.log(-np.expm1(-gaps))
        return value, np.append(
            gradient @ problem.x + coef - count / np.expm1(gaps.clip(max=50)) @ problem.gap, gradient @ problem.z + pull
        )

    point, gaps = np.append(state.coef, state.effects), (problem.gap_base + problem.gap @ state.coef).clip(max=50)
    value, gradient = loss(point)
    step = approximation.newton_step(
        gradient, problem.gap.T * ((count - problem.gap_count) / (2 * np.sinh(gaps / 2)) ** 2) @ problem.gap
    )
    for length in 0.5 ** np.arange(40):
        if (gain := value - loss(moved := point - length * step)[0]) > 0:
            return replace(state, coef=moved[:size], effects=moved[size:]), gain
    return state, 0


def _rescaled(problem: Problem, approximation: Approximation, state: State, is_learnt: Array) -> State:
    """MacKay's update: each scale as if its well-determined effects, counted fractionally, were known."""
    scale, column = state.root.diagonal(), np.repeat(np.arange(len(state.root)), np.diff(problem.starts))
    information = approximation.weights @ problem.z**2
    determined = np.bincount(column, 1 - 1 / (1 + information * scale[column] ** 2), len(scale))
    updated = np.sqrt((np.bincount(column, state.effects**2, len(scale)) + scale**2) / (determined + 1))
    noise, likelihood = state.noise.copy(), problem.likelihood
    if isinstance(likelihood, Gaussian | StudentT) and isinstance(problem.noise_priors[0], priors.Prior):
        residual, rows = likelihood.y - problem.predictor(state.coef, state.effects), likelihood.n.sum()
        variance = likelihood.n @ residual**2 / max(rows - determined.sum() - len(state.coef), rows / 10)
        check_noise(likelihood, variance**0.5)
        robust = (2 * np.median(np.abs(residual))) ** 2 if isinstance(likelihood, StudentT) else np.inf
        noise[0] = np.log(min(robust or variance, variance)) / 2
    return replace(state, root=np.diag(np.where(is_learnt, updated.clip(_LEAST_SIGMA), scale)), noise=noise)
