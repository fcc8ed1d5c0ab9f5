"""Read a table from an Excel or OpenDocument workbook."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import pandas as pd
import python_calamine as calamine

from hbstan.cli.files.header import Head, header_position, read_header, width
from hbstan.cli.files.ledger import Ledger
from hbstan.cli.files.numbers import as_cell, looks_numeric
from hbstan.cli.files.options import ReadOptions
from hbstan.cli.files.rows import Block, DataRows
from hbstan.cli.files.sheet import HEAD_ROWS, Sheet, folded
from hbstan.errors import DataError


def workbook(path: Path, wanted: Sequence[str], options: ReadOptions, ledger: Ledger) -> Sheet:
    try:
        with open(path, "rb") as file:
            book = calamine.CalamineWorkbook.from_filelike(file)
        rows, merged = _cells(book, _chosen_title(book, wanted, options))
    except calamine.CalamineError as error:
        raise DataError(f"The file is not a readable workbook ({error}). If it is a zip archive, unpack it.") from error
    header = read_header(_head(rows, options), wanted, options, ledger)
    body = rows[header.first_data_line - 1 :]
    lines = pd.RangeIndex(header.first_data_line, header.first_data_line + len(body), name="line")
    cells = pd.DataFrame(body, lines, range(len(header.names)), dtype=object)

    def read(_: list[int]) -> Iterator[pd.DataFrame]:
        return DataRows(header, ",", options, ledger)(iter([Block(cells)]))

    numbers = frozenset(column for row, column in merged if row >= header.first_data_line - 1)
    return Sheet(header.names, read, header.body, merged=numbers)


def _head(rows: list[list[Any]], options: ReadOptions) -> Head:
    skip = options.skip or 0
    texts = [[str(as_cell(cell)) for cell in row] for row in rows[skip : skip + HEAD_ROWS]]
    return Head(texts, list(range(skip + 1, skip + len(texts) + 2)))


def _chosen_title(book: Any, wanted: Sequence[str], options: ReadOptions) -> str:
    """The sheet that was named, or else the one visible sheet that has most of the wanted columns."""
    sheets = [sheet for sheet in book.sheets_metadata if sheet.typ == calamine.SheetTypeEnum.WorkSheet]
    visible = [sheet.name for sheet in sheets if sheet.visible == calamine.SheetVisibleEnum.Visible]
    titles = visible if options.sheet is None else [s.name for s in sheets if folded(s.name) == folded(options.sheet)]
    if len(titles) > 1:
        found = {}
        for title in titles:
            sheet = book.get_sheet_by_name(title, load_merged_cells=False)
            head = _head(sheet.to_python(skip_empty_area=False, nrows=(options.skip or 0) + HEAD_ROWS), options)
            if any(map(width, head.rows)):
                found[title] = header_position(head.rows, wanted)[1]
        titles = [title for title in found if found[title] == max(found.values())]
    if len(titles) != 1:
        raise DataError(f"Choose a sheet that holds the table with --sheet: {', '.join(map(repr, titles or visible))}.")
    return titles[0]


def _cells(book: Any, title: str) -> tuple[list[list[Any]], list[tuple[int, int]]]:
    """The rows, with merged cells filled down, and the places at which a number was."""
    try:
        sheet = book.get_sheet_by_name(title, load_merged_cells=True)
        ranges = sheet.merged_cell_ranges or []
    except calamine.MergedCellsNotSupported:
        sheet, ranges = book.get_sheet_by_name(title, load_merged_cells=False), []
    rows = [
        [as_cell(cell.value if isinstance(cell, calamine.CellError) else cell) for cell in row]
        for row in sheet.to_python(skip_empty_area=False, preserve_errors=True)
    ]
    numbers = []
    for (top, left), (bottom, _) in ranges:
        if top < min(bottom, len(rows)) and left < len(rows[top]):
            for row in rows[top + 1 : bottom + 1]:
                row[left] = rows[top][left]
            numbers += [(top, left)] * looks_numeric(str(rows[top][left]))
    return rows, numbers
