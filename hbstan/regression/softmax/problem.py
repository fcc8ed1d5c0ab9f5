"""The log posterior of a softmax regression, in NumPy."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse

from hbstan.arrays import Array
from hbstan.regression.likelihoods import Softmax

INTERCEPT_SCALE = 100.0


@dataclass(frozen=True)
class Problem:
    """Coefficients are (dense columns + levels, classes - 1), in an orthonormal basis of zero-sum vectors."""

    x: Array  # the first column is ones
    likelihood: Softmax
    level: Array  # (blocks, rows): positions among all blocks' levels
    value: Array
    block_sizes: list[int]

    @cached_property
    def indexed(self) -> sparse.csr_array:
        rows = np.tile(np.arange(len(self.x)), len(self.level))
        return sparse.csr_array((self.value.ravel(), (rows, self.level.ravel())), (len(self.x), sum(self.block_sizes)))

    @property
    def dense(self) -> int:
        return self.x.shape[1]

    @cached_property
    def scale_of(self) -> Array:
        """For each row of coefficients, the position of its scale."""
        return np.repeat(np.arange(1 + len(self.block_sizes)), [self.dense, *self.block_sizes])

    def prior_precision(self, log_scale: Array) -> Array:
        precision = np.exp(-2 * log_scale)[self.scale_of]
        precision[0] = INTERCEPT_SCALE**-2
        return precision

    def logits(self, coef: Array) -> Array:
        by_class = coef @ self.likelihood.basis.T
        logits = (by_class[: self.dense].T.astype(self.x.dtype) @ self.x.T).astype(float, copy=False)
        return logits + (self.indexed @ by_class[self.dense :]).T if self.block_sizes else logits

    def loss(self, coef: Array, precision: Array) -> tuple[float, Array]:
        """The negative log posterior and its gradient."""
        value, residual = self.likelihood.loss(self.logits(coef))
        gradient = (residual.astype(self.x.dtype, copy=False) @ self.x).T
        if self.block_sizes:
            gradient = np.vstack([gradient, self.indexed.T @ residual.T])
        value += precision @ (coef**2).sum(axis=1) / 2
        return float(value), gradient @ self.likelihood.basis + precision[:, None] * coef

    def gram(self, weight: Array, lost: float) -> Array:
        """`x' diag(weight) x`, without the rows that together hold a `lost` share of the weight."""
        rows: Array | slice = slice(None)
        if self.x.dtype == np.float32:
            ordered = np.sort(weight)
            rows = np.flatnonzero(weight >= ordered[np.searchsorted(np.cumsum(ordered), lost * ordered.sum())])
        scaled = self.x[rows] * np.sqrt(weight[rows]).astype(self.x.dtype)[:, None]
        return scaled.T @ scaled
