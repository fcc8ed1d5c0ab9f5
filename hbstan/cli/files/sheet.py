"""A table in a file of any format."""

import unicodedata
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import pandas as pd

from hbstan.errors import DataError

MOST_COLUMNS = 100_000
MOST_CELLS_IN_MEMORY = 300_000_000
HEAD_ROWS = 200


@dataclass(frozen=True)
class Sheet:
    """`read` gives chunks of data rows that have at least the columns asked for, each under its position.

    The index is named "line" if it holds line numbers. Cells are text, but for those that the format types.
    """

    names: list[str]
    read: Callable[[list[int]], Iterator[pd.DataFrame]]
    head: list[list[str]]  # the first rows, as text
    delimiter: str | None = None
    reads_every_column: bool = True
    merged: frozenset[int] = frozenset()  # the columns in which a number was filled down through merged cells


def unit_of(rows: pd.DataFrame) -> str:
    return "line" if rows.index.name == "line" else "row"


def folded(name: Any) -> str:
    """A name without the case and spacing that people vary."""
    return " ".join(unicodedata.normalize("NFKC", str(name)).casefold().replace("_", " ").split())


def column_names(header: list[str]) -> list[str]:
    if len(header) > MOST_COLUMNS:
        raise DataError(f"The file has {len(header):,} columns; the limit is {MOST_COLUMNS:,}.")
    return [
        unicodedata.normalize("NFC", name.strip()) or f"column {position + 1}" for position, name in enumerate(header)
    ]


def gathered(chunks: Iterator[pd.DataFrame]) -> pd.DataFrame:
    """All the chunks as one table, for work that needs its rows together."""
    parts, cells = [], 0
    for chunk in chunks:
        parts.append(chunk)
        cells += chunk.size
        if cells > MOST_CELLS_IN_MEMORY:
            raise DataError(
                f"This job holds its rows in memory, and they are past the limit of {MOST_CELLS_IN_MEMORY:,} cells."
            )
    if not parts:
        raise DataError("The file has a header but no rows.")
    return pd.concat(parts)


def marking_the_last(items: Iterator[Any]) -> Iterator[tuple[Any, bool]]:
    """Each item, and whether it is the last."""
    current = next(items, None)
    while current is not None:
        following = next(items, None)
        yield current, following is None
        current = following
