"""Find a table's header among a file's first rows, and check that it is one, and all of one."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from hbstan.cli.files.ledger import Ledger
from hbstan.cli.files.numbers import MISSING_WORDS, looks_numeric
from hbstan.cli.files.options import ReadOptions
from hbstan.cli.files.sheet import column_names, folded
from hbstan.errors import DataError

_MOST_HEADER_ROWS = 4
_JUDGED_COLUMNS = 50
_UNLIKELY = 0.01  # the chance below which rows so unlike the others are not taken for data

Row = list[str]


@dataclass(frozen=True)
class Head:
    """A file's first rows, and the line on which each starts, with one more for the line after them."""

    rows: list[Row]
    lines: list[int]


@dataclass(frozen=True)
class Header:
    names: list[str]
    rows: list[Row]  # as written
    line: int
    first_data_line: int
    body: list[Row]  # the first rows beneath it

    @cached_property
    def has_numbers(self) -> bool:
        return any(_is_numeric(cells) for cells in _columns(self.body, len(self.names)))


def width(row: Row) -> int:
    return sum(bool(cell.strip()) for cell in row)


def padded(rows: list[Row], size: int) -> list[Row]:
    """Without stray spaces, and with blank cells up to `size`."""
    return [[cell.strip() for cell in row] + [""] * (size - len(row)) for row in rows]


def header_position(rows: list[Row], wanted: Sequence[str]) -> tuple[int, int]:
    """The row with most of the wanted names, and how many. Titles above a header are narrower than the table."""
    widths = list(map(width, rows))
    if not any(widths):
        raise DataError("The file is empty.")
    usual = Counter(width for width in widths if width).most_common(1)[0][0]
    is_wide = [width >= max(usual - 1, min(usual, 2)) for width in widths]
    names = set(map(folded, wanted))
    found = [len(names & set(map(folded, row))) if names else 0 for row in rows]
    position = max(range(len(rows)), key=lambda row: (found[row], is_wide[row]))
    return position, found[position]


def read_header(head: Head, wanted: Sequence[str], options: ReadOptions, ledger: Ledger) -> Header:
    height = 1 if options.header_rows is None else options.header_rows
    if height == 1:
        start = header_position(head.rows, wanted)[0]
    else:  # names cannot say where such a table starts, so it is at the first row that is no lone title
        least = min(2, max(map(width, head.rows), default=0))
        start = header_position(head.rows, ())[0]
        start = next(row for row in range(start + 1) if width(head.rows[row]) >= least)
    stop = min(start + height, len(head.rows))
    rows, body = head.rows[start:stop], head.rows[stop:]
    names = _joined(rows) if rows else [""] * len(body[0])
    header = Header(column_names(_fitted_to(body, names)), rows, head.lines[start], head.lines[stop], body)
    if options.skip is None:
        _check_nothing_above(head, start, header)
    if options.header_rows is None:
        _check_is_header(header)
        _check_is_whole(header, options)
    ledger.leave_out("by --skip", range(1, head.lines[0]))
    ledger.leave_out("above the table", range(head.lines[0], header.line))
    return header


def _joined(rows: list[Row]) -> Row:
    """The top row's names if they are all different, or else each with those beneath it, as in "Voters 2021"."""
    size = max(map(len, rows))
    rows = padded(rows, size)
    if len(rows) == 1 or (all(rows[0]) and len(set(rows[0])) == size):
        return rows[0]
    names, spanning = [], [""] * (len(rows) - 1)
    for *above, own in zip(*rows):
        spanning = [cell or (earlier if own else "") for cell, earlier in zip(above, spanning)]
        names.append(" ".join(dict.fromkeys(filter(None, [*spanning, own]))))
    return names


def _fitted_to(body: list[Row], names: Row) -> Row:
    """With blank names for what only the data rows have: a separator at the end, or R's row numbers."""
    filled = [row for row in body if len(row) > 1]
    while filled and all(len(row) > len(names) and not row[len(names)].strip() for row in filled):
        names = [*names, ""]
    numbers = {row[0] for row in filled if len(row) == len(names) + 1 and row[0].isdigit()}
    return ["", *names] if len(numbers) == len(filled) > 1 else names


def _columns(rows: list[Row], size: int) -> list[list[str]]:
    """The first columns' cells, from the rows that look like the table's."""
    rows = [row for row in rows if len(row) == size and width(row) >= min(size, 2)]
    return [[row[position].strip() for row in rows] for position in range(min(size, _JUDGED_COLUMNS))]


