"""The parameterisation in which NUTS samples a softmax regression."""

from typing import Any

import numpy as np
from scipy import linalg, sparse
from scipy.sparse.linalg import LinearOperator, eigsh
from scipy.special import logsumexp

from hbstan.arrays import Array
from hbstan.engine.run import sparse_data
from hbstan.mcmc import sampling
from hbstan.priors import PositivePrior, stan_prior
from hbstan.regression.softmax.mode import Mode
from hbstan.regression.softmax.problem import INTERCEPT_SCALE

_MOST_WEAK_AXES = 80


class CoefficientMap:
    """The map from `z` to the coefficients, as in `softmax.stan`."""

    def __init__(self, mode: Mode, prior: PositivePrior | float) -> None:
        problem, centre, log_scale, curvature = mode.problem, mode.coef, mode.log_scale, mode.curvature
        self.problem, self.curvature, self.prior = problem, curvature, prior
        self.log_scale, self.log_scale_sd, self.start = log_scale, mode.log_scale_sd, centre
        contrasts, levels = centre.shape[1], len(centre) - problem.dense
        is_slope = np.tile(np.arange(problem.dense) > 0, contrasts)
        share, self.axes = linalg.eigh(np.diag(is_slope * np.exp(-2 * log_scale[0])), curvature.marginal)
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

    def coef(self, output: sampling.Output) -> Array:
        prior_precision = np.exp(-2 * output["log_scale"])
        _, dense, effects = np.split(
            output["z"], np.cumsum([np.count_nonzero(self.log_scale_sd), len(self.centre)]), axis=1
        )
        precision = self.information + self.penalised * prior_precision[:, :1]
        position = self.centre / precision + dense / np.sqrt(precision)
        given = self.effect_information + prior_precision[:, self.effect_scale]
        effects = effects + (effects @ self.weak_axes * self.extra_sd) @ self.weak_axes.T
        place = (
            self.effect_centre + (position - self.centre) @ self.effect_slope.T
        ) * self.effect_precision / given + effects / np.sqrt(given)
        return self.curvature.joined(position @ self.axes.T, place @ self.turn.T)

    def stan_data(self) -> dict[str, Any]:
        problem = self.problem
        contrast, x = problem.likelihood.basis[:-1] - problem.likelihood.basis[-1], problem.x.astype(float)
        logits = problem.logits(self.start)
        shift = logsumexp(logits - logits[-1], axis=0)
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
            "level": problem.level + 1,
            "value": problem.value,
            "level_count": problem.indexed.T @ problem.likelihood.counts[:, :-1],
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
