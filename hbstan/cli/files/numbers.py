"""Read numbers written with either decimal mark and with thousands separators, and never guess."""

import re
import shlex
from typing import Any

import numpy as np
import pandas as pd

from hbstan.arrays import Array
from hbstan.errors import advice
from hbstan.tables.frames import refuse

MISSING_WORDS = ["na", "n/a", "#n/a", "nan", "null", "?"]
_POINT_STYLE = r"[+-]?(?:(?:[1-9]\d{0,2}(?:[,]\d{2,3})*[,]\d{3}|\d+)(?:[.]\d*)?|[.]\d+)(?:[eE][+-]?\d+)?"
_STYLES = {".": _POINT_STYLE, ",": re.sub(r"\[[.,]\]", lambda mark: "[,]" if "." in mark[0] else "[.]", _POINT_STYLE)}
_GAPS = "[ \xa0\u202f\u2009'’]"
_ONLY_WITH_A_POINT = re.compile(r"-?[0-9]+\.(?:[0-9]{1,2}|[0-9]{4,})")
_ASCII = str.maketrans("\u2212－．，０１２３４５６７８９", "--.,0123456789")
_LOOSELY = re.compile(r"\s*[-+\u2212(]?[$€£¥]? ?[.,]?\d[\d.,'’\s]*(?:[eE][+-]?\d+)?[%€)]?\s*")


def looks_numeric(cell: str) -> bool:
    """A quick judgement, for telling headers from data."""
    return bool(_LOOSELY.fullmatch(cell))


def as_cell(value: Any) -> str | float:
    """A typed value as a cell of text. A fraction stays a number, as its text could be read with the wrong mark."""
    if isinstance(value, str):
        return value
    if pd.isna(value) is True:
        return ""
    if isinstance(value, float):
        return str(int(value)) if value.is_integer() else value
    return str(value).removesuffix(" 00:00:00")


def tidied(texts: pd.Index, units: bool) -> pd.Index:
    """Without spaces between thousands and, with `units`, without a currency or percent sign."""
    if not texts.str.isascii().all():
        texts = texts.str.translate(_ASCII)
    if units:
        texts = texts.str.replace(r"^(-?)[$€£¥] ?|[ \xa0]?[%€]$", r"\1", regex=True).str.replace(
            r"^\((.*)\)$", r"-\1", regex=True
        )
    grouped = texts.str.fullmatch(rf"[+-]?\d{{1,3}}(?:{_GAPS}\d{{3}})+(?:[.,]\d*)?")
    return texts.where(~grouped, texts.str.replace(_GAPS, "", regex=True))


def readable(texts: pd.Index) -> dict[str, Array]:
    """For each decimal mark, which texts are numbers."""
    return {mark: np.asarray(texts.str.fullmatch(pattern), dtype=bool) for mark, pattern in _STYLES.items()}


def are_numbers(texts: pd.Index) -> Array:
    """With either mark, and perhaps with a currency or percent sign."""
    return np.logical_or(*readable(tidied(texts, units=True)).values())


class NumberReader:
    """Reads one column, chunk after chunk. Only its own cells settle its decimal mark, which then holds."""

    def __init__(self, chosen: str | None, delimiter: str | None, whole: bool, units: bool) -> None:
        self.mark = chosen
        self.delimiter = delimiter
        self.whole = whole
        self.units = units

    def plain(self, cells: pd.Series, zeros_may_lead: bool) -> Array | None:
        """The numbers, if every cell is written as a program would write it. That is usual, and far quicker."""
        import pyarrow as pa
        from pyarrow import compute

        if isinstance(cells.dtype, pd.CategoricalDtype) or pd.api.types.infer_dtype(cells, skipna=False) != "string":
            return None
        texts = pa.array(cells)
        if self.mark is None and _ONLY_WITH_A_POINT.fullmatch(texts[0].as_py() or ""):
            self.mark = "."
        if self.mark != "." and not compute.all(compute.ascii_is_decimal(texts)).as_py():
            return None
        if not zeros_may_lead:
            starts = compute.filter(texts, compute.starts_with(texts, "0"))
            if compute.any(compute.and_(compute.ascii_is_decimal(starts), compute.not_equal(starts, "0"))).as_py():
                return None
        try:
            values = np.asarray(compute.cast(texts, pa.float64()))
        except pa.ArrowInvalid:
            return None
        return values if np.isfinite(values).all() else None

    def __call__(self, cells: pd.Series, codes: Array, texts: pd.Index, typed: Array) -> Array:
        """`texts[codes]` are the cells, and a code of -1 is missing. `typed` texts are of numbers already read."""
        values = np.full(len(texts) + 1, np.nan)
        values[:-1][typed] = texts[typed].astype(float)
        own_codes = np.append(np.where(typed, -1, np.cumsum(~typed) - 1), -1)[codes] if typed.any() else codes
        values[:-1][~typed] = self._parsed(cells, own_codes, texts[~typed])
        return values[codes]

    def _parsed(self, cells: pd.Series, codes: Array, written: pd.Index) -> Array:
        texts = tidied(written, self.units)
        fits = readable(texts)
        only = {mark: (fit & ~fits["," if mark == "." else "."]).sum() for mark, fit in fits.items()}
        separated = np.asarray(texts.str.contains("[.,]"), dtype=bool) & fits["."] & fits[","]
        if self.mark is None and any(only.values()):
            self.mark = max(only, key=lambda mark: only[mark])
        if self.mark is None and separated.any():
            self.mark = self._settle(texts[separated], bool(separated.all()))
            if self.mark is None:
                problem = "could have a decimal mark or a thousands separator. Pass --decimal point or --decimal comma."
                refuse(cells, np.append(separated, False)[codes], problem)
        mark = self.mark or "."
        if not fits[mark].all():
            bad = np.append(~fits[mark], False)[codes]
            code = codes[np.argmax(bad)]
            if fits["."][code] or fits[","][code]:
                refuse(
                    cells, bad, f"is not a number with the column's decimal mark, {mark!r}. Use one mark throughout."
                )
            remedy = f"If it stands for a missing value, pass --na-values={shlex.quote(written[code][:40])}."
            remedy += advice("To leave the column out, name it in {}.", "ignore")
            refuse(cells, bad, f"is not a number. Correct it. {remedy}")
        plain = texts.str.replace("," if mark == "." else ".", "").str.replace(",", ".")
        return plain.astype(float).to_numpy()

    def _settle(self, texts: pd.Index, every_value: bool) -> str | None:
        """The mark for values such as 1,234, from the delimiter and from what the column holds."""
        has_points = texts.str.contains(".", regex=False).any()
        could_be_whole_either_way = every_value and texts.str.endswith("000").all()
        if not self.whole:
            return "." if has_points and self.delimiter != ";" else None
        if could_be_whole_either_way:
            return "." if self.delimiter == "," else None
        if has_points:
            return "," if self.delimiter == ";" else None
        return "."
