"""A table in a file of any format, and how its header is found."""

import unicodedata
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from hbstan.errors import DataError

MOST_COLUMNS = 100_000
HEAD_ROWS = 200


@dataclass(frozen=True)
class Sheet:
    """A table in a file. Cells are text, but for Parquet's. The index is the line number."""

    names: list[str]
    read: Callable[[list[str]], Iterator[pd.DataFrame]]
    delimiter: str | None = None
    head: list[list[str]] = field(default_factory=list)


def folded(name: Any) -> str:
    """A name without the case and spacing that people vary."""
    return " ".join(unicodedata.normalize("NFKC", str(name)).casefold().replace("_", " ").split())


def header_row(rows: list[list[str]], wanted: Sequence[str]) -> tuple[int, int]:
    """The header's position, and how many wanted names it has. Titles above it are narrower than the table."""
    widths = [sum(bool(cell.strip()) for cell in row) for row in rows]
    if not any(widths):
        raise DataError("The file is empty.")
    found = [len(set(map(folded, wanted)) & set(map(folded, row))) for row in rows]
    if max(found):
        return int(np.argmax(found)), max(found)
    usual = Counter(width for width in widths if width).most_common(1)[0][0]
    return next(row for row, width in enumerate(widths) if width >= max(usual - 1, min(usual, 2))), 0


def column_names(header: list[str]) -> list[str]:
    if len(header) > MOST_COLUMNS:
        raise DataError(f"The file has {len(header):,} columns; the limit is {MOST_COLUMNS:,}.")
    return [
        unicodedata.normalize("NFC", name.strip()) or f"column {position + 1}" for position, name in enumerate(header)
    ]