def _is_numeric(cells: list[str]) -> bool:
    present = [cell for cell in cells if cell and cell.lower() not in MISSING_WORDS]
    return sum(map(looks_numeric, present)) > 0.6 * len(present)


def _check_nothing_above(head: Head, start: int, header: Header) -> None:
    """A row of data right above the header means that the file was sorted, or has no header."""
    above = head.rows[start - 1] if start else []
    if header.rows and len(above) == len(header.names) == width(above):
        numeric = list(map(_is_numeric, _columns(header.body, len(above))))
        if any(numeric) and numeric == list(map(looks_numeric, above[: len(numeric)])):
            raise DataError(
                f"Line {header.line} has the columns' names, but the line above it looks like data. "
                f"Move the header to the top, or pass --skip {header.line - 1} to leave out all that is above it."
            )


def _check_is_header(header: Header) -> None:
    """Names are not among their columns' own values."""
    top = [cell.strip() for cell in header.rows[0]]
    body = [row for row in header.body if [cell.strip() for cell in row] != top]
    columns = _columns(body, len(top))
    if len(top) < 2 or not columns[0] or top == list(map(str, range(len(top)))):
        return
    is_number = [looks_numeric(name) and _is_numeric(cells) for name, cells in zip(top, columns)]
    recurs = [bool(name) and name in cells for name, cells in zip(top, columns)]
    if all(np.logical_or(is_number, recurs)) and not all(is_number):
        raise DataError(
            f"Line {header.line} looks like data, not a header: {', '.join(top[:4])[:60]!r}. Pass --no-header, and "
            "call the columns 'column 1', 'column 2' and so on. If it is the header, pass --header-rows 1."
        )


def _check_is_whole(header: Header, options: ReadOptions) -> None:
    """The first rows beneath a header may be more of it: questions, units, or years under spanning names."""
    extra = 1 if _continues_spans(header) else _unlike_the_rest(header, options)
    if extra:
        text = ", ".join(filter(None, header.body[0][:4]))[:60]
        raise DataError(
            f"Line {header.first_data_line} looks like more of the header, not data: {text!r}. "
            f"Pass --header-rows {1 + extra}. If it is data, pass --header-rows 1."
        )


def _continues_spans(header: Header) -> bool:
    """Whether names span columns, and the next row tells those apart, or is blank where no other row is."""
    top = [cell.strip() for cell in header.rows[0]]
    if len(header.body) < 3 or len(header.body[0]) != len(top):
        return False
    row, columns = [cell.strip() for cell in header.body[0]], _columns(header.body[1:], len(top))
    spanned = [at for at in range(1, len(columns)) if top[at] in ("", top[at - 1]) and any(top[:at]) and row[at]]
    if not spanned or not all(any(columns[at]) for at in spanned):
        return False
    is_blank = any(cell in ("", name) and name and all(cells) for cell, name, cells in zip(row, top, columns))
    return is_blank or (len(spanned) > 1 and all(row[at] != row[at - 1] and row.count(row[at]) > 1 for at in spanned))


def _unlike_the_rest(header: Header, options: ReadOptions) -> int:
    """How many leading rows have text in every column of numbers, and a label of their own where labels repeat."""
    size = len(header.names)
    for count in range(min(_MOST_HEADER_ROWS, len(header.body) // 2), 0, -1):
        columns = _columns(header.body[count:], size)
        chances = [_chance_as_data(row, columns, options) if len(row) == size else 1 for row in header.body[:count]]
        leading = [tuple(row) for row in header.body[:count]]
        own_labels = all(len(set(cells)) == count or not any(cells) for cells in zip(*leading)) or header.has_numbers
        if max(chances) < 1 and np.prod(chances) < _UNLIKELY and own_labels:
            return count
    return 0


def _chance_as_data(row: Row, columns: list[list[str]], options: ReadOptions) -> float:
    """1 unless two or more columns speak against the row, and none for it."""
    chances = []
    for cell, cells in zip(map(str.strip, row), columns):
        if not cell or cell.lower() in MISSING_WORDS or cell in options.na_values:
            continue
        uses = Counter(cells)
        if cell in uses or looks_numeric(cell):
            return 1
        if _is_numeric(cells):
            chances.append((1 + sum(not looks_numeric(each) for each in uses if each)) / (1 + len(cells)))
        elif cells and len(uses) <= len(cells) / 2:
            # Good and Turing: a new label is as likely as those that were seen once.
            chances.append((1 + sum(count == 1 for count in uses.values())) / (1 + len(cells)))
    return float(np.prod(chances)) if len(chances) > 1 else 1
