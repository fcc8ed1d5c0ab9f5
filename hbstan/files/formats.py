"""Open CSV, TSV, gzip, Excel and Parquet files, find their header, and stream their rows."""

import csv
import gzip
import io
import itertools
import re
import shutil
import sys
import tempfile
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from hbstan.errors import DataError
from hbstan.tables.examples import example_path

MOST_EXCEL_BYTES = 200_000_000
MOST_COLUMNS = 100_000
_HEAD_BYTES, _HEAD_ROWS = 2**20, 200
_CHUNK_BYTES, _CHUNK_CELLS = 2**24, 4_000_000
Note = Callable[[str], None]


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


def local_file(path: str, cleanup: ExitStack) -> Path:
    """A file that can be read more than once: a pipe is copied, and gzip is left for `open_bytes`."""
    if path.startswith("example:"):
        return example_path(path.removeprefix("example:"))
    if path != "-" and (Path(path).is_file() or not Path(path).exists() or Path(path).is_dir()):
        return Path(path)
    copy = Path(cleanup.enter_context(tempfile.TemporaryDirectory(prefix="hbstan-"))) / "input"
    with sys.stdin.buffer if path == "-" else open(path, "rb") as stream, open(copy, "wb") as target:
        shutil.copyfileobj(stream, target)
    return copy


def open_bytes(path: Path) -> Any:
    with open(path, "rb") as file:
        return gzip.open(path) if file.read(2) == b"\x1f\x8b" else open(path, "rb")  # noqa: SIM115


def text_head(path: Path, encoding: str | None, note: Note) -> tuple[str, str]:
    """The start of a text file, and its encoding."""
    from bs4.dammit import UnicodeDammit

    with open_bytes(path) as file:
        head = file.read(_HEAD_BYTES) + file.readline(16 * _HEAD_BYTES)
        head += b"\0" * (len(head) % 2 if file.read(1) else 0)  # whole UTF-16 characters
    encoding = encoding or UnicodeDammit(head, user_encodings=["utf-8", "windows-1252"]).original_encoding or "utf-8"
    if encoding == "windows-1252":
        note("Read as Windows-1252 text. If labels look wrong, name the file's encoding with --encoding.")
    if "\0" in head.decode(encoding, errors="replace")[:-1]:
        raise DataError("The file is not text, Excel or Parquet. If it is UTF-16 text, pass --encoding utf-16-le.")
    return head.decode(encoding).removeprefix("\ufeff"), encoding


def open_sheet(path: Path, wanted: Sequence[str], encoding: str | None, sheet: str | None, note: Note) -> Sheet:
    with open(path, "rb") as file:
        magic = file.read(4)
    if magic == b"PAR1":
        return _parquet(path)
    if magic in (b"PK\x03\x04", b"\xd0\xcf\x11\xe0"):
        return _excel(path, wanted, sheet)
    return _delimited(path, wanted, encoding, note)


def _header_row(rows: list[list[str]], wanted: Sequence[str]) -> tuple[int, int]:
    """The header's position, and how many wanted names it has. Titles above it are narrower than the table."""
    widths = [sum(bool(cell.strip()) for cell in row) for row in rows]
    if not any(widths):
        raise DataError("The file is empty.")
    found = [len(set(map(folded, wanted)) & set(map(folded, row))) for row in rows]
    if max(found):
        return int(np.argmax(found)), max(found)
    usual = Counter(width for width in widths if width).most_common(1)[0][0]
    return next(row for row, width in enumerate(widths) if width >= max(usual - 1, min(usual, 2))), 0


def _names(header: list[str]) -> list[str]:
    if len(header) > MOST_COLUMNS:
        raise DataError(f"The file has {len(header):,} columns; the limit is {MOST_COLUMNS:,}.")
    return [
        unicodedata.normalize("NFC", name.strip()) or f"column {position + 1}" for position, name in enumerate(header)
    ]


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
    heads = {title: [list(map(_cell_text, row)) for row in rows[:_HEAD_ROWS]] for title, rows in tables.items() if rows}
    headers = {title: _header_row(head, wanted) for title, head in heads.items()}
    best = [title for title, (_, found) in headers.items() if found == max(found for _, found in headers.values())]
    if len(best) != 1:
        raise DataError(
            f"Choose a sheet that holds the table with --sheet: {', '.join(map(repr, best or book.sheet_names))}."
        )
    start, head = headers[best[0]][0], heads[best[0]]
    names, body = _names(head[start]), [list(map(_cell_text, row)) for row in tables[best[0]][start + 1 :]]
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


