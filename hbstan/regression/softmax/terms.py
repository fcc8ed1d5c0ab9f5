"""Between a softmax regression's terms as they are reported, and the smaller problem that is solved."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

from hbstan import budgets
from hbstan.arrays import Array, FloatType, blocks, evenly
from hbstan.mcmc.draws import thinned
from hbstan.regression.likelihoods import Softmax
from hbstan.regression.softmax.problem import Problem


@dataclass(frozen=True)
class SoftmaxDraws:
    coef: Array  # (draws, 1 + columns, classes); the intercept is first
    effects: Array  # (draws, levels, classes)
    scale: Array  # (draws, 1 + blocks)

    def thinned(self, most: int) -> SoftmaxDraws:
        order = np.arange(len(self.coef))
        coef, effects = (thinned(each, order, most, stretch=False) for each in (self.coef, self.effects))
        return SoftmaxDraws(coef, effects, self.scale[evenly(len(order), most)])

    def narrowed(self, factor: float) -> SoftmaxDraws:
        """For the shared terms as they were before being divided by this."""
        coef, scale = self.coef.copy(), self.scale.copy()
        coef[:, 1:] /= factor
        scale[:, 0] /= factor
        return SoftmaxDraws(coef, self.effects.copy(), scale)


@dataclass(frozen=True)
class Terms:
    dense: Array  # (rows, columns)
    indexed: sparse.csr_array  # as in `Problem`
    block_sizes: list[int]
    names: Sequence[Any]  # of the intercept, and then of each column
    scale_names: Sequence[str]
    stretch: Array | None = None  # by which the first dense columns were multiplied

    @property
    def _shared(self) -> Any:
        """A design has dense columns on the shared scale, or sparse ones."""
        return self.indexed if self.indexed.shape[1] > sum(self.block_sizes) else self.dense

    def spread(self, weight: Array) -> float:
        """The root of the shared columns' summed variances: a logit's sd, were the coefficients standard normal."""
        shared, share = self._shared, weight / weight.sum()
        squares = (shared**2).sum(axis=1) if sparse.issparse(shared) else np.einsum("rc,rc->r", shared, shared)
        return float(max(share @ squares - ((share.astype(shared.dtype) @ shared) ** 2).sum(), 0) ** 0.5)

    def divide_shared(self, factor: float) -> None:
        values = self.indexed.data if sparse.issparse(self._shared) else self.dense
        values /= factor


class _Reduction:
    """Centre the design and keep the directions that it spans. In the others the posterior is the prior."""

    def __init__(self, design: Array, weight: Array) -> None:
        self.centre = (weight / weight.sum()).astype(design.dtype) @ design
        rows = list(blocks(len(design), design.shape[1], budgets.PRODUCT_CELLS))
        if design.shape[1] > len(design):
            _, singular, axes = np.linalg.svd((design - self.centre).astype(float), full_matrices=False)
            values, axes = singular**2, axes.T
        else:
            centred = (design[block] - self.centre for block in rows)
            values, axes = np.linalg.eigh(sum((part.T @ part).astype(float) for part in centred))
        self.axes = axes[:, values > 1e-12 * values.max(initial=0) + 1e-20]
        self.x = np.ones((len(design), 1 + self.axes.shape[1]), design.dtype)
        turn = self.axes.astype(design.dtype)
        for block in rows:
            self.x[block, 1:] = (design[block] - self.centre) @ turn

    def restored(self, dense: Array, scale: Array, rng: np.random.Generator) -> Array:
        """(draws, 1 + columns, ...) from (draws, 1 + directions, ...)."""
        draws, _, width = dense.shape
        slopes = self.axes @ dense[:, 1:].swapaxes(0, 1).reshape(-1, draws * width)
        if draws > 1 and self.axes.shape[0] > self.axes.shape[1]:
            noise = rng.standard_normal(slopes.shape) * np.repeat(scale, width)
            slopes += noise - self.axes @ (self.axes.T @ noise)
        intercept = dense[:, 0].ravel() - self.centre @ slopes
        return np.vstack([intercept, slopes]).reshape(-1, draws, width).swapaxes(0, 1)


class Reduced:
    """The problem for some terms, and the way back from its coefficients."""

    def __init__(self, terms: Terms, counts: Array, classes: Sequence[Any], rng: np.random.Generator) -> None:
        # An order of classes that ignores their names, so that renaming them changes nothing. The commonest is last.
        order = np.lexsort((np.sqrt(np.arange(len(counts))) @ counts, counts.sum(axis=0)))
        self.terms, self.classes, self.rng, self.class_position = terms, classes, rng, np.argsort(order)
        self._reduction = _Reduction(terms.dense, counts.sum(axis=1))
        self.problem = Problem(self._reduction.x, Softmax(counts[:, order]), terms.indexed, terms.block_sizes)
        self._basis = self.problem.likelihood.basis[self.class_position].T
        self.stored = len(terms.names) * len(classes)  # numbers in a draw
        self._watched = self._to_watch()

    def _restored(self, coef: Array, scale: Array, kind: FloatType) -> Array:
        """(draws, names, classes - 1)."""
        dense = self._reduction.restored(coef[:, : self.problem.dense], scale[:, 0], self.rng)
        if (stretch := self.terms.stretch) is not None:
            dense[:, 1 : 1 + len(stretch)] = stretch @ dense[:, 1 : 1 + len(stretch)]
        return np.concatenate([dense, coef[:, self.problem.dense :]], axis=1, dtype=kind)

    def labelled(self, coef: Array, log_scale: Array) -> SoftmaxDraws:
        scale = np.exp(np.broadcast_to(log_scale, (len(coef), log_scale.shape[-1])), dtype=float)
        is_large = len(coef) * self.stored > budgets.STORED_COEFFICIENTS / 4 and self.terms.stretch is None
        kind = np.float32 if is_large else np.float64
        by_class = np.tensordot(self._restored(coef, scale, kind), self._basis.astype(kind), 1)
        shared = len(self.terms.names) - sum(self.terms.block_sizes)
        return SoftmaxDraws(by_class[:, :shared], by_class[:, shared:], scale)

    def _to_watch(self) -> tuple[Array, Array]:
        """The terms and classes of the coefficients that must converge: all, or a spread that favours common terms."""
        dense = np.full(1 + self.terms.dense.shape[1], len(self.terms.dense))
        used = np.append(dense, self.problem.rows_used[self.problem.dense :])
        cells, ends = np.arange(self.stored), np.sqrt(used).repeat(len(self.classes)).cumsum()
        if self.stored > budgets.MONITORED_COEFFICIENTS:
            cells = np.unique(ends.searchsorted(np.linspace(0, ends[-1], budgets.MONITORED_COEFFICIENTS)))
        return np.divmod(cells, len(self.classes))

    def watched_names(self, scales: int) -> list[str]:
        coef = (f"coef[{self.terms.names[term]}, {self.classes[label]}]" for term, label in zip(*self._watched))
        return [*coef, *(f"scale[{name}]" for name in self.terms.scale_names[:scales])]

    def watched(self, coef: Array, log_scale: Array, scales: int) -> Array:
        (term, label), scale = self._watched, np.exp(log_scale)
        terms, position = np.unique(term, return_inverse=True)
        by_class = np.tensordot(self._restored(coef, scale, coef.dtype.type)[:, terms], self._basis, 1)
        return np.hstack([by_class[:, position, label], scale[:, :scales]])
