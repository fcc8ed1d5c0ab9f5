"""Turn the columns of a table into standardised numbers and category codes."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from hbstan.archive import saved
from hbstan.arrays import Array, blocks
from hbstan.errors import DataError
from hbstan.tables import frames, labels

MISSING = "(missing)"
LEAST_INDICATOR_SD = 0.3


def holds_numbers(values: pd.Series) -> bool:
    if values.dtype == object:
        return pd.api.types.infer_dtype(values) in ("integer", "floating", "mixed-integer-float", "decimal")
    return frames.is_number_column(values)


def number_matrix(frame: pd.DataFrame, names: list[Any]) -> Array:
    """The columns as one matrix, which is a view of the frame where possible."""
    if list(frame.columns) != names:
        frame = pd.DataFrame({name: frames.column(frame, name).array for name in names}, frame.index)
    if all(isinstance(dtype, np.dtype) and dtype.kind in "biuf" for dtype in frame.dtypes):
        values = frame.to_numpy()
        if values.dtype.kind in "biu" or (values.dtype.kind == "f" and np.isfinite(values).all()):
            return values
    return np.column_stack([frames.numbers(frame[name]) for name in names])


@saved
@dataclass(frozen=True)
class Features:
    """Numeric columns with their means and standard deviations, and categorical ones with their levels."""

    numeric: list[Any]
    centre: Array
    spread: Array
    levels: dict[Any, pd.Index]
    has_missing: dict[Any, bool]  # if so, missing is one more level, the last

    @staticmethod
    def of(frame: pd.DataFrame, weight: Array | None = None, categorical: Sequence[Any] = ()) -> "Features":
        numeric = [name for name, values in frame.items() if holds_numbers(values) and name not in categorical]
        values = number_matrix(frame, numeric)
        share = np.full(len(frame), 1 / len(frame)) if weight is None else weight / weight.sum()
        rows = list(blocks(*values.shape))
        centre = sum((share[block] @ values[block] for block in rows), np.zeros(len(numeric)))
        variance = sum((share[block] @ (values[block] - centre) ** 2 for block in rows), np.zeros(len(numeric)))
        low, high = values.min(axis=0).astype(float), values.max(axis=0).astype(float)
        # Only a column of two values has this variance. Scaled by its sd, a rare one would get a huge prior.
        two_valued = variance > (high - centre) * (centre - low) * (1 - 1e-6)
        spread = np.maximum(np.sqrt(variance), two_valued * LEAST_INDICATOR_SD * (high - low))
        levels, has_missing = {}, {}
        for name in frame.columns.drop(numeric):
            if frame[name].dtype.kind in "mMc":
                raise DataError(f"Column {name!r} has type {frame[name].dtype}. Convert it to numbers or labels.")
            codes, seen = labels.factorise(frame[name])
            levels[name], has_missing[name] = seen[labels.sort_order(seen)], bool((codes < 0).any())
        # A constant column says nothing of its effect, so it has none, even where it varies later.
        return Features(numeric, centre, np.where(low == high, np.inf, spread), levels, has_missing)

    def level_names(self, name: Any) -> list[Any]:
        return [*self.levels[name], *[MISSING] * self.has_missing[name]]

    def codes(self, frame: pd.DataFrame, name: Any) -> Array:
        """Positions in `level_names`, or -1 for a level that training did not see."""
        missing = len(self.levels[name]) if self.has_missing[name] else -1
        return labels.codes_in(self.levels[name], frames.column(frame, name), missing)

    def refuse_unseen(self, frame: pd.DataFrame) -> None:
        for name in self.levels:
            if (unseen := self.codes(frame, name) < 0).any():
                frames.refuse(
                    frames.column(frame, name), unseen, "is not a level that training saw, so it has no effect to use."
                )

    def terms(self, categorical: list[Any] | None = None) -> list[str]:
        """Names for the columns of `design`."""
        categorical = list(self.levels) if categorical is None else categorical
        indicators = [f"{name}={level}" for name in categorical for level in self.level_names(name)]
        return [*map(str, self.numeric), *indicators]

    def design(self, frame: pd.DataFrame, categorical: list[Any] | None = None, dtype: Any = float) -> Array:
        """The standardised numbers, then an indicator for each level of the given columns, or of all."""
        categorical = list(self.levels) if categorical is None else categorical
        start = len(self.numeric)
        values = number_matrix(frame, self.numeric)
        design = np.zeros(
            (len(frame), start + sum(len(self.levels[n]) + self.has_missing[n] for n in categorical)), dtype
        )
        for block in blocks(*values.shape):
            design[block, :start] = (values[block] - self.centre) / self.spread
        for name in categorical:
            codes = self.codes(frame, name)
            design[np.flatnonzero(codes >= 0), start + codes[codes >= 0]] = 1
            start += len(self.levels[name]) + self.has_missing[name]
        return design
