"""Decide whether a column is a measurement or a set of labels. Every model, and the file reader, asks here.

The answer rests on the column's distinct values and on how the outcome is spread over them. Both add up over the
blocks of a stream, and neither changes with the dtype or with a shift of the values.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.special import fdtrc

from hbstan.arrays import Array, evenly
from hbstan.errors import DataError, advice
from hbstan.tables import frames, labels
from hbstan.tables.tally import Tally

MOST_WHOLE_LEVELS = 20
MOST_FRACTIONAL_LEVELS = 10
ROWS_PER_CODE = 10
_MOST_CODES = 1000
_TREND_BINS = 10
_TREND_P_VALUE = 1e-3
_SAMPLED_TEXTS = 2000
_CURRENCY = "[$€£¥₹]|(?:US|A|C|NZ|R)[$]|Rs[.]?|AUD|BRL|CAD|CHF|CNY|DKK|EUR|GBP|HKD|INR|JPY|MXN|NOK|NZD|PLN|SEK|USD|ZAR"
_TYPED_NUMBERS = ("integer", "floating", "mixed-integer-float", "decimal")
_TEXT = ("string", "mixed", "mixed-integer")


def holds_numbers(values: pd.Series | pd.Index) -> bool:
    """Whether the values are numbers by type."""
    if values.dtype == object:
        return pd.api.types.infer_dtype(values) in _TYPED_NUMBERS
    return frames.is_number_column(values)


def quantities(values: pd.Index) -> Array:
    """The values as numbers, or NaN. Dates are in years, such as 2021.5, and durations and times in seconds."""
    kind = values.inferred_type
    if holds_numbers(values) and values.dtype.kind != "c":
        return values.to_numpy(dtype=float)
    if isinstance(values, pd.PeriodIndex):
        return _years(values.to_timestamp())
    if kind == "time":
        return quantities(pd.to_timedelta([str(value) for value in values]))
    if values.dtype.kind == "M" or kind in ("date", "datetime"):
        return _years(values)
    if values.dtype.kind == "m" or kind == "timedelta":
        return pd.to_timedelta(values).total_seconds().to_numpy(dtype=float)
    if kind not in _TEXT:
        return np.full(len(values), np.nan)
    texts = values.astype(str).str.strip()
    if are_dates(texts[:1]):
        return _years(texts)
    return pd.to_numeric(texts.where(texts.str.fullmatch(labels.NUMBER)), errors="coerce").to_numpy(dtype=float)


def are_dates(texts: pd.Index) -> bool:
    """Whether there are some, and all are written as ISO 8601 has it, which leaves no doubt about day and month."""
    return len(texts) > 0 and bool(
        texts[:1].str.fullmatch(labels.DATE).all() and texts.str.fullmatch(labels.DATE).all()
    )


def _years(dates: pd.Index) -> Array:
    moments = pd.DatetimeIndex(pd.to_datetime(dates, utc=True, format="ISO8601", errors="coerce")).tz_localize(None)
    return 1970 + (moments.to_numpy() - np.datetime64("1970-01-01")) / np.timedelta64(1, "D") / 365.2425


def numbers(values: pd.Series) -> Array:
    """A measurement's values as finite numbers, whatever type carries them."""
    if values.dtype.kind not in "biufc":
        codes, seen = labels.factorise(values)
        converted = np.append(quantities(seen), np.nan)[codes]
        if np.isfinite(converted).any():
            frames.require_finite(values, converted)
            return converted
    return frames.numbers(values)


def is_measurement(tally: Tally, rows_per_code: float = ROWS_PER_CODE) -> bool:
    """Whether a column, counted as outcomes x distinct values, is a measurement.

    A few values are levels. Many fractions or dates are measurements. Many whole numbers are measurements if the
    outcome follows their order. If it does not, they are codes when written as text, or when they fill most of
    their range and have `rows_per_code` rows each.
    """
    values = tally.levels
    if len(values) <= MOST_FRACTIONAL_LEVELS or np.isnan(quantities(values[:50])).any():
        return False
    amounts = quantities(values)
    if np.isnan(amounts).any():
        return False
    if (amounts != np.floor(amounts)).any():
        return True
    if len(values) <= MOST_WHOLE_LEVELS:
        return False
    fill_their_range = amounts.max() < amounts.min() + min(2 * len(values), _MOST_CODES)
    like_codes = fill_their_range and tally.counts.sum() >= rows_per_code * len(values)
    return not (like_codes or values.inferred_type in _TEXT) or _follows_order(amounts, tally.counts)


