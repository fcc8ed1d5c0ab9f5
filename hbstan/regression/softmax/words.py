"""Softmax regression on a wide, sparse matrix, such as documents' word counts, which is never made dense."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from hbstan import budgets
from hbstan.arrays import Array, blocks
from hbstan.classification.documents import Documents, Vocabulary, is_texts
from hbstan.classification.encoded import class_counts, used_classes
from hbstan.classification.samples import check_some_weight, row_weights
from hbstan.errors import DataError, OptionError
from hbstan.mcmc.sampling import Settings
from hbstan.regression.design import Design
from hbstan.regression.softmax.fit import SoftmaxFit
from hbstan.regression.softmax.routes import NEED_EXACT_CURVATURE
from hbstan.regression.softmax.terms import SoftmaxDraws, Terms
from hbstan.saving.codec import Record, record_of
from hbstan.tables.features import LEAST_INDICATOR_SD, Features
from hbstan.tables.schema import Schema

MOST_DENSIFIED_COLUMNS = 1000
_ALIKE = 10  # the factor within which columns' values are of one kind


def stays_sparse(X: Any, method: str, names_columns: bool) -> bool:
    """A matrix is made dense for a method that needs that, and where options name its columns."""
    needs_table = names_columns or method in NEED_EXACT_CURVATURE
    if is_texts(X) and needs_table:
        raise OptionError('Texts cannot go with varying, categorical, method="nuts" or "laplace", which need a table.')
    is_wide = sparse.issparse(X) and X.ndim == 2 and X.shape[1] > MOST_DENSIFIED_COLUMNS
    return is_texts(X) or (is_wide and not needs_table)


@dataclass(frozen=True, kw_only=True, eq=False)
class SparseSoftmaxFit(SoftmaxFit):
    vocabulary: Vocabulary
    used: Array  # the positions of the columns that varied in training, which are the terms

    def rows(self, X: Any) -> Any:
        return Documents.of(X, self.vocabulary, signed=True).taken(self.used)

    def _distinct(self, frame: Any) -> tuple[Any, Array]:
        return frame, np.arange(len(frame))

    def logits(self, frame: Any, draws: SoftmaxDraws, dtype: Any, joint: bool = False) -> Iterator[Array]:
        """A word that training did not see has an effect from the prior, in a typical word's units."""
        unseen = self._new_levels(draws.scale[:, 0], 0)
        unknown = np.sqrt(frame.unknown) / np.median(self.encoding.spread) * (len(draws.coef) > 1)
        for rows in blocks(len(frame), draws.coef[:, 0].size, budgets.DESIGN_CELLS):
            matrix = frame.counts[rows]
            words = np.unique(matrix.indices)
            coef = np.ascontiguousarray(draws.coef[:, 1 + words].transpose(1, 2, 0), dtype)
            matrix = (matrix[:, words] / self.encoding.spread[words]).tocsr().astype(dtype)
            logits = (matrix @ coef.reshape(len(words), draws.coef[:, 0].size)).reshape(-1, *coef.shape[1:])
            keys = np.arange(rows.start, rows.stop, dtype=np.uint64) if joint else np.zeros(1, np.uint64)
            logits += draws.coef[:, 0].T + unknown[rows, None, None].astype(dtype) * unseen(keys).astype(dtype)
            yield logits

    def mean_coefficients(self) -> Array:
        own = super().mean_coefficients()
        every = np.zeros((len(own), 1 + len(self.vocabulary.names)))
        every[:, 0], every[:, 1 + self.used] = own[:, 0], own[:, 1:]
        return every

    def training_rows(self, purpose: str) -> Any:
        raise OptionError(
            f"{purpose} needs the training rows, which a model of texts or of a sparse matrix does not keep."
        )

    def fitted_to(self) -> str:
        return f"{self.weight:,.0f} rows of {len(self.used):,} sparse features, with {len(self.classes):,} classes"

    def schema(self) -> Schema:
        return self.vocabulary.schema()

    def stored(self) -> Record:
        record = super().stored()
        record["data"] |= record_of(self.vocabulary) | {"used": self.used}
        return record

    @classmethod
    def _fields_from(cls, record: Record) -> dict[str, Any]:
        data = record["data"]
        return super()._fields_from(record) | {
            "vocabulary": Vocabulary(data["features"], data["words"]),
            "used": data["used"],
        }


def fit_sparse_softmax(
    X: Any, y: Any, sample_weight: Any, scale: Any, method: str, settings: Settings
) -> SparseSoftmaxFit:
    documents = Documents.of(X, signed=True)
    frame = pd.DataFrame(index=documents.index)
    target, classes = class_counts(y, frame)
    counts = target * row_weights(sample_weight, frame)[:, None]
    check_some_weight(counts.sum())
    has_weight, has_rows = counts.any(axis=1), used_classes(counts, target)
    matrix, counts = documents.counts[has_weight], counts[has_weight][:, has_rows]
    used, unit = _units(matrix, counts.sum(axis=1) / counts.sum())
    names = documents.vocabulary.names[used].tolist()
    encoding = Features(names, np.zeros(len(used)), unit, {}, {})
    terms = Terms(np.zeros((len(counts), 0)), (matrix[:, used] / unit).tocsr(), [], ["intercept", *names], ["shared"])
    return SparseSoftmaxFit.of(
        terms,
        None,
        counts,
        scale,
        method,
        settings,
        features=documents.vocabulary.features,
        classes=classes[has_rows].to_numpy(),
        class_prior=counts.sum(axis=0) / counts.sum(),
        encoding=encoding,
        design=Design.of(encoding, []),
        weight=float(counts.sum()),
        many_labels=False,
        vocabulary=documents.vocabulary,
        used=used,
    )


def _units(matrix: sparse.csr_array, share: Array) -> tuple[Array, Array]:
    """The columns that vary, and what to divide each by.

    Counts and tf-idf weights are comparable, so they share an indicator's unit. A column of far larger or far smaller
    values is another kind of measurement, and has its own.
    """
    squares = share @ matrix**2
    used = np.flatnonzero(squares - (share @ matrix) ** 2 > 1e-12 * squares)
    if not len(used):
        raise DataError("No column of X varies among the rows that have weight, so there is nothing to learn from.")
    size = np.sqrt(squares[used] / (share @ (matrix != 0))[used])
    is_alike = np.abs(np.log(size / np.median(size))) < np.log(_ALIKE)
    return used, LEAST_INDICATOR_SD * np.where(is_alike, np.median(size), size)
