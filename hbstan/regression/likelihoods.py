"""How outcomes depend on a linear predictor."""

from dataclasses import dataclass
from functools import cached_property
from typing import Protocol

import numpy as np
from scipy import linalg
from scipy.special import softmax

from hbstan.arrays import Array


class Likelihood(Protocol):
    """The predictor has rows along its last axis."""

    def loss(self, predictor: Array) -> tuple[float, Array]:
        """The negative log likelihood and its gradient. The predictor may be overwritten."""

    def weights(self, predictor: Array) -> Array:
        """The curvature of that loss in each row."""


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
