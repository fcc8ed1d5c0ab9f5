"""The parameterisation in which NUTS samples a softmax regression."""

from typing import Any

import numpy as np
from scipy import linalg, sparse
from scipy.sparse.linalg import LinearOperator, eigsh
from scipy.special import logsumexp

from hbstan.arrays import Array
from hbstan.engine.run import sparse_data
from hbstan.priors import PositivePrior, stan_prior
from hbstan.regression.softmax.maps import Back, along_axes
from hbstan.regression.softmax.mode import Mode
from hbstan.regression.softmax.problem import INTERCEPT_SCALE

_MOST_WEAK_AXES = 80


class CoefficientMap:
    """The map from `z` to the coefficients, as in `softmax.stan`."""

    def __init__(self, mode: Mode, prior: PositivePrior | float) -> None:
        problem, centre, log_scale, curvature = mode.problem, mode.coef, mode.log_scale, mode.exact
        self.problem, self.curvature, self.prior = problem, curvature, prior
        self.log_scale, self.log_scale_sd, self.start = log_scale, mode.log_scale_sd, centre
        contrasts, levels = centre.shape[1], len(centre) - problem.dense
        is_slope = np.tile(np.arange(problem.dense) > 0, contrasts)
        prior_precision = is_slope * np.exp(-2 * log_scale[0])
        share, self.axes = linalg.eigh(np.diag(prior_precision), curvature.marginal)
        share = share.clip(0, 1)
        self.information, self.penalised = 1 - share, share * np.exp(2 * log_scale[0])
        dense, effects = curvature.split(centre)
        self.centre = self.axes.T @ (curvature.marginal @ dense)
        values, self.level_axes = np.linalg.eigh(curvature.level_blocks)
        self.effect_information = values.T.ravel().clip(0)
        self.effect_scale = np.tile(problem.scale_of[problem.dense :], contrasts)
        self.turn = self._by_level(self.level_axes, levels)
        self.effect_centre = effects @ self.turn
        self.effect_slope = self.turn.T @ (curvature.slope @ self.axes)
        self.effect_precision = self.effect_information + np.exp(-2 * log_scale[self.effect_scale])
        self.weak_axes, self.extra_sd = self._weak_axes()
        scales = np.arange(len(log_scale))[:, None]
        self.by_scale, self.effects_by_scale = (scales == 0) * self.penalised, (scales == self.effect_scale) * 1.0
        self.turn_back = self.turn.T.tocsr()
        self.cost = 2 * (self.axes.size + self.effect_slope.size + self.weak_axes.size)

    def _weak_axes(self) -> tuple[Array, Array]:
        """Crossed or nested blocks can offset each other, which whitening level by level does not see."""
        size = len(self.effect_precision)
        if len(self.problem.block_sizes) < 2 or size < 3:
            return np.zeros((size, 0)), np.zeros(0)
        root = self.turn * np.sqrt(self.effect_precision)
        covariance = LinearOperator(
            (size, size), lambda z: root.T @ self.curvature.factors.solve(root @ z), dtype=float
        )
        variances, directions = eigsh(covariance, min(_MOST_WEAK_AXES, size - 1), v0=np.cos(np.arange(size)), tol=1e-4)
        return directions[:, variances > 2], np.sqrt(variances[variances > 2]) - 1

    @staticmethod
    def _by_level(matrices: Array, levels: int) -> sparse.csr_array:
        level, row, column = np.indices(matrices.shape).reshape(3, -1)
        size = levels * matrices.shape[1]
        return sparse.csr_array((matrices.ravel(), (row * levels + level, column * levels + level)), (size, size))

    def unfolded(self, prior_precision: Array, noise: Array) -> tuple[Array, Array, Back]:
        dense, effects = noise[:, : len(self.centre)], noise[:, len(self.centre) :]
        position, _, log_jacobian, dense_back = along_axes(
            self.information, self.by_scale, self.centre, prior_precision, dense
        )
        if not effects.size:
            coef = self.curvature.joined(position @ self.axes.T, effects)
            return coef, log_jacobian, lambda gradient: dense_back(self.curvature.split(gradient)[0] @ self.axes)
        pull = (self.effect_centre + (position - self.centre) @ self.effect_slope.T) * self.effect_precision
        place, sd, more, effects_back = along_axes(
            self.effect_information, self.effects_by_scale, pull, prior_precision, self._widened(effects)
        )

        def back(gradient: Array) -> tuple[Array, Array]:
            for_dense, for_effects = self.curvature.split(gradient)
            for_noise, for_precision = effects_back((self.turn_back @ for_effects.T).T)
            for_position = for_dense @ self.axes + (for_noise * sd * self.effect_precision) @ self.effect_slope
            for_dense, more_for_precision = dense_back(for_position)
            return np.hstack([for_dense, self._widened(for_noise)]), for_precision + more_for_precision

        return self.curvature.joined(position @ self.axes.T, (self.turn @ place.T).T), log_jacobian + more, back

    def _widened(self, noise: Array) -> Array:
        return noise + (noise @ self.weak_axes * self.extra_sd) @ self.weak_axes.T if len(self.extra_sd) else noise

    def stan_data(self) -> dict[str, Any]:
        problem = self.problem
        contrast, x, indexed = problem.likelihood.contrast, problem.x.astype(float), problem.indexed
        logits = (x @ self.start[: problem.dense] + indexed @ self.start[problem.dense :]) @ contrast.T
        shift = np.logaddexp(0, logsumexp(logits, axis=1))
        shifted = shift.max() > 100
        family, parameters = stan_prior(self.prior)
        stretches = np.concatenate(
            [1 / self.curvature.root.diagonal(), 1 + self.extra_sd, self.log_scale_sd[self.log_scale_sd > 0]]
        )
        return {
            "N": len(x),
            "D": problem.dense,
            "C": len(contrast),
            "x": x,
            "total": problem.likelihood.total,
            "x_count": x.T @ problem.likelihood.counts[:, :-1],
            "shifted": int(shifted),
            "shift": shift * shifted,
            "B": len(problem.block_sizes),
            "U": len(self.level_axes),
            "level": indexed.indices.reshape(len(x), -1).T + 1,
            "value": indexed.data.reshape(len(x), -1).T,
            "level_count": indexed.T @ problem.likelihood.counts[:, :-1],
            "axes": (contrast @ self.axes.reshape(len(contrast), -1)).reshape(self.axes.shape),
            **{name: getattr(self, name) for name in ("centre", "information", "penalised")},
            **{name: getattr(self, name) for name in ("effect_centre", "effect_information", "effect_slope")},
            "R": len(self.extra_sd),
            "weak_axes": self.weak_axes,
            "extra_sd": self.extra_sd,
            "effect_scale": self.effect_scale + 1,
            **sparse_data("effect_axes", self._by_level(contrast @ self.level_axes, len(self.level_axes))),
            "S": np.count_nonzero(self.log_scale_sd),
            "scale_centre": self.log_scale,
            "scale_map": np.diag(self.log_scale_sd)[:, self.log_scale_sd > 0],
            "family": family,
            "family_parameters": parameters,
            "intercept_scale": INTERCEPT_SCALE,
            "log_jacobian": np.log(stretches).sum(),
        }
