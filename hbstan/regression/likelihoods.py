"""How outcomes depend on a linear predictor."""

from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar, Protocol

import numpy as np
from scipy import linalg
from scipy.special import expit, softmax

from hbstan.arrays import Array


class Likelihood(Protocol):
    """The predictor has rows along its last axis."""

    def loss(self, predictor: Array) -> tuple[float, Array]:
        """The negative log likelihood and its gradient. The predictor may be overwritten."""

    def weights(self, predictor: Array) -> Array:
        """The curvature of that loss in each row."""


@dataclass(frozen=True)
class RowLikelihood:
    """Of one number per row, as in `stan/functions/outcomes.stanfunctions`.

    `n` is each row's weight: for the binomial and the Poisson, times its trials or exposure, and `y` is then weighted
    too. `noise` is the logs of sigma and of df - 1, or that of 1 / sqrt(shape).
    """

    y: Array
    n: Array
    noise: Array
    code: ClassVar[int]

    def loss(self, predictor: Array) -> tuple[float, Array]:
        raise NotImplementedError

    def weights(self, predictor: Array) -> Array:
        raise NotImplementedError


class Gaussian(RowLikelihood):
    code = 1

    def loss(self, predictor: Array) -> tuple[float, Array]:
        gradient = self.weights(predictor) * (predictor - self.y)
        return float(gradient @ (predictor - self.y) / 2), gradient

    def weights(self, predictor: Array) -> Array:
        return self.n * np.exp(-2 * self.noise[0])


class StudentT(RowLikelihood):
    code = 2

    def loss(self, predictor: Array) -> tuple[float, Array]:
        df, residual = 1 + np.exp(self.noise[1]), predictor - self.y
        width = df * np.exp(2 * self.noise[0])
        return float((df + 1) / 2 * self.n @ np.log1p(residual**2 / width)), self.n * (df + 1) * residual / (
            width + residual**2
        )

    def weights(self, predictor: Array) -> Array:
        """The expected curvature, as the observed one is negative at outliers."""
        df = 1 + np.exp(self.noise[1])
        return self.n * np.exp(-2 * self.noise[0]) * (df + 1) / (df + 3)


class Binomial(RowLikelihood):
    code = 3

    def loss(self, predictor: Array) -> tuple[float, Array]:
        return float(self.n @ np.logaddexp(0, predictor) - self.y @ predictor), self.n * expit(predictor) - self.y

    def weights(self, predictor: Array) -> Array:
        odds = np.exp(-np.abs(predictor))
        return self.n * odds / (1 + odds) ** 2


class Poisson(RowLikelihood):
    code = 4

    def loss(self, predictor: Array) -> tuple[float, Array]:
        mean = self.weights(predictor)
        return float(mean.sum() - self.y @ predictor), mean - self.y

    def weights(self, predictor: Array) -> Array:
        return self.n * np.exp(predictor.clip(max=300))


class NegativeBinomial(RowLikelihood):
    code = 5

    def loss(self, predictor: Array) -> tuple[float, Array]:
        return self._as_binomial.loss(predictor + 2 * self.noise[0])

    def weights(self, predictor: Array) -> Array:
        return self._as_binomial.weights(predictor + 2 * self.noise[0])

    @property
    def _as_binomial(self) -> Binomial:
        return Binomial(self.n * self.y, self.n * (self.y + np.exp(-2 * self.noise[0])), self.noise)


@dataclass(frozen=True)
class Softmax:
    """The predictor is (classes, rows) of logits, which makes sums over the few classes fast."""

    counts: Array  # (rows, classes)

    @cached_property
    def basis(self) -> Array:
        """Orthonormal vectors that sum to zero over the classes."""
        return linalg.helmert(self.counts.shape[1]).T

    @cached_property
    def total(self) -> Array:
        return self.counts.sum(axis=1)

    @cached_property
    def _by_class(self) -> Array:
        return np.ascontiguousarray(self.counts.T)

    def loss(self, predictor: Array) -> tuple[float, Array]:
        predictor -= predictor.max(axis=0)
        fit = np.vdot(predictor, self._by_class)
        residual = np.exp(predictor, out=predictor)
        normaliser = residual.sum(axis=0)
        residual *= self.total / normaliser
        residual -= self._by_class
        return float(self.total @ np.log(normaliser) - fit), residual

    def weights(self, predictor: Array) -> Array:
        """(contrasts, contrasts, rows), in the basis."""
        chance = softmax(predictor, axis=0)
        mean = self.basis.T @ chance
        return self.total * (
            np.tensordot(self.basis[:, :, None] * self.basis[:, None], chance, (0, 0)) - mean[:, None] * mean
        )
