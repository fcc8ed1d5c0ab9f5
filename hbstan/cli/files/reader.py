"""The one reader behind every command: a file's chosen columns as clean, typed chunks."""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from hbstan.cli.files.columns import Column, Role
from hbstan.cli.files.formats import open_sheet
from hbstan.cli.files.ledger import Ledger, Note
from hbstan.cli.files.numbers import looks_numeric
from hbstan.cli.files.options import ReadOptions
from hbstan.cli.files.selection import Filter, complete, selected
from hbstan.cli.files.sheet import HEAD_ROWS, folded
from hbstan.cli.files.totals import Rows, TotalsFilter, total_columns
from hbstan.errors import DataError, suggestion
from hbstan.tables import totals

_FIRST_CHUNK_CELLS = 5_000_000


class Reader:
    def __init__(self, path: Path, wanted: Sequence[str], options: ReadOptions, note: Note) -> None:
        self.options, self.note, self.ledger = options, note, Ledger()
        self.sheet = open_sheet(path, [*wanted, *(each.column for each in options.where)], options, self.ledger)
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
            raise DataError(f"There is no column {name!r}. {suggestion(name, names)}{self._where_it_may_be(name)}")
        if len(found) > 1:
            raise DataError(f"There are {len(found)} columns named {name!r}. Rename all but one.")
        return found[0]

    def _where_it_may_be(self, name: Any) -> str:
        if folded(name).startswith("column ") and self.options.header_rows is None:
            return " If the file has no header, pass --no-header."
        return ""

    def others(self, used: Sequence[Any]) -> list[str]:
        """The remaining columns, less those that --where fixes and unnamed ones that are empty or number rows."""
        fixed = [each.column for each in self.options.where if not each.negated]
        fixed = [name for name in fixed if list(map(folded, fixed)).count(folded(name)) == 1]
        taken, kept = {self.position(name) for name in (*used, *fixed)}, []
        for position, name in enumerate(self.sheet.names):
            if position in taken:
                continue
            if self.options.header_rows != 0 and (name == f"column {position + 1}" or name.startswith("Unnamed: ")):
                cells = self._head(position)
                if all(map(str.isdigit, cells)) and len(set(cells)) == len(cells) and (position == 0 or not cells):
                    self.ledger.leave_out("without a name", [position + 1], "column")
                    continue
            kept.append(name)
        return kept

    def _head(self, position: int) -> list[str]:
        return [cell for row in self.sheet.head if position < len(row) and (cell := row[position].strip())]

    def chunks(
        self, roles: Mapping[Any, Role], known: Mapping[Any, Any] | None = None, levels: Sequence[Any] = ()
    ) -> Iterator[pd.DataFrame]:
        """The columns, under the names that `roles` gives them.

        `known` labels are spellings to check against. `levels` are columns of counts of which some may be totals.
        """
        keys = [name for name, role in roles.items() if role in ("label", "category", "outcome", "copy")]
        counts = [name for name, role in roles.items() if role in ("count", "weight")]
        needed = [name for name, role in roles.items() if role != "copy"]
        without_totals = TotalsFilter(counts, keys, self.options.totals, self.ledger)
        unwanted = None
        for chunk in without_totals(self._typed(roles, known or {}, bool(counts))):
            chunk = complete(chunk, needed, self.ledger) if self.options.drop_missing else chunk
            if len(chunk):
                if unwanted is None:
                    unwanted = total_columns(chunk[list(levels)], self.options.totals, self.ledger)
                yield chunk.drop(columns=unwanted) if unwanted else chunk
        self.ledger.report(self.note)
        if unwanted is None:
            raise DataError("The file has a header but no rows to use.")

    def _typed(self, roles: Mapping[Any, Role], known: Mapping[Any, Any], has_counts: bool) -> Iterator[Rows]:
        positions = {name: self.position(name) for name in roles}
        columns = {name: self._column(name, role, known.get(name, ())) for name, role in roles.items()}
        filters = self._filters()
        watched = self._watched(set(positions.values())) if has_counts or self.sheet.reads_every_column else []
        wanted = list(dict.fromkeys([*positions.values(), *watched, *(each.position for each in filters)]))
        chunks = selected(self.sheet.read(wanted), filters, self.ledger)
        for cells in _with_a_large_start(chunk for chunk in chunks if len(chunk)):
            values = {name: column.read(cells[positions[name]]) for name, column in columns.items()}
            yield Rows(pd.DataFrame(values, cells.index), cells[watched])
        for column in columns.values():
            column.finish()

    def _column(self, name: Any, role: Role, known: Any) -> Column:
        if role in ("count", "weight") and self.position(name) in self.sheet.merged:
            raise DataError(f"Column {name!r} has a count in cells merged over several rows. Give each row its own.")
        return Column(name, role, known, self.sheet.delimiter, self.options, self.ledger)

    def _filters(self) -> list[Filter]:
        filters = []
        for position in dict.fromkeys(self.position(each.column) for each in self.options.where):
            conditions = [each for each in self.options.where if self.position(each.column) == position]
            column = self._column(self.sheet.names[position], "label", [each.value for each in conditions])
            filters.append(Filter(position, column, conditions))
        return filters

    def _watched(self, used: set[int]) -> list[int]:
        """The columns without a role that could name a total, or slice the table: text, and numbers that repeat."""

        def is_watched(position: int) -> bool:
            cells = self._head(position)
            if all(map(looks_numeric, cells)):
                return len(set(cells)) <= len(cells) / 2 or not cells
            return self.sheet.reads_every_column or len(set(cells)) < HEAD_ROWS

        unused = (position for position in range(min(len(self.sheet.names), HEAD_ROWS)) if position not in used)
        return list(itertools.islice(filter(is_watched, unused), totals.MOST_OTHER_COLUMNS))


def _with_a_large_start(chunks: Iterator[pd.DataFrame]) -> Iterator[pd.DataFrame]:
    """Join the first chunks, so that what is decided from the first rows does not depend on a format's block size."""
    start: list[pd.DataFrame] = []
    rows = 0
    for chunk in chunks:
        start.append(chunk)
        rows += len(chunk)
        if rows > totals.MOST_ROWS or rows * chunk.shape[1] > _FIRST_CHUNK_CELLS:
            break
    if start:
        yield start.pop() if len(start) == 1 else pd.concat(start)
    start.clear()
    yield from chunks
