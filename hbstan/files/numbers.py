"""Read numbers written with either decimal mark and with thousands separators, and never guess."""

import re
from collections.abc import Iterable

import numpy as np
import pandas as pd

from hbstan.arrays import Array
from hbstan.tables.frames import refuse

_POINT_STYLE = r"[+-]?(?:(?:[1-9]\d{0,2}(?:[,]\d{2,3})*[,]\d{3}|\d+)(?:[.]\d*)?|[.]\d+)(?:[eE][+-]?\d+)?"
_STYLES = {".": _POINT_STYLE, ",": re.sub(r"\[[.,]\]", lambda mark: "[,]" if "." in mark[0] else "[.]", _POINT_STYLE)}
_GAPS = "[ \xa0\u202f\u2009'’]"


def tidied(texts: pd.Index, units: bool) -> pd.Index:
    """Without spaces between thousands and, with `units`, without a currency or percent sign."""
    texts = texts.str.replace("\u2212", "-")
    if units:
        texts = texts.str.replace(r"^(-?)[$€£¥] ?|[ \xa0]?[%€]$", r"\1", regex=True).str.replace(
            r"^\((.*)\)$", r"-\1", regex=True
        )
    grouped = texts.str.fullmatch(rf"[+-]?\d{{1,3}}(?:{_GAPS}\d{{3}})+(?:[.,]\d*)?")
    return texts.where(~grouped, texts.str.replace(_GAPS, "", regex=True))


def readable(texts: pd.Index) -> dict[str, Array]:
    """For each decimal mark, which texts are numbers."""
    return {mark: np.asarray(texts.str.fullmatch(pattern), dtype=bool) for mark, pattern in _STYLES.items()}


def evident_mark(cells: Iterable[str]) -> str | None:
    """The decimal mark, if some cells can be read only with it, and none only with the other."""
    marks = set()
    for cell in cells:
        fits = [mark for mark, pattern in _STYLES.items() if re.fullmatch(pattern, cell.strip())]
        marks |= set(fits) if len(fits) == 1 else set()
    return marks.pop() if len(marks) == 1 else None


class NumberReader:
    """Reads one column, chunk after chunk, holding to the decimal mark once it is known."""

    def __init__(
        self, chosen: str | None, evident: str | None, delimiter: str | None, whole: bool, units: bool
    ) -> None:
        self.mark = chosen
        self.evident = evident
        self.delimiter = delimiter
        self.whole = whole
        self.units = units

    def __call__(self, cells: pd.Series, codes: Array, texts: pd.Index) -> Array:
        """`texts[codes]` are the cells, and a code of -1 is missing."""
        texts = tidied(texts, self.units)
        fits = readable(texts)
        only = {mark: (fit & ~fits["," if mark == "." else "."]).sum() for mark, fit in fits.items()}
        separated = np.asarray(texts.str.contains("[.,]"), dtype=bool) & fits["."] & fits[","]
        if self.mark is None and any(only.values()):
            self.mark = max(only, key=lambda mark: only[mark])
        if self.mark is None and separated.any():
            self.mark = self._settle(texts[separated], separated.all())
            if self.mark is None:
                problem = "could have a decimal mark or a thousands separator. Pass --decimal point or --decimal comma."
                refuse(cells, np.append(separated, False)[codes], problem)
        mark = self.mark or "."
        if not fits[mark].all():
            refuse(
                cells,
                np.append(~fits[mark], False)[codes],
                f"is not a number (the decimal mark is {mark!r}). Correct it, or leave the column out (--ignore).",
            )
        plain = texts.str.replace("," if mark == "." else ".", "").str.replace(",", ".")
        return np.append(plain.astype(float), np.nan)[codes]

    def _settle(self, texts: pd.Index, every_value: bool) -> str | None:
        """The mark for values such as 1,234, from the rest of the file and from what the column holds."""
        has_points = texts.str.contains(".", regex=False).any()
        if self.evident:
            return self.evident
        if has_points and self.delimiter != ";":
            return None if self.whole and not every_value and texts.str.endswith(".000").all() else "."
        if self.whole and not (every_value and texts.str.endswith("000").all() and self.delimiter != ","):
            return "," if has_points else "."
        return None
