"""How outcomes depend on a linear predictor."""

from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar, Protocol

import numpy as np
from scipy import linalg
from scipy.special import expit

from hbstan.arrays import Array, FloatType

_LARGEST_EXPONENT = 70  # whose sums single precision still holds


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


def lightest_type(total: Array) -> FloatType:
    """Single precision rounds a loss by about a millionth of the root sum of squares of the rows' weights."""
    return np.float32 if np.linalg.norm(total) < 3000 else np.float64


def softmax_loss(contrasts: Array, counts: Array, total: Array) -> tuple[Array, Array]:
    """The negative log likelihood and its gradient, of logits less the last class's, as (..., classes - 1, rows).

    `counts` are those of the same classes, and `total` is each row's weight. The contrasts are overwritten.
    """
    fit, last, shift = np.einsum("...cn,...cn->...n", contrasts, counts), 1, None
    if not contrasts.max() < _LARGEST_EXPONENT:
        shift = contrasts.max(axis=-2).clip(0)
        contrasts -= shift[..., None, :]
        last = np.exp(-shift)
    odds = np.exp(contrasts, out=contrasts)
    normaliser = (odds.sum(axis=-2) if odds.shape[-2] > 1 else odds[..., 0, :]) + last
    odds *= (total / normaliser)[..., None, :]
    odds -= counts
    losses = np.log(normaliser, out=normaliser)
    if shift is not None:
        losses += shift
    losses *= total
    losses -= fit
    return losses.sum(axis=-1), odds


@dataclass(frozen=True)
class Softmax:
    """Logits are (classes, rows), which makes sums over the few classes fast."""

    counts: Array  # (rows, classes)

    @cached_property
    def basis(self) -> Array:
        """Orthonormal vectors that sum to zero over the classes."""
        return linalg.helmert(self.counts.shape[1]).T

    @cached_property
    def contrast(self) -> Array:
        """From that basis to the differences from the last class."""
        return self.basis[:-1] - self.basis[-1]

    @cached_property
    def total(self) -> Array:
        return self.counts.sum(axis=1)

    def weights(self, chances: Array) -> Array:
        """The loss's mean curvature over (draws, classes, rows), as (contrasts, contrasts, rows) in the basis."""
        means = self.basis.T @ chances
        squares = np.tensordot(self.basis[:, :, None] * self.basis[:, None], chances.mean(axis=0), (0, 0))
        return self.total * (squares - np.einsum("dan,dbn->abn", means, means) / len(chances))
