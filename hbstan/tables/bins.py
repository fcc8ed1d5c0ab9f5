"""Decide whether a numeric column holds levels or measurements, and bin the measurements."""

import numpy as np
import pandas as pd

from hbstan.arrays import Array
from hbstan.tables import frames, labels
from hbstan.tables.counts import declared
from hbstan.tables.tally import Tally

MOST_NUMERIC_LEVELS = 20
_MOST_CODES = 1000


def is_measurement(values: pd.Index) -> bool:
    """Few distinct numbers are levels, and so are codes that count up from 0 or 1."""
    if not frames.is_number_column(values) or len(values) <= 2:
        return False
    numbers = values.to_numpy(dtype=float)
    if (numbers != np.floor(numbers)).any():
        return len(values) > MOST_NUMERIC_LEVELS // 2
    codes = numbers.min() in (0, 1) and numbers.max() < min(2 * len(values), _MOST_CODES)
    return len(values) > MOST_NUMERIC_LEVELS and not codes


def is_binned(levels: pd.Index) -> bool:
    return isinstance(levels, pd.IntervalIndex) and levels.left[0] == -np.inf and levels.right[-1] == np.inf


def quantile_bins(tally: Tally, bins: int) -> pd.IntervalIndex:
    values, weight = tally.levels.to_numpy(dtype=float), tally.counts.sum(axis=0)
    cuts = np.quantile(values, np.arange(1, bins) / bins, weights=weight, method="inverted_cdf")
    cuts = np.unique(np.minimum(cuts, values[values < values.max()].max()))
    return pd.IntervalIndex.from_breaks([-np.inf, *cuts[np.isfinite(cuts)], np.inf], name=tally.levels.name)


def level_codes(levels: pd.Index, values: pd.Series, missing: int = -1) -> Array:
    """Each value's level or bin: -1 if it is unseen, `missing` if it is missing."""
    if not is_binned(levels):
        return labels.codes_in(levels, values, missing)
    present = values.notna().to_numpy()
    codes = np.full(len(values), missing)
    numbers = (
        values[present].to_numpy(dtype=float) if frames.is_number_column(values) else frames.numbers(values[present])
    )
    codes[present] = np.searchsorted(levels.right, numbers)
    return codes


def into_bins(tally: Tally, levels: pd.Index) -> Tally:
    return tally.relevelled(level_codes(levels, pd.Series(tally.levels)), levels)


def discretised(tally: Tally, name: object, declared_levels: object, bins: int | None) -> Tally:
    """The tally over its final levels: declared, binned, or as seen. `bins=None` never bins."""
    if declared_levels is None and is_binned(tally.levels):
        return tally
    if declared_levels is None and bins is not None and is_measurement(tally.levels):
        return into_bins(tally, quantile_bins(tally, bins))
    return declared(tally, name, declared_levels)
