"""Get checked columns out of whatever table the user passed."""

from collections.abc import Hashable, Mapping
from typing import Any, NoReturn

import numpy as np
import pandas as pd

from hbstan.arrays import Array, distinct
from hbstan.errors import DataError, MissingValueError, suggestion

# Beyond this, rounding in a double-precision log likelihood disturbs the sampler.
MOST_COUNTS = 1e13


def to_pandas(data: Any) -> Any:
    """Polars and Arrow objects as their pandas equivalents; anything else unchanged."""
    if type(data).__module__.startswith("polars") and hasattr(data, "collect"):
        data = data.collect()
    return data.to_pandas() if type(data).__module__.startswith(("polars", "pyarrow")) else data


def as_frame(data: Any) -> pd.DataFrame:
    data = to_pandas(data)
    if isinstance(data, pd.DataFrame):
        frame = data
    elif isinstance(data, Mapping | list | tuple | np.ndarray | pd.Series):
        try:
            frame = pd.DataFrame(data)
        except ValueError as error:
            raise DataError(f"The data do not form a table: {error}.") from error
    else:
        raise DataError(f"Expected a table such as a DataFrame, not {type(data).__name__}.")
    if frame.columns.has_duplicates:
        name = frame.columns[frame.columns.duplicated()][0]
        raise DataError(f"There are two columns named {name!r}. Rename one.")
    return frame


def names_of(columns: Any) -> list[Any]:
    """No, one or several column names, as a list."""
    if columns is None:
        return []
    return list(columns) if pd.api.types.is_list_like(columns) else [columns]


def column(frame: pd.DataFrame, name: Any) -> pd.Series:
    if not isinstance(name, Hashable):
        raise DataError(f"Expected the name of a column, not a {type(name).__name__}.")
    if name in frame.columns:
        return frame[name]
    if name is not None and name in frame.index.names:
        return pd.Series(frame.index.get_level_values(name), frame.index, name=name)
    raise DataError(f"There is no column {name!r}. {suggestion(name, frame.columns)}")


def plain(value: Any) -> Any:
    """A value as it should appear in a message."""
    if isinstance(value, tuple):
        return tuple(map(plain, value))
    return value.item() if isinstance(value, np.generic) else value


def refuse(values: pd.Series, bad: Any, problem: str) -> NoReturn:
    """Raise an error that names the first bad value's column and row."""
    rows = np.flatnonzero(bad)
    value = plain(values.iloc[rows[0]])
    unit = "line" if values.index.name == "line" else "row"
    error, shown = (MissingValueError, "a missing value") if pd.isna(value) is True else (DataError, repr(value))
    others = f" ({len(rows):,} such {unit}s.)" if len(rows) > 1 else ""
    raise error(f"Column {values.name!r}, {unit} {plain(values.index[rows[0]])!r}: {shown} {problem}{others}")


def is_number_column(values: pd.Series | pd.Index) -> bool:
    return pd.api.types.is_numeric_dtype(values.dtype) and not pd.api.types.is_bool_dtype(values.dtype)


def category_columns(table: pd.DataFrame) -> list[Any]:
    """The columns whose dtype declares that they hold labels."""
    return [name for name, dtype in table.dtypes.items() if isinstance(dtype, pd.CategoricalDtype)]


def numbers(values: pd.Series) -> Array:
    """Finite numbers."""
    if values.dtype.kind in "mMc":
        refuse(values, np.ones(len(values)), "is not a real number. Convert the column to one.")
    parsed = values if values.dtype.kind in "biuf" else pd.to_numeric(values.astype(object), errors="coerce")
    result = parsed.to_numpy(dtype=float, na_value=np.nan)
    require_finite(values, result)
    return result


def require_finite(values: pd.Series, converted: Array) -> None:
    if not np.isfinite(converted).all():
        refuse(values, ~np.isfinite(converted), "is where a number is needed (no text, NaN or inf). Correct the row.")


def weights(values: pd.Series) -> Array:
    """Numbers that are zero or more."""
    result = numbers(values)
    if (result < 0).any():
        refuse(values, result < 0, "is negative. Correct it or remove the row.")
    return result


def counts(values: pd.Series) -> Array:
    """Whole numbers that are zero or more, as floats, which hold counts past 32 bits."""
    result = weights(values)
    if (result != np.floor(result)).any():
        refuse(values, result != np.floor(result), "is not a whole number. Give counts, not rates or averages.")
    return result


def positive(values: pd.Series, what: str) -> Array:
    result = numbers(values)
    if (result <= 0).any():
        refuse(values, result <= 0, f"is not {what} above 0. Correct it or remove the row.")
    check_magnitude(values, result, positive=True)
    return result


def check_magnitude(values: pd.Series, converted: Array, positive: Array | bool = False) -> None:
    """Beyond these sizes, powers overflow or vanish. Those that must be `positive` are divided by."""
    extreme = (np.abs(converted) > 1e60) | (positive & (converted < 1e-60))
    if extreme.any():
        refuse(values, extreme, "is too far from 1 to work with (the limits are 1e-60 and 1e60). Change its unit.")


def check_total(total: float) -> None:
    if total > MOST_COUNTS:
        raise DataError(f"The counts add up to {total:.3g}; the limit is {MOST_COUNTS:.0e}.")


def as_rows(rows: Any) -> pd.DataFrame:
    """A table, where a Series or a dict of single values is one row."""
    one_row = isinstance(rows, pd.Series | dict) and not any(map(pd.api.types.is_list_like, dict(rows).values()))
    return as_frame([rows] if one_row else rows)


def distinct_rows(frame: pd.DataFrame) -> tuple[Array, Array]:
    """One of each distinct row, in an order that depends only on their values, and each row's position among them."""
    try:
        return distinct(pd.util.hash_pandas_object(frame, index=False).to_numpy())
    except TypeError:
        for _, values in frame.items():
            check_hashable(values)
        raise


def check_hashable(values: pd.Series) -> None:
    bad = ~values.map(pd.api.types.is_hashable).astype(bool)
    if bad.any():
        refuse(values, bad, "cannot be a label. Use text or numbers.")