def _follows_order(amounts: Array, counts: sparse.csr_array) -> bool:
    """Whether a few bins of neighbouring values explain most of how the outcome differs between values."""
    counts = counts[counts.sum(axis=1) > 0]
    outcomes, size = counts.shape
    if outcomes < 2 or size <= _TREND_BINS:
        return False
    bin_of = np.argsort(np.argsort(amounts)) * _TREND_BINS // size
    by_value = chi_square(counts)
    by_bin = chi_square(counts @ sparse.csr_array((np.ones(size), (np.arange(size), bin_of))))
    between, within = (outcomes - 1) * (_TREND_BINS - 1), (outcomes - 1) * (size - _TREND_BINS)
    ratio = (by_bin / between) / max((by_value - by_bin) / within, 1e-12)
    # Beyond chance, which alone adds about 1 to a chi-square for each degree of freedom.
    return bool(fdtrc(between, within, ratio) < _TREND_P_VALUE and by_bin - between > by_value - by_bin - within)


def chi_square(counts: sparse.csr_array) -> float:
    cells = counts.tocoo(copy=True)
    total = cells.data.sum()
    expected = counts.sum(axis=1)[cells.row] * counts.sum(axis=0)[cells.col] / total
    return float((cells.data**2 / expected).sum() - total)


@dataclass(frozen=True)
class Disguise:
    """Why some text is a measurement that cannot be read as it stands."""

    example: str
    problem: str


def disguise(texts: pd.Index, numeric: Array) -> Disguise | None:
    """Among distinct texts, of which some are `numeric`: a few words among numbers, or numbers with a unit."""
    if max(MOST_FRACTIONAL_LEVELS, 0.8 * len(texts)) < numeric.sum() < len(texts):
        return Disguise(texts[~numeric][0], "is not a number, unlike the rest of the column. Correct it.")
    if len(texts) <= MOST_WHOLE_LEVELS or numeric.all():
        return None
    chosen = evenly(len(texts), _SAMPLED_TEXTS)
    parts = _around_a_number(texts[chosen]).assign(text=texts[chosen], is_plain=numeric[chosen])
    # Text before a whole number names it, as in "Ward 12", unless it is a currency.
    is_fraction = parts["number"].str.contains(r"\d[.,]\d", na=False)
    amounts = parts[(parts["before"] == "") | parts["before"].str.fullmatch(_CURRENCY, na=False) | is_fraction]
    commonest_units = (amounts["before"] + amounts["after"]).value_counts().iloc[:3]
    examples = amounts["text"][~amounts["is_plain"]]
    if len(examples) and commonest_units.sum() > 0.8 * len(parts) and amounts["number"].nunique() > MOST_WHOLE_LEVELS:
        return Disguise(examples.iloc[0], "is a number with a unit or a separator. Keep only the numbers.")
    return None


def _around_a_number(texts: pd.Index) -> pd.DataFrame:
    pattern = r"^(?P<before>[^\d\s-]*) ?(?P<number>-?\d+(?:,\d+)*(?:\.\d+)?) ?(?P<after>(?:[^\d.,:/-]\D*\d?)?)$"
    return pd.Series(texts).str.extract(pattern)


def check_labels(tally: Tally) -> None:
    """Refuse text that hides a measurement, if the outcome follows it: as labels, that would be lost."""
    if len(tally.levels) <= MOST_FRACTIONAL_LEVELS or tally.levels.inferred_type not in _TEXT:
        return
    chosen = evenly(len(tally.levels), _SAMPLED_TEXTS)
    texts = tally.levels[chosen].astype(str).str.strip()
    if found := disguise(texts, np.asarray(texts.str.fullmatch(labels.NUMBER))):
        amounts = quantities(pd.Index(_around_a_number(texts)["number"].fillna("").str.replace(",", "")))
        known = ~np.isnan(amounts)
        if _follows_order(amounts[known], tally.counts[:, chosen[known]]):
            raise DataError(
                f"Column {tally.levels.name!r}: {found.example!r} {found.problem}"
                + advice("If the column holds labels, mark it with {}.", "categorical", "the category dtype")
            )


def numeric_columns(frame: pd.DataFrame, outcomes: Array, categorical: Sequence[Any] = ()) -> list[Any]:
    """The columns that a regression takes as numbers: those that are, and other measurements.

    `outcomes` is rows x classes of counts.
    """
    rows, classes = np.nonzero(outcomes)
    numeric = []
    for name, values in frame.items():
        if name in categorical or isinstance(values.dtype, pd.CategoricalDtype):
            continue
        if not holds_numbers(values):
            codes, seen = labels.factorise(values)
            if len(seen) <= MOST_FRACTIONAL_LEVELS:
                continue
            tally = Tally.of((classes, pd.RangeIndex(outcomes.shape[1])), (codes[rows], seen), outcomes[rows, classes])
            if not is_measurement(tally):
                check_labels(tally)
                continue
        numeric.append(name)
    return numeric


def halves(response: Array) -> Array:
    """A continuous response as `outcomes`: at most its median, or above."""
    above = response > np.median(response)
    return np.column_stack([~above, above]).astype(float)
