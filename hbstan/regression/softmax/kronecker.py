"""A softmax regression's curvature, approximated as (features) x (classes), at a cost that suits any size."""

import numpy as np

from hbstan.arrays import Array, FloatType, in_precision
from hbstan.regression.softmax.maps import Back, along_axes
from hbstan.regression.softmax.problem import INTERCEPT_SCALE, Problem


class Kronecker:
    """Axes along which that approximation is diagonal: enough to precondition, and to find scales.

    Dense columns are turned to their principal axes, indexed ones are left as they are, and the intercept follows both.
    """

    def __init__(self, problem: Problem, chances: Array) -> None:
        likelihood = problem.likelihood
        weight = likelihood.total * (1 - (chances**2).sum(axis=1).mean(axis=0)).clip(0) + 1e-12
        pairs = ((chances * likelihood.total.astype(chances.dtype)) @ chances.swapaxes(1, 2)).mean(axis=0)
        by_class = np.diag(pairs.sum(axis=0)) - pairs
        class_values, class_axes = np.linalg.eigh(likelihood.basis.T @ by_class @ likelihood.basis / weight.sum())
        gram = problem.gram(weight, 0.02).astype(float)
        centre = np.append(gram[0, 1:] / gram[0, 0], weight @ problem.indexed / weight.sum())
        self.slopes = slice(1, problem.dense)
        values, axes = np.linalg.eigh(gram[1:, 1:] - np.outer(gram[0, 1:], gram[0, 1:]) / gram[0, 0])
        spreads = weight @ problem.indexed**2 - weight.sum() * centre[problem.dense - 1 :] ** 2
        self.information = np.outer(np.concatenate([gram[0, :1], values, spreads]), class_values).clip(0)
        self.centre, self.axes, self.class_axes = centre, axes, class_axes

    def from_axes(self, values: Array) -> Array:
        """Here and below, values are shaped like coefficients, after any leading axes."""
        turned = values @ self.class_axes.T
        turned[..., self.slopes, :] = self.axes @ turned[..., self.slopes, :]
        turned[..., 0, :] -= self.centre @ turned[..., 1:, :]
        return turned

    def onto_axes(self, coef: Array) -> Array:
        turned = coef @ self.class_axes
        turned[..., 0, :] += self.centre @ turned[..., 1:, :]
        turned[..., self.slopes, :] = self.axes.T @ turned[..., self.slopes, :]
        return turned

    def gradient_on_axes(self, gradient: Array) -> Array:
        turned = gradient @ self.class_axes
        turned[..., 1:, :] -= self.centre[:, None] * turned[..., :1, :]
        turned[..., self.slopes, :] = self.axes.T @ turned[..., self.slopes, :]
        return turned


class KroneckerMap:
    """From standard normal noise to the coefficients, along those axes."""

    def __init__(self, axes: Kronecker, problem: Problem, coef: Array, log_scale: Array, kind: FloatType) -> None:
        self.axes, self.shape = in_precision(axes, kind), problem.shape
        information = self.axes.information.copy()
        information[0] += INTERCEPT_SCALE**-2
        penalised = (problem.scale_of == np.arange(len(log_scale))[:, None]).repeat(self.shape[1], axis=1)
        penalised[:, : self.shape[1]] = False
        pull = self.axes.onto_axes(coef).ravel() * (information.ravel() + np.exp(-2 * log_scale) @ penalised)
        self.information, self.penalised, self.pull = (
            each.astype(kind) for each in (information.ravel(), penalised, pull)
        )
        self.cost = coef.size * (problem.dense + self.shape[1])

    def unfolded(self, prior_precision: Array, noise: Array) -> tuple[Array, Array, Back]:
        position, _, log_jacobian, back = along_axes(
            self.information, self.penalised, self.pull, prior_precision, noise
        )
        coef = self.axes.from_axes(position.reshape(-1, *self.shape))
        return coef, log_jacobian, lambda gradient: back(self.axes.gradient_on_axes(gradient).reshape(noise.shape))
