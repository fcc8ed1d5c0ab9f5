"""Read `X`, `y` and `sample_weight` as scikit-learn's estimators take them."""

from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.utils import check_array, column_or_1d

from hbstan.arrays import Array
from hbstan.errors import DataError
from hbstan.tables import frames, labels
from hbstan.tables.chunks import is_dask

MOST_DENSE_CELLS = 1_000_000_000
MOST_CLASSES = 2000


def feature_frame(X: Any) -> pd.DataFrame:
    X = frames.to_pandas(X)
    records = isinstance(X, list) and X and isinstance(X[0], dict)
    if records or (isinstance(X, pd.DataFrame | dict) and not sparse.issparse(X)):  # a dok_array is a dict
        return frames.as_rows(X)
    if is_dask(X):
        raise DataError("This needs the rows in memory. Call .compute() on the Dask DataFrame, or on a sample of it.")
    if sparse.issparse(X):
        if np.prod(X.shape, dtype=float) > MOST_DENSE_CELLS:
            raise DataError(f"A sparse X of shape {X.shape} is past the limit of {MOST_DENSE_CELLS:,} cells.")
        X = X.toarray()
    try:
        # As objects, or NumPy would turn a list's numbers into text.
        values = check_array(
            np.array(X, dtype=object) if isinstance(X, list) else X, dtype=None, ensure_all_finite=False
        )
    except ValueError as error:
        raise DataError(str(error)) from error
    return pd.DataFrame(values).infer_objects()


def is_name(value: Any) -> bool:
    """Whether `y` or `sample_weight` names a column. An array's columns are named by their numbers."""
    return isinstance(value, str | int | np.integer)


def per_row(values: Any, frame: pd.DataFrame, name: str) -> pd.Series:
    """A value for each row, by position: from a column's name, or from an array."""
    if is_name(values):
        return frames.column(frame, values)
    values = frames.to_pandas(values)
    if isinstance(values, list) and not any(map(pd.api.types.is_list_like, values)):
        values = pd.Series(values)
    if not isinstance(values, pd.Series):
        try:
            values = pd.Series(column_or_1d(values, input_name=name, warn=True))
        except ValueError as error:
            raise DataError(str(error)) from error
    if len(values) != len(frame):
        raise DataError(f"{name} has {len(values)} values, but X has {len(frame)} rows.")
    return values.set_axis(frame.index).rename(name if values.name is None else values.name)


def row_weights(sample_weight: Any, frame: pd.DataFrame) -> Array:
    if sample_weight is None:
        return np.ones(len(frame))
    return frames.weights(per_row(sample_weight, frame, "sample_weight"))


def class_codes(y: Any, frame: pd.DataFrame) -> tuple[Array, pd.Index]:
    if y is None:
        raise DataError("A classifier requires y to be passed, but the target y is None.")
    target = per_row(y, frame, "y")
    codes, classes = labels.required(target)
    if classes.dtype.kind == "f" and (continuous := ~np.isfinite(classes) | (classes != np.floor(classes))).any():
        frames.refuse(
            target, continuous[codes], "is not a class (Unknown label type: continuous). Bin it, or use text."
        )
    if len(classes) > MOST_CLASSES:
        raise DataError(f"Column {target.name!r} has {len(classes):,} classes; the limit is {MOST_CLASSES:,}.")
    return codes, classes


def class_table(y: Any) -> pd.DataFrame | None:
    """`y` as a table, if it has a column per class rather than one of labels."""
    y = frames.to_pandas(y)
    if y is None or is_name(y) or isinstance(y, pd.Series):
        return None
    table = y if isinstance(y, pd.DataFrame) else np.asarray(y)
    return frames.as_frame(table) if table.ndim == 2 and table.shape[1] > 1 else None


def roles(*values: Any) -> list[str]:
    """The columns that `y` and `sample_weight` name, which are not features."""
    return [value for value in values if is_name(value)]


def check_some_weight(total: float) -> None:
    if total <= 0:
        raise DataError("There are no rows, or every sample weight is zero.")
    frames.check_total(total)


def feature_names(frame: Any, y: Any, sample_weight: Any) -> list[Any]:
    names = [name for name in frame.columns if name not in roles(y, sample_weight)]
    if not names:
        raise DataError("There are no feature columns.")
    return names


def matched(X: Any, features: list[Any]) -> pd.DataFrame:
    """The training columns, by name. Only unnamed columns are taken by position."""
    frame = feature_frame(X)
    if list(frame.columns) == features:
        return frame
    if features == list(range(len(features))) and set(frame.columns) != set(features):
        if frame.shape[1] != len(features):
            raise DataError(
                f"X has {frame.shape[1]} features, but hbstan is expecting {len(features)} features as input."
            )
        return frame.set_axis(features, axis=1)
    if isinstance(frame.columns, pd.RangeIndex) and features[0] not in frame:
        raise DataError(f"The model was fitted to named columns, so pass a DataFrame with {features[:12]}.")
    return pd.DataFrame({name: frames.column(frame, name).array for name in features}, frame.index)


def training_data(frame: pd.DataFrame, features: list[Any], y: Any, sample_weight: Any) -> dict[str, Any]:
    target = class_table(y)
    target = per_row(y, frame, "y") if target is None else target
    return {"X": matched(frame, features), "y": target, "sample_weight": row_weights(sample_weight, frame)}
