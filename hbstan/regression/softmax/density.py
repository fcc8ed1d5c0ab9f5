"""The posterior of a softmax regression and its scales, as a density of a nearly standard normal vector."""

from dataclasses import dataclass

import numpy as np
from scipy.special import entr

from hbstan.arrays import Array, in_precision
from hbstan.priors import PositivePrior
from hbstan.regression.likelihoods import lightest_type
from hbstan.regression.softmax.kronecker import Kronecker, KroneckerMap
from hbstan.regression.softmax.maps import Back, Whitening
from hbstan.regression.softmax.mode import Mode
from hbstan.regression.softmax.whitening import CoefficientMap

_NUDGES = np.reshape([-1e-5, 0, 1e-5], (3, 1, 1))  # for the slope of any prior


@dataclass(frozen=True)
class _Unfolded:
    coef: Array
    log_jacobian: Array
    back: Back
    precision: Array  # the prior's, as the whitening saw it
    factor: Array  # by which the shared coefficients then grew


def _growth(mode: Mode) -> float:
    """What pins the scale among the coefficients, as a share of that and of what pins a factor on all the logits."""
    chance, likelihood = mode.problem.chances(mode.coef)[0], mode.problem.likelihood
    surprise, base_rate = -np.log(chance.clip(1e-30)), likelihood.counts.sum(axis=0) / likelihood.total.sum()
    entropy = (chance * surprise).sum(axis=0)
    sharpness = ((chance * surprise**2).sum(axis=0) - entropy**2) @ likelihood.total
    explained = 1 - np.average(entropy, weights=likelihood.total) / entr(base_rate).sum()
    return float(max(explained, 0) / (1 + sharpness * mode.log_scale_sd[0] ** 2))


class Density:
    """`z` holds the learnt scales, standardised, and then the whitening's noise.

    Where the classes are almost separable, the data fix the boundary but not how sharp it is, so the coefficients grow
    with their scale. `growth` is the power of the scale that multiplies them: 0 for a Gaussian, and 1 for a clean cut.
    """

    def __init__(self, mode: Mode, prior: PositivePrior | float) -> None:
        problem, self.prior, self.learnt = mode.problem, prior, mode.learnt
        self.kind = kind = lightest_type(problem.likelihood.total)
        self.problem = problem.in_precision(kind)
        self.whitening: Whitening = (
            KroneckerMap(mode.curvature, problem, mode.coef, mode.log_scale, kind)
            if isinstance(mode.curvature, Kronecker)
            else in_precision(CoefficientMap(mode, prior), kind)
        )
        self.size, self.cost = self.learnt + mode.coef.size, problem.cost + self.whitening.cost
        self.scale_centre, self.scale_sd = mode.log_scale.astype(kind), mode.log_scale_sd[: self.learnt].astype(kind)
        self.members = (problem.scale_of == np.arange(len(mode.log_scale))[:, None]).astype(kind)
        self.shared = int(self.members[0].sum(dtype=float))
        self.members[0, 0] = 0  # the intercept
        self.sizes = self.members.sum(axis=1, dtype=float) * problem.shape[1]
        # The share of a typical coefficient's precision that is the data's, from which the mode found each scale's sd.
        determined = np.sqrt((self.scale_sd**-2.0 - 1).clip(0) / 2 / self.sizes[: self.learnt].clip(1)).clip(0.05, 0.99)
        self.angle_centre = np.arcsinh(np.sqrt(determined / (1 - determined))).astype(kind)
        self.growth = _growth(mode) if self.learnt else 0

    def _angles(self, z: Array) -> Array:
        """A scale is in proportion to the size of its angle's sinh.

        That is an exponential where the data can measure the scale, and linear below, so there is no long tail at zero.
        """
        angles = self.angle_centre + self.scale_sd * np.tanh(self.angle_centre) * z[:, : self.learnt]
        return np.where(angles == 0, 1e-7, angles)

    def log_scale(self, z: Array) -> Array:
        if self.learnt:
            return self.scale_centre + np.log(np.abs(np.sinh(self._angles(z)) / np.sinh(self.angle_centre)))
        return np.tile(self.scale_centre, (len(z), 1))

    def coef(self, z: Array) -> Array:
        return self._unfolded(z, self.log_scale(z)).coef

    def _unfolded(self, z: Array, log_scale: Array) -> _Unfolded:
        grown, precision = self.growth * (log_scale[:, 0] - self.scale_centre[0]), np.exp(-2 * log_scale)
        factor = np.exp(grown)
        precision[:, 0] *= factor**2
        coef, log_jacobian, back = self.whitening.unfolded(precision, z[:, self.learnt :])
        coef[:, : self.shared] *= factor[:, None, None]
        log_jacobian = log_jacobian + grown.astype(float) * self.shared * coef.shape[2]
        return _Unfolded(coef, log_jacobian, back, precision, factor)

    def __call__(self, z: Array) -> tuple[Array, Array]:
        """The negative log density, but for a constant, and its gradient."""
        log_scale = self.log_scale(z)
        unfolded = self._unfolded(z, log_scale)
        coef, shared = unfolded.coef, slice(self.shared)
        loss, gradient = self.problem.losses(coef, self.problem.prior_precision(log_scale))
        if not isinstance(self.prior, PositivePrior):
            return loss - unfolded.log_jacobian, unfolded.back(gradient)[0]
        by_growth = np.einsum("drc,drc->d", gradient[:, shared], coef[:, shared]) - self.shared * coef.shape[2]
        gradient[:, shared] *= unfolded.factor[:, None, None]
        for_noise, for_precision = unfolded.back(gradient)
        by_map = -2 * unfolded.precision * for_precision
        by_map[:, 0] += self.growth * (by_growth - by_map[:, 0])
        squares = np.einsum("drc,drc->dr", coef, coef) @ self.members.T
        below, log_prior, above = self.prior.log_density(log_scale + _NUDGES)
        for_scale = by_map + self.sizes - np.exp(-2 * log_scale) * squares - (above - below) / (2 * _NUDGES[2])
        tanh = np.tanh(self._angles(z))
        for_scale = (for_scale + 1 - tanh**2) * self.scale_sd * np.tanh(self.angle_centre) / tanh
        loss += log_scale @ self.sizes + (np.log(np.abs(tanh)) - log_prior).sum(axis=1) - unfolded.log_jacobian
        return loss, np.concatenate([for_scale, for_noise], axis=1, dtype=z.dtype)
