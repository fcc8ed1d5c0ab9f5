"""Read documents as a sparse matrix of word counts, whether they come as counts or as text."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.utils import check_array

from hbstan.arrays import Array
from hbstan.classification.samples import feature_frame, matched
from hbstan.errors import DataError
from hbstan.tables import frames
from hbstan.tables.schema import Schema


@dataclass(frozen=True)
class Vocabulary:
    features: list[Any]  # the columns that were given
    words: pd.Index | None = None  # if those held text; otherwise each column is a word

    @property
    def names(self) -> pd.Index:
        return (pd.Index(self.features) if self.words is None else self.words).rename("word")

    def schema(self) -> Schema:
        if self.words is None:
            return Schema("classes", {"features": self.features}, numbers=self.features)
        return Schema("classes", {"features": self.features}, texts=self.features)


@dataclass(frozen=True)
class Documents:
    counts: sparse.csr_array
    index: pd.Index
    vocabulary: Vocabulary
    unknown: Array | float = 0  # each document's sum of the squared counts of words that are not in `counts`

    def taken(self, words: Array) -> Documents:
        """With these columns alone."""
        kept = self.counts[:, words]
        unknown = ((self.counts**2).sum(axis=1) - (kept**2).sum(axis=1)).clip(0)
        return replace(self, counts=kept, unknown=self.unknown + unknown)

    def __len__(self) -> int:
        return len(self.index)

    @staticmethod
    def of(X: Any, known: Vocabulary | None = None, signed: bool = False) -> Documents:
        """In the words that are `known`, if any are. Other words of a text are passed over.

        Only `signed` values can be negative.
        """
        if sparse.issparse(X):
            return _from_matrix(X, known, signed)
        frame = document_frame(X)
        if known is not None:
            is_one_text = known.words is not None and len(known.features) == frame.shape[1] == 1
            frame = frame.set_axis(known.features, axis=1) if is_one_text else matched(frame, known.features)
        if known.words is not None if known else all(map(_is_text, (column for _, column in frame.items()))):
            return _from_text(frame, known)
        return _from_table(frame, signed)


def document_frame(X: Any) -> pd.DataFrame:
    """A list or a Series of texts is one column."""
    X = frames.to_pandas(X)
    return pd.DataFrame(pd.Series(X)) if is_texts(X) or isinstance(X, pd.Series) else feature_frame(X)


def is_texts(X: Any) -> bool:
    """Whether this is a list or a Series of texts, and not a table."""
    X = frames.to_pandas(X)
    if isinstance(X, pd.Series):
        return _is_text(X)
    return isinstance(X, list | tuple | np.ndarray | pd.Index) and len(X) > 0 and isinstance(X[0], str)


def _is_text(column: pd.Series) -> bool:
    values = column.cat.categories if isinstance(column.dtype, pd.CategoricalDtype) else column
    return pd.api.types.infer_dtype(values) == "string"


def _from_text(frame: pd.DataFrame, known: Vocabulary | None) -> Documents:
    """Words are runs of two or more letters or digits, in lower case. A missing text is an empty one."""
    texts = [" ".join(map(str, cells)) for cells in frame.astype(object).fillna("").to_numpy().tolist()]
    counter = CountVectorizer(dtype=float)
    try:
        counts, words = sparse.csr_array(counter.fit_transform(texts)), pd.Index(counter.get_feature_names_out())
    except ValueError as error:
        if known is None and texts:
            raise DataError(f"Column {frame.columns[0]!r} has no words of two or more letters or digits.") from error
        counts, words = sparse.csr_array((len(texts), 0)), pd.Index([])
    if known is None:
        return Documents(counts, frame.index, Vocabulary(list(frame.columns), words))
    # A last, empty column stands for the known words that these texts lack.
    counts.resize(len(texts), len(words) + 1)
    return Documents(counts, frame.index, known).taken(words.get_indexer(known.names) % (len(words) + 1))


def _from_table(frame: pd.DataFrame, signed: bool) -> Documents:
    if not frame.shape[1]:
        raise DataError("There are no feature columns.")
    if all(isinstance(dtype, pd.SparseDtype) and dtype.fill_value == 0 for dtype in frame.dtypes):
        counts = _checked(frame.sparse.to_coo(), frame.columns, frame.index, signed)
    else:
        counts = _checked(
            np.column_stack([frames.numbers(column) for _, column in frame.items()]), frame.columns, frame.index, signed
        )
    return Documents(counts, frame.index, Vocabulary(list(frame.columns)))


def _from_matrix(X: Any, known: Vocabulary | None, signed: bool) -> Documents:
    """Its columns are taken by position."""
    matrix = check_array(X, accept_sparse="csr", dtype=float, ensure_all_finite=False, ensure_min_samples=0)
    (rows, width), vocabulary = matrix.shape, known or Vocabulary(list(range(matrix.shape[1])))
    if width != len(vocabulary.names):
        raise DataError(f"X has {width} features, but hbstan is expecting {len(vocabulary.names)} features as input.")
    return Documents(_checked(matrix, vocabulary.names, pd.RangeIndex(rows), signed), pd.RangeIndex(rows), vocabulary)


def _checked(matrix: Any, words: pd.Index, rows: pd.Index, signed: bool) -> sparse.csr_array:
    counts = sparse.csr_array(matrix, dtype=float, copy=True)
    counts.sum_duplicates()
    counts.eliminate_zeros()
    if (bad := ~(np.isfinite(counts.data) & (signed | (counts.data > 0)))).any():
        position = counts.indices[bad][0]
        column = pd.Series(counts[:, [position]].toarray().ravel(), rows, name=frames.plain(words[position]))
        problem = (
            "is not a finite number" if signed else "is not a count (Negative values in data, NaN and inf are refused)"
        )
        frames.refuse(column, ~(np.isfinite(column) & (signed | (column >= 0))), f"{problem}. Correct it.")
    return counts