def _delimited(path: Path, wanted: Sequence[str], encoding: str | None, note: Note) -> Sheet:
    text, encoding = text_head(path, encoding, note)
    candidates = []
    for delimiter in ",;\t|":
        reader = csv.reader(io.StringIO(text, newline=None), delimiter=delimiter)
        rows, lines = zip(*[(row, reader.line_num) for row in itertools.islice(reader, _HEAD_ROWS)] or [([], 0)])
        start, found = _header_row(list(rows), wanted)
        agreeing = sum(len(row) == len(rows[start]) > 1 for row in rows[start:])
        candidates.append(((found, agreeing), delimiter, list(rows[start:]), lines[start]))
    _, delimiter, (header, *head), skip = max(candidates, key=lambda candidate: candidate[0])
    # A separator at the end of every data row, but not of the header, is not a column.
    filled = [row for row in head if len(row) > 1]
    while filled and all(len(row) > len(header) and not row[len(header)].strip() for row in filled):
        header = [*header, ""]
    names = _names(header)
    return Sheet(names, lambda _: _csv_chunks(path, encoding, delimiter, names, skip, note), delimiter, head)


def _csv_chunks(
    path: Path, encoding: str, delimiter: str, names: list[str], skip: int, note: Note
) -> Iterator[pd.DataFrame]:
    import pyarrow as pa
    from pyarrow import csv as arrow_csv

    odd_rows: list[Any] = []

    def set_aside(row: Any) -> str:
        odd_rows.append(row)
        return "skip" if row.actual_columns == 1 or not row.text.strip(f"{delimiter} \t") else "error"

    keys, line = [str(position) for position in range(len(names))], skip
    reading = arrow_csv.ReadOptions(
        column_names=keys, skip_rows=skip, encoding=encoding, block_size=_CHUNK_BYTES, use_threads=False
    )
    parsing = arrow_csv.ParseOptions(
        delimiter=delimiter, newlines_in_values=True, ignore_empty_lines=False, invalid_row_handler=set_aside
    )
    try:
        with open_bytes(path) as file:
            for batch in arrow_csv.open_csv(
                file, reading, parsing, arrow_csv.ConvertOptions(column_types=dict.fromkeys(keys, pa.string()))
            ):
                lines = np.arange(line + 1, line + 1 + len(batch) + len(odd_rows))
                lines = lines[~np.isin(lines, [row.number for row in odd_rows])][: len(batch)]
                line = lines[-1] if len(lines) else line
                frame = batch.to_pandas().set_axis(names, axis=1).set_axis(pd.Index(lines, name="line"))
                for row in odd_rows:  # a lone cell is a footnote only if no data follow it
                    if row.text.strip(f"{delimiter} \t") and (frame[frame.index > row.number] != "").any(axis=None):
                        raise _ragged(row, delimiter)
                yield frame
    except (pa.ArrowInvalid, UnicodeDecodeError) as error:
        if "columns" in str(error) and odd_rows:
            raise _ragged(odd_rows[-1], delimiter) from error
        if "UTF8" in str(error) or isinstance(error, UnicodeDecodeError):
            raise DataError(
                f"The file is not all {encoding} text. Name its encoding, as in --encoding windows-1252."
            ) from error
        if not re.search("Empty CSV|Could not skip", str(error)):
            raise
    for row in odd_rows:
        if row.text.strip(f"{delimiter} \t"):
            note(f"Line {row.number} is taken as a footnote, not data: {row.text[:60]!r}.")


def _ragged(row: Any, delimiter: str) -> DataError:
    return DataError(
        f"Line {row.number} has {row.actual_columns} cells, but the header has {row.expected_columns}: "
        f"{row.text[:60]!r}. Put quotes round any value that contains {delimiter!r}, and give every row all its cells."
    )
