"""Tell the data rows of a text file or a worksheet from what people put between and after them."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from hbstan.arrays import Array
from hbstan.cli.files.header import Header, Row, padded, width
from hbstan.cli.files.ledger import Ledger
from hbstan.cli.files.numbers import looks_numeric
from hbstan.cli.files.options import ReadOptions
from hbstan.cli.files.sheet import marking_the_last
from hbstan.errors import DataError

_REMARK = r"^[#*]|: "
_SENTENCE = r"(\S+ ){3}"


@dataclass(frozen=True)
class Block:
    """Successive lines: those with as many cells as the header, and by line number those without."""

    cells: pd.DataFrame
    ragged: dict[int, Row] = field(default_factory=dict)


def ragged_error(line: int, row: Row, header: Header, delimiter: str) -> DataError:
    return DataError(
        f"Line {line} has {len(row)} cells, but the header has {len(header.names)}: {delimiter.join(row)[:60]!r}. "
        f"Put quotes round any value that contains {delimiter!r}, and give every row all its cells."
    )


def _texts(cells: pd.DataFrame) -> pd.DataFrame:
    return cells.astype(str).apply(lambda column: column.str.strip(" \t\xa0\ufeff"))


class DataRows:
    """Every line is yielded, entered in the ledger, or refused."""

    def __init__(self, header: Header, delimiter: str, options: ReadOptions, ledger: Ledger) -> None:
        self.header, self.delimiter, self.options, self.ledger = header, delimiter, options, ledger
        self.header_rows = padded(header.rows, len(header.names))
        self.gaps = np.empty(0, dtype=int)  # the blank lines that no row of data has followed yet

    def __call__(self, blocks: Iterator[Block]) -> Iterator[pd.DataFrame]:
        held = None  # the lines after the last row of data, which are footnotes unless more data follow
        for block, is_last in marking_the_last(blocks):
            block = self._without_filler(block)
            if held is not None and (len(held.cells) or held.ragged):
                block = Block(pd.concat([held.cells, block.cells]), held.ragged | block.ragged)
            lone = self._lone_cells(block.cells)
            if (start := self._next_table(block, lone)) is not None:
                self.ledger.remark(f"Left out everything from line {start}, as another table follows.")
                block, is_last = _part(block, 0, start), True
                lone = lone[lone < start]
            data = block.cells.index.difference(lone) if len(lone) else block.cells.index
            end = data[-1] + 1 if len(data) else 0
            body, held = _part(block, 0, end), _part(block, end, np.inf)
            for line, row in body.ragged.items():
                raise ragged_error(line, row, self.header, self.delimiter)
            self.gaps = self.gaps[self.gaps >= end]
            yield body.cells
            if is_last:
                yield self._without_footnotes(held)
                return

    def _without_filler(self, block: Block) -> Block:
        """Without blank lines and repeated headers."""
        cells, starts = block.cells, {"", *(cell for row in self.header_rows for cell in row[:1])}
        blank, repeated = [line for line, row in block.ragged.items() if not width(row)], []
        ragged = {line: row for line, row in block.ragged.items() if width(row)}
        names = self.header_rows[0] if self.header_rows else []
        suspect = cells[0].astype(str).str.strip(" \t\xa0\ufeff").isin([*starts, *names[:50]])
        if suspect.any():
            texts = _texts(cells[suspect])
            is_blank = (texts == "").all(axis=1)
            blank += texts.index[is_blank].tolist()
            for row in self.header_rows:
                repeated += texts.index[(texts == row).all(axis=1) & ~is_blank].tolist()
            self._check_order(texts.drop(repeated), names)
            cells = cells.drop([*texts.index[is_blank], *repeated])
        self.gaps = np.union1d(self.gaps, np.array(blank, dtype=int))
        self.ledger.leave_out("as blank", sorted(blank))
        self.ledger.leave_out("as repeats of the header", sorted(set(repeated)))
        return Block(cells, ragged)

    def _check_order(self, texts: pd.DataFrame, names: Row) -> None:
        for line, row in texts[texts.isin(names).all(axis=1)].head(100).iterrows():
            if sorted(row) == sorted(names) and not any(map(looks_numeric, names)):
                raise DataError(
                    f"Line {line} repeats the header with its columns in another order. Put them in one order."
                )

    def _lone_cells(self, cells: pd.DataFrame) -> Array:
        """The lines with only a first cell, which a spreadsheet may have padded from a title or a footnote."""
        if cells.shape[1] < 2 or not (empty := cells[1] == "").any():
            return np.empty(0, dtype=int)
        return cells.index[empty][(cells[empty].iloc[:, 1:] == "").all(axis=1)].to_numpy()

    def _next_table(self, block: Block, lone: Array) -> int | None:
        """The line from which the file holds another table: after a blank line, perhaps a title, and a new header."""
        if not len(self.gaps) or not self.header_rows:
            return None
        wide = {line: row for line, row in block.ragged.items() if len(row) > 1}
        titles = np.union1d(lone, [line for line in block.ragged if line not in wide])
        rows = np.union1d(block.cells.index.difference(lone), list(wide)).astype(int)
        gaps = self.gaps[self.gaps < rows.max(initial=0)]
        following = rows[np.searchsorted(rows, gaps)]
        set_apart = (np.searchsorted(titles, gaps) < np.searchsorted(titles, following)) | np.isin(
            following, list(wide)
        )
        names = [name or None for name in self.header_rows[0]]
        has_a_name = (_texts(block.cells.loc[block.cells.index.intersection(following)]) == names).any(axis=1)
        suspect = set_apart | np.isin(following, has_a_name.index[has_a_name])
        for gap, line, is_set_apart in zip(gaps[suspect], following[suspect], set_apart[suspect]):
            row = [str(cell).strip() for cell in (wide[line] if line in wide else block.cells.loc[line])]
            shares_a_name = any(cell == name and not looks_numeric(cell) for cell, name in zip(row, names))
            is_all_text = is_set_apart and self.header.has_numbers and not any(map(looks_numeric, row))
            if (shares_a_name or is_all_text) and not any(re.search(_REMARK, cell) for cell in row[:1]):
                if line == rows[-1] and not shares_a_name:
                    break  # with no rows beneath it, it is a footnote
                self._check_a_table_was_chosen(line)
                return int(gap)
        return None

    def _check_a_table_was_chosen(self, line: int) -> None:
        if self.options.skip is None:
            raise DataError(
                f"The file holds more than one table: line {line} starts another. Choose one with "
                f"--skip {self.header.line - 1} or --skip {line - 1}."
            )

    def _without_footnotes(self, rest: Block) -> pd.DataFrame:
        """What follows the last full row is a footnote from a blank line, or from text that reads as one."""
        lines = {line: [str(cell)] for line, cell in rest.cells[0].items()} | rest.ragged
        start = np.inf
        for line in sorted(lines):
            row, after_a_gap = lines[line], bool((self.gaps < line).any())
            if len(row) > 1 and (looks_numeric(row[-1]) and not re.search(_REMARK, row[0])):
                raise ragged_error(line, row, self.header, self.delimiter)
            reads_as_one = re.search(_REMARK if len(row) > 1 else f"{_REMARK}|{_SENTENCE}", row[0])
            if after_a_gap or reads_as_one or (len(row) == 1 and line in rest.ragged):
                start = min(start, line)
            elif line < start and line in rest.ragged:
                raise ragged_error(line, row, self.header, self.delimiter)
        footnotes = [f"{line} ({lines[line][0][:40]!r})" for line in sorted(lines) if line >= start]
        self.ledger.leave_out("as footnotes", footnotes)
        return rest.cells[rest.cells.index < start]


def _part(block: Block, start: float, stop: float) -> Block:
    first, last = block.cells.index.searchsorted([start, stop])
    ragged = {line: row for line, row in block.ragged.items() if start <= line < stop}
    return Block(block.cells.iloc[first:last], ragged)
