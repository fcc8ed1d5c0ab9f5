"""Read documents as a sparse matrix of word counts, whether they come as counts or as text."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.utils import check_array

from hbstan.classification.samples import feature_frame, matched
from hbstan.errors import DataError
from hbstan.tables import frames


@dataclass(frozen=True)
class Vocabulary:
    features: list[Any]  # the columns that were given
    words: pd.Index | None = None  # if those held text; otherwise each column is a word

    @property
    def names(self) -> pd.Index:
        return (pd.Index(self.features) if self.words is None else self.words).rename("word")


@dataclass(frozen=True)
class Documents:
    counts: sparse.csr_array
    index: pd.Index
    vocabulary: Vocabulary

    def __len__(self) -> int:
        return len(self.index)

    @staticmethod
    def of(X: Any, known: Vocabulary | None = None) -> "Documents":
        """In the words that are `known`, if any are. Other words of a text are passed over."""
        if sparse.issparse(X):
            return _from_matrix(X, known)
        frame = document_frame(X)
        if known is not None:
            is_one_text = known.words is not None and len(known.features) == frame.shape[1] == 1
            frame = frame.set_axis(known.features, axis=1) if is_one_text else matched(frame, known.features)
        if known.words is not None if known else all(map(_is_text, (column for _, column in frame.items()))):
            return _from_text(frame, known)
        return _from_table(frame)


def document_frame(X: Any) -> pd.DataFrame:
    """A list or a Series of texts is one column."""
    X = frames.to_pandas(X)
    is_list = isinstance(X, list | tuple | np.ndarray | pd.Index) and len(X) and isinstance(X[0], str)
    return pd.DataFrame(pd.Series(X)) if is_list or isinstance(X, pd.Series) else feature_frame(X)


def _is_text(column: pd.Series) -> bool:
    values = column.cat.categories if isinstance(column.dtype, pd.CategoricalDtype) else column
    return pd.api.types.infer_dtype(values) == "string"


def _from_text(frame: pd.DataFrame, known: Vocabulary | None) -> Documents:
    """Words are runs of two or more letters or digits, in lower case. A missing text is an empty one."""
    texts = [" ".join(map(str, cells)) for cells in frame.astype(object).fillna("").to_numpy().tolist()]
    counter = CountVectorizer(vocabulary=known and known.names.tolist())
    try:
        counts = counter.fit_transform(texts) if texts else sparse.csr_array((0, len(known.names) if known else 0))
    except ValueError as error:
        raise DataError(f"Column {frame.columns[0]!r} has no words of two or more letters or digits.") from error
    vocabulary = known or Vocabulary(list(frame.columns), pd.Index(counter.get_feature_names_out() if texts else []))
    return Documents(sparse.csr_array(counts, dtype=float), frame.index, vocabulary)


def _from_table(frame: pd.DataFrame) -> Documents:
    if not frame.shape[1]:
        raise DataError("There are no feature columns.")
    if all(isinstance(dtype, pd.SparseDtype) and dtype.fill_value == 0 for dtype in frame.dtypes):
        counts = _checked(frame.sparse.to_coo(), frame.columns, frame.index)
    else:
        counts = _checked(
            np.column_stack([frames.numbers(column) for _, column in frame.items()]), frame.columns, frame.index
        )
    return Documents(counts, frame.index, Vocabulary(list(frame.columns)))


def _from_matrix(X: Any, known: Vocabulary | None) -> Documents:
    """Its columns are taken by position."""
    matrix = check_array(X, accept_sparse="csr", dtype=float, ensure_all_finite=False, ensure_min_samples=0)
    (rows, width), vocabulary = matrix.shape, known or Vocabulary(list(range(matrix.shape[1])))
    if width != len(vocabulary.names):
        raise DataError(f"X has {width} features, but hbstan is expecting {len(vocabulary.names)} features as input.")
    return Documents(_checked(matrix, vocabulary.names, pd.RangeIndex(rows)), pd.RangeIndex(rows), vocabulary)


def _checked(matrix: Any, words: pd.Index, rows: pd.Index) -> sparse.csr_array:
    counts = sparse.csr_array(matrix, dtype=float, copy=True)
    counts.sum_duplicates()
    counts.eliminate_zeros()
    if (bad := ~(np.isfinite(counts.data) & (counts.data > 0))).any():
        position = counts.indices[bad][0]
        column = pd.Series(counts[:, [position]].toarray().ravel(), rows, name=frames.plain(words[position]))
        problem = "is not a count (Negative values in data, NaN and inf are refused). Correct it."
        frames.refuse(column, ~(np.isfinite(column) & (column >= 0)), problem)
    return counts
