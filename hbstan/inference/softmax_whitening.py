"""The parameterisation in which NUTS samples a softmax regression."""

from typing import Any

import numpy as np
from scipy import linalg, sparse
from scipy.sparse.linalg import LinearOperator, eigsh
from scipy.special import logsumexp

from hbstan.arrays import Array
from hbstan.inference.softmax_mode import Peak
from hbstan.inference.softmax_problem import INTERCEPT_SCALE
from hbstan.inference.whitening import sparse_data
from hbstan.posterior import sampling
from hbstan.priors import PositivePrior, stan_prior

_MOST_LOOSE = 80


class Whitening:
    """The map from `z` to the coefficients, as in `softmax.stan`."""

    def __init__(self, peak: Peak, prior: PositivePrior | float) -> None:
        problem, mode, log_scale, curvature = peak.problem, peak.coef, peak.log_scale, peak.curvature
        self.problem, self.curvature, self.prior = problem, curvature, prior
        self.log_scale, self.log_scale_sd, self.start = log_scale, peak.log_scale_sd, mode
        contrasts, levels = mode.shape[1], len(mode) - problem.dense
        is_slope = np.tile(np.arange(problem.dense) > 0, contrasts)
        share, self.axes = linalg.eigh(np.diag(is_slope * np.exp(-2 * log_scale[0])), curvature.marginal)
        share = share.clip(0, 1)
        self.information, self.penalised = 1 - share, share * np.exp(2 * log_scale[0])
        dense, effects = curvature.split(mode)
        self.mode = self.axes.T @ (curvature.marginal @ dense)
        values, self.level_axes = np.linalg.eigh(curvature.level_blocks)
        self.effect_information = values.T.ravel().clip(0)
        self.effect_scale = np.tile(problem.scale_of[problem.dense :], contrasts)
        self.turn = self._by_level(self.level_axes, levels)
        self.effect_mode = effects @ self.turn
        self.effect_slope = self.turn.T @ (curvature.slope @ self.axes)
        self.effect_precision = self.effect_information + np.exp(-2 * log_scale[self.effect_scale])
        self.loose, self.looseness = self._loose_directions()

    def _loose_directions(self) -> tuple[Array, Array]:
        """Crossed or nested blocks can offset each other, which whitening level by level does not see."""
        size = len(self.effect_precision)
        if len(self.problem.block_sizes) < 2 or size < 3:
            return np.zeros((size, 0)), np.zeros(0)
        root = self.turn * np.sqrt(self.effect_precision)
        covariance = LinearOperator(
            (size, size), lambda z: root.T @ self.curvature.factors.solve(root @ z), dtype=float
        )
        variances, directions = eigsh(covariance, min(_MOST_LOOSE, size - 1), v0=np.cos(np.arange(size)), tol=1e-4)
        return directions[:, variances > 2], np.sqrt(variances[variances > 2]) - 1

    @staticmethod
    def _by_level(matrices: Array, levels: int) -> sparse.csr_array:
        level, row, column = np.indices(matrices.shape).reshape(3, -1)
        size = levels * matrices.shape[1]
        return sparse.csr_array((matrices.ravel(), (row * levels + level, column * levels + level)), (size, size))

    def coef(self, output: sampling.Output) -> Array:
        prior_precision = np.exp(-2 * output["log_scale"])
        _, dense, effects = np.split(
            output["z"], np.cumsum([np.count_nonzero(self.log_scale_sd), len(self.mode)]), axis=1
        )
        precision = self.information + self.penalised * prior_precision[:, :1]
        position = self.mode / precision + dense / np.sqrt(precision)
        given = self.effect_information + prior_precision[:, self.effect_scale]
        effects = effects + (effects @ self.loose * self.looseness) @ self.loose.T
        place = (
            self.effect_mode + (position - self.mode) @ self.effect_slope.T
        ) * self.effect_precision / given + effects / np.sqrt(given)
        return self.curvature.joined(position @ self.axes.T, place @ self.turn.T)

    def stan_data(self) -> dict[str, Any]:
        problem = self.problem
        contrast, x = problem.basis[:-1] - problem.basis[-1], problem.x.astype(float)
        logits = problem.logits(self.start)
        shift = logsumexp(logits - logits[-1], axis=0)
        shifted = shift.max() > 100
        family, parameters = stan_prior(self.prior)
        return {
            "N": len(x),
            "D": problem.dense,
            "C": len(contrast),
            "x": x,
            "total": problem.total,
            "x_count": x.T @ problem.counts[:, :-1],
            "shifted": int(shifted),
            "shift": shift * shifted,
            "B": len(problem.block_sizes),
            "U": len(self.level_axes),
            "level": problem.level + 1,
            "value": problem.value,
            "level_count": problem.indexed.T @ problem.counts[:, :-1],
            "axes": (contrast @ self.axes.reshape(len(contrast), -1)).reshape(self.axes.shape),
            **{name: getattr(self, name) for name in ("mode", "information", "penalised")},
            **{name: getattr(self, name) for name in ("effect_mode", "effect_information", "effect_slope")},
            "R": len(self.looseness),
            "loose": self.loose,
            "looseness": self.looseness,
            "effect_scale": self.effect_scale + 1,
            **sparse_data("effect_axes", self._by_level(contrast @ self.level_axes, len(self.level_axes))),
            "S": np.count_nonzero(self.log_scale_sd),
            "scale_centre": self.log_scale,
            "scale_map": np.diag(self.log_scale_sd)[:, self.log_scale_sd > 0],
            "family": family,
            "family_parameters": parameters,
            "intercept_scale": INTERCEPT_SCALE,
        }
