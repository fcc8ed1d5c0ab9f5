"""The one reader behind every command: a file's chosen columns as clean, typed chunks."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from hbstan.errors import DataError, suggestion
from hbstan.files import numbers
from hbstan.files.columns import Column, Role
from hbstan.files.formats import open_sheet
from hbstan.files.sheet import folded
from hbstan.files.sources import Note
from hbstan.files.totals import without_totals

MOST_CELLS_IN_MEMORY = 300_000_000


@dataclass(frozen=True)
class ReadOptions:
    encoding: str | None = None
    sheet: str | None = None
    decimal: str | None = None
    case: str = "check"
    totals: str = "check"


class Reader:
    def __init__(self, path: Path, wanted: Sequence[str], options: ReadOptions, note: Note) -> None:
        self.options, self.note = options, note
        self.sheet = open_sheet(path, wanted, options.encoding, options.sheet, note)
        self.evident = numbers.evident_mark({cell for row in self.sheet.head[:50] for cell in row[:200]})
        self._positions: dict[str, list[int]] = {}
        for position, name in enumerate(self.sheet.names):
            self._positions.setdefault(folded(name), []).append(position)

    def has(self, name: Any) -> bool:
        return folded(name) in self._positions

    def position(self, name: Any) -> int:
        """Where a column is, whatever its letter case and spacing."""
        names, found = self.sheet.names, self._positions.get(folded(name), [])
        found = [position for position in found if names[position] == name] or found
        if not found:
            raise DataError(f"There is no column {name!r}. {suggestion(name, names)}")
        if len(found) > 1:
            raise DataError(f"There are {len(found)} columns named {name!r}. Rename all but one.")
        return found[0]

    def others(self, used: Sequence[Any]) -> list[str]:
        """The remaining columns, but for unnamed ones that are empty or only number the rows."""
        taken, kept = {self.position(name) for name in used}, []
        for position, name in enumerate(self.sheet.names):
            if position in taken:
                continue
            if name == f"column {position + 1}" or name.startswith("Unnamed: "):
                cells = [cell for row in self.sheet.head if position < len(row) and (cell := row[position].strip())]
                if all(map(str.isdigit, cells)) and len(set(cells)) == len(cells) and (position == 0 or not cells):
                    self.note(f"Column {position + 1} has no name, and is left out.")
                    continue
            kept.append(name)
        return kept

    def chunks(self, roles: Mapping[Any, Role], known: Mapping[Any, Any] | None = None) -> Iterator[pd.DataFrame]:
        """The columns, under the names that `roles` gives them. `known` labels are spellings to check against."""
        sources = {name: self.sheet.names[self.position(name)] for name in roles}
        columns = {name: self._column(role, (known or {}).get(name, ())) for name, role in roles.items()}

        def typed() -> Iterator[pd.DataFrame]:
            for raw in self.sheet.read(list(dict.fromkeys(sources.values()))):
                as_text = raw.index.name == "line"
                raw = self._data_rows(raw) if as_text else raw
                if len(raw):
                    cells = {
                        name: raw.iloc[:, self.position(name)] if as_text else raw[sources[name]] for name in roles
                    }
                    yield pd.DataFrame({name: columns[name].read(values) for name, values in cells.items()}, raw.index)

        counts = [name for name, role in roles.items() if role == "count"]
        empty = True
        for chunk in without_totals(typed(), counts, self.options.totals, self.note):
            empty = False
            yield chunk
        if empty:
            raise DataError("The file has a header but no rows.")

    def _column(self, role: Role, known: Any) -> Column:
        units = role in ("feature", "measure")
        read = numbers.NumberReader(self.options.decimal, self.evident, self.sheet.delimiter, role == "count", units)
        return Column(role, known, self.options.case, read, self.note)

    def _data_rows(self, raw: pd.DataFrame) -> pd.DataFrame:
        """Without blank rows, repeated headers, and footnotes that a spreadsheet has padded into rows."""
        first = raw.iloc[:, 0].str.strip()
        if (suspects := raw[(first == "") | (first == self.sheet.names[0])]).size:
            cells = suspects.apply(lambda column: column.str.strip())
            headers = ((cells == np.array(self.sheet.names, dtype=object)) | (cells == "")).all(axis=1)
            for line in cells.index[headers & (cells != "").any(axis=1)][:3]:
                self.note(f"Line {line} repeats the header, and is left out.")
            raw = raw.drop(cells.index[headers])
        while (
            len(raw)
            and raw.shape[1] > 1
            and not "".join(raw.iloc[-1, 1:]).strip()
            and re.search(r"^#|: |(\S+ ){3}", raw.iloc[-1, 0])
        ):
            self.note(f"Line {raw.index[-1]} is taken as a footnote, not data: {raw.iloc[-1, 0][:60]!r}.")
            raw = raw.iloc[:-1]
        return raw


def gathered(chunks: Iterator[pd.DataFrame]) -> pd.DataFrame:
    """All the chunks as one table, for models that need their rows together."""
    parts, cells = [], 0
    for chunk in chunks:
        parts.append(chunk)
        cells += chunk.size
        if cells > MOST_CELLS_IN_MEMORY:
            raise DataError(
                f"This model holds its rows in memory, and they are past the limit of {MOST_CELLS_IN_MEMORY:,} cells."
            )
    return pd.concat(parts)
