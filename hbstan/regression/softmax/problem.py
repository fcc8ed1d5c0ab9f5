"""The log posterior of a softmax regression, in NumPy."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.special import softmax

from hbstan.arrays import Array, FloatType, shares, side_by_side
from hbstan.regression.likelihoods import Softmax, softmax_loss

INTERCEPT_SCALE = 100.0
# From (draws, classes - 1, rows) of logits less the last class's, and which rows they are: losses and their gradient.
RowLoss = Callable[[Array, slice], tuple[Array, Array]]


class _Working(NamedTuple):
    """In the precision of the dense columns."""

    contrast: Array
    counts: Array
    total: Array
    indexed: sparse.csr_array
    transposed: sparse.csc_array


@dataclass(frozen=True)
class Problem:
    """Coefficients are (dense + indexed columns, classes - 1), in an orthonormal basis of zero-sum vectors."""

    x: Array  # the first column is ones; its precision is that of all the arithmetic on rows
    likelihood: Softmax
    indexed: sparse.csr_array  # any columns that share the dense ones' scale, and then the blocks' levels
    block_sizes: list[int]
    offsets: Array | None = (
        None  # (draws, classes - 1, rows) of noise in the contrasts, over which the loss is averaged
    )

    @property
    def dense(self) -> int:
        return self.x.shape[1]

    @property
    def shape(self) -> tuple[int, int]:
        return self.dense + self.indexed.shape[1], self.likelihood.basis.shape[1]

    @cached_property
    def scale_of(self) -> Array:
        """For each row of coefficients, the position of its scale."""
        sizes = [self.shape[0] - sum(self.block_sizes), *self.block_sizes]
        return np.repeat(np.arange(len(sizes)), sizes)

    @property
    def has_words(self) -> bool:
        return self.indexed.shape[1] > sum(self.block_sizes)

    @property
    def rows_used(self) -> Array:
        """For each row of coefficients, how many rows of data it bears on."""
        return np.append(
            np.full(self.dense, len(self.x)), np.bincount(self.indexed.indices, None, self.indexed.shape[1])
        )

    def in_precision(self, kind: FloatType) -> Problem:
        return replace(self, x=self.x.astype(kind, copy=False))

    @property
    def cost(self) -> float:
        """Of a gradient, in the time of a matrix product's multiply-add."""
        columns, width = self.shape
        return width * (len(self.x) * (self.dense + 30) + 20 * self.indexed.nnz + columns * (150 + 2 * width))

    def prior_precision(self, log_scale: Array) -> Array:
        precision = np.exp(-2 * log_scale).take(self.scale_of, axis=-1)
        precision[..., 0] = INTERCEPT_SCALE**-2
        return precision

    def logits(self, coef: Array) -> Array:
        """(draws, classes, rows), from one draw of the coefficients or several."""
        by_class = (coef.reshape(-1, *self.shape).swapaxes(0, 1)).reshape(-1, self.shape[1]) @ self.likelihood.basis.T
        by_class = by_class.reshape(self.shape[0], -1).astype(self.x.dtype)
        logits = by_class[: self.dense].T @ self.x.T
        if self.indexed.nnz:
            logits += (self._working.indexed @ by_class[self.dense :]).T
        return logits.reshape(-1, 1 + self.shape[1], len(self.x))

    def chances(self, coef: Array) -> Array:
        logits = self.logits(coef)
        if self.offsets is not None:
            logits = logits + np.pad(self.offsets, [(0, 0), (0, 1), (0, 0)])
        return softmax(logits, axis=1)

    @cached_property
    def _working(self) -> _Working:
        likelihood, indexed = self.likelihood, self.indexed.astype(self.x.dtype, copy=False)
        contrast, counts, total = (
            np.ascontiguousarray(each, self.x.dtype)
            for each in (likelihood.contrast, likelihood.counts.T[:-1], likelihood.total)
        )
        return _Working(contrast, counts, total, indexed, indexed.T)

    def swept(self, coef: Array, of_rows: RowLoss, repeats: int = 1) -> tuple[Array, Array]:
        """A loss that is summed over the rows, and its gradient, for each of several coefficients along a first axis.

        `repeats` says how many numbers `of_rows` works on for each that it is given.
        """
        working, (draws, columns, width) = self._working, coef.shape
        by_column = coef.swapaxes(0, 1).reshape(-1, width).astype(self.x.dtype, copy=False)
        against_last = np.dot(by_column, working.contrast.T).reshape(columns, -1)
        dense = against_last[: self.dense].T
        by_row = working.indexed @ against_last[self.dense :] if columns > self.dense else None

        def part(rows: slice) -> tuple[Array, Array]:
            contrasts = dense @ self.x[rows].T
            if by_row is not None:
                contrasts += by_row[rows].T
            losses, residual = of_rows(contrasts.reshape(draws, width, -1), rows)
            residual = residual.reshape(contrasts.shape)
            if by_row is not None:
                by_row[rows] = residual.T
            return losses, residual @ self.x[rows]

        losses, gradients = zip(*side_by_side(part, shares(len(self.x), draws * width * repeats)))
        gradient = np.sum(gradients, axis=0).T
        if by_row is not None:
            gradient = np.vstack([gradient, working.transposed @ by_row])
        gradient = np.dot(gradient.reshape(-1, width), working.contrast)
        return np.sum(losses, axis=0, dtype=float), gradient.reshape(columns, draws, width).swapaxes(0, 1)

    def _row_loss(self, contrasts: Array, rows: slice) -> tuple[Array, Array]:
        counts, total = self._working.counts[:, rows], self._working.total[rows]
        if self.offsets is None:
            return softmax_loss(contrasts, counts, total)
        losses, residual = softmax_loss(contrasts + self.offsets[:, None, :, rows], counts, total)
        return losses.mean(axis=0, dtype=float), residual.mean(axis=0)

    def losses(self, coef: Array, precision: Array) -> tuple[Array, Array]:
        """The negative log posterior and its gradient, for each of several coefficients."""
        loss, gradient = self.swept(coef, self._row_loss, 1 if self.offsets is None else len(self.offsets))
        pull = precision[..., None] * coef
        return loss + (pull * coef).reshape(len(coef), -1).sum(axis=1) / 2, np.add(pull, gradient, out=pull)

    def loss(self, coef: Array, precision: Array) -> tuple[float, Array]:
        value, gradient = self.losses(coef[None], precision)
        return float(value[0]), gradient[0]

    def gram(self, weight: Array, lost: float) -> Array:
        """`x' diag(weight) x`, without the rows that together hold a `lost` share of the weight."""
        rows: Array | slice = slice(None)
        if self.x.dtype == np.float32:
            ordered = np.sort(weight)
            rows = np.flatnonzero(weight >= ordered[np.searchsorted(np.cumsum(ordered), lost * ordered.sum())])
        scaled = self.x[rows] * np.sqrt(weight[rows]).astype(self.x.dtype)[:, None]
        return scaled.T @ scaled
