"""Recognise a file's format by its content, and open it as a sheet."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from hbstan.errors import DataError
from hbstan.files.delimited import delimited
from hbstan.files.sheet import HEAD_ROWS, Sheet, column_names, folded, header_row
from hbstan.files.sources import Note

MOST_EXCEL_BYTES = 200_000_000
_CHUNK_CELLS = 4_000_000


def open_sheet(path: Path, wanted: Sequence[str], encoding: str | None, sheet: str | None, note: Note) -> Sheet:
    with open(path, "rb") as file:
        magic = file.read(4)
    if magic == b"PAR1":
        return _parquet(path)
    if magic in (b"PK\x03\x04", b"\xd0\xcf\x11\xe0"):
        return _excel(path, wanted, sheet)
    return delimited(path, wanted, encoding, note)


def _cell_text(value: Any) -> str:
    if isinstance(value, float) and value.is_integer():
        return str(int(value))
    return re.sub(r" 00:00:00$", "", str(value)) if not isinstance(value, str) else value


def _excel(path: Path, wanted: Sequence[str], sheet: str | None) -> Sheet:
    from python_calamine import CalamineError, CalamineWorkbook

    if path.stat().st_size > MOST_EXCEL_BYTES:
        raise DataError(f"The workbook is past the limit of {MOST_EXCEL_BYTES:,} bytes. Save it as CSV.")
    try:
        with open(path, "rb") as file:
            book = CalamineWorkbook.from_filelike(file)
        titles = [title for title in book.sheet_names if sheet is None or folded(title) == folded(sheet)]
        tables = {
            title: book.get_sheet_by_name(title, load_merged_cells=False).to_python(skip_empty_area=False)
            for title in titles
        }
    except CalamineError as error:
        raise DataError(f"The file is not a readable workbook ({error}). If it is a zip archive, unpack it.") from error
    heads = {title: [list(map(_cell_text, row)) for row in rows[:HEAD_ROWS]] for title, rows in tables.items() if rows}
    headers = {title: header_row(head, wanted) for title, head in heads.items()}
    best = [title for title, (_, found) in headers.items() if found == max(found for _, found in headers.values())]
    if len(best) != 1:
        raise DataError(
            f"Choose a sheet that holds the table with --sheet: {', '.join(map(repr, best or book.sheet_names))}."
        )
    start, head = headers[best[0]][0], heads[best[0]]
    names = column_names(head[start])
    body = [list(map(_cell_text, row)) for row in tables[best[0]][start + 1 :]]
    frame = pd.DataFrame(body, pd.RangeIndex(start + 2, start + 2 + len(body), name="line"), names, dtype=str)
    return Sheet(names, lambda _: iter([frame]), head=head[start + 1 :])


def _parquet(path: Path) -> Sheet:
    from pyarrow import parquet

    schema = parquet.read_schema(path)
    names = [name for name in schema.names if not name.startswith("__index_level_")]

    def read(columns: list[str]) -> Iterator[pd.DataFrame]:
        start = 1
        with parquet.ParquetFile(path, read_dictionary=columns, pre_buffer=False, buffer_size=2**20) as file:
            for batch in file.iter_batches(max(_CHUNK_CELLS // len(columns), 1), columns=columns):
                yield batch.to_pandas(ignore_metadata=True).set_axis(pd.RangeIndex(start, start + len(batch)))
                start += len(batch)

    return Sheet(names, read)
