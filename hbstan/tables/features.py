"""Turn the columns of a table into standardised numbers and category codes."""

from dataclasses import dataclass
from itertools import compress
from typing import Any

import numpy as np
import pandas as pd

from hbstan.arrays import Array, blocks
from hbstan.errors import DataError
from hbstan.tables import frames, labels, measurements

MISSING = "(missing)"
LEAST_INDICATOR_SD = 0.3
ROUNDING_STEPS = 8  # values no more than this many floats apart differ only by rounding


def number_matrix(frame: pd.DataFrame, names: list[Any], fill: Array | None = None) -> Array:
    """The columns as one matrix, which is a view of the frame where possible. `fill` stands in for missing values."""
    if list(frame.columns) != names:
        frame = pd.DataFrame({name: frames.column(frame, name).array for name in names}, frame.index)
    if all(isinstance(dtype, np.dtype) and dtype.kind in "biuf" for dtype in frame.dtypes):
        values = frame.to_numpy()
        if values.dtype.kind in "biu" or (values.dtype.kind == "f" and np.isfinite(values).all()):
            return values
    if fill is None:
        return np.column_stack([measurements.numbers(frame[name]) for name in names])
    values = np.tile(fill, (len(frame), 1))
    for position, name in enumerate(names):
        if (known := frame[name].notna().to_numpy()).any():
            values[known, position] = measurements.numbers(frame[name][known])
    return values


def _with_gaps_filled(values: Array, share: Array) -> tuple[Array, Array]:
    """By each column's mean; and which columns had any."""
    is_missing = np.isnan(values)
    has_gaps = np.asarray(is_missing.any(axis=0))
    for column in np.flatnonzero(has_gaps):
        known = ~is_missing[:, column]
        values[~known, column] = np.average(values[known, column], weights=share[known]) if known.any() else 0
    return values, has_gaps


def _centre_and_spread(values: Array, share: Array, rounding: Array) -> tuple[Array, Array]:
    low, high = values.min(axis=0).astype(float), values.max(axis=0).astype(float)
    size = np.maximum(np.abs(low), np.abs(high))
    unit = np.ldexp(0.5, np.frexp(size)[1])  # a power of two, in which squares neither overflow nor vanish
    rows = list(blocks(*values.shape))
    centre = sum((share[block] @ values[block] for block in rows), np.zeros(len(unit)))
    variance = sum((share[block] @ ((values[block] - centre) / unit) ** 2 for block in rows), np.zeros(len(unit)))
    # Scaled by its sd, a column that seldom leaves its lowest or highest value would get a huge prior.
    usual = np.where(centre - low < high - centre, low, high)
    rest = sum((share[block] @ (values[block] != usual) for block in rows), np.zeros(len(unit)))
    distance = np.sqrt((variance + ((centre - usual) / unit) ** 2) / rest.clip(1e-300))  # of the rest, as an RMS
    spread = np.maximum(np.sqrt(variance), (rest < 0.5) * LEAST_INDICATOR_SD * distance) * unit
    # A constant column says nothing of its effect, so it has none, even where it varies later.
    return centre, np.where(high - low <= rounding * size, np.inf, spread)


def _precision(dtype: Any) -> float:
    if dtype.kind in "biu":
        return 0
    return float(np.finfo(np.float32 if dtype.kind == "f" and dtype.itemsize == 4 else float).eps)


@dataclass(frozen=True)
class Features:
    """Numeric columns with their means and standard deviations, and categorical ones with their levels."""

    numeric: list[Any]
    centre: Array
    spread: Array
    levels: dict[Any, pd.Index]
    has_missing: dict[Any, bool]  # if so, missing is one more level, the last
    gaps: list[Any] | None = None  # the numeric columns that had missing values; None if those are refused

    @staticmethod
    def of(frame: pd.DataFrame, numeric: list[Any], weight: Array | None = None, gaps: bool = False) -> Features:
        """The columns that are not `numeric` hold labels. With `gaps`, a missing number counts as the mean."""
        share = np.full(len(frame), 1 / len(frame)) if weight is None else weight / weight.sum()
        rounding = ROUNDING_STEPS * np.array([_precision(dtype) for dtype in frame.dtypes.loc[numeric]])
        values, has_gaps = _with_gaps_filled(
            number_matrix(frame, numeric, np.full(len(numeric), np.nan) if gaps else None), share
        )
        centre, spread = _centre_and_spread(values, share, rounding)
        levels, has_missing = {}, {}
        for name in frame.columns.drop(numeric):
            codes, seen = labels.factorise(frame[name])
            levels[name], has_missing[name] = seen[labels.sort_order(seen)], bool((codes < 0).any())
        return Features(
            numeric, centre, spread, levels, has_missing, list(compress(numeric, has_gaps)) if gaps else None
        )

    def numbers(self, frame: pd.DataFrame) -> Array:
        return number_matrix(frame, self.numeric, None if self.gaps is None else self.centre)

    def too_large(self, problem: str) -> DataError:
        """An error that names the likeliest cause."""
        if not self.levels:
            return DataError(f"{problem} Use fewer features.")
        name = max(self.levels, key=lambda name: len(self.levels[name]))
        return DataError(
            f"{problem} Column {name!r} has {len(self.levels[name]):,} levels. If it is an identifier, leave it out."
        )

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
