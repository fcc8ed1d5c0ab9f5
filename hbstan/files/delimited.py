"""Stream the rows of CSV and TSV files."""

import csv
import io
import itertools
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from hbstan.errors import DataError
from hbstan.files.sheet import HEAD_ROWS, Sheet, column_names, header_row
from hbstan.files.sources import Note, open_bytes, text_head

_CHUNK_BYTES = 2**24


def delimited(path: Path, wanted: Sequence[str], encoding: str | None, note: Note) -> Sheet:
    text, encoding = text_head(path, encoding, note)
    candidates = []
    for delimiter in ",;\t|":
        reader = csv.reader(io.StringIO(text, newline=None), delimiter=delimiter)
        rows, lines = zip(*[(row, reader.line_num) for row in itertools.islice(reader, HEAD_ROWS)] or [([], 0)])
        start, found = header_row(list(rows), wanted)
        agreeing = sum(len(row) == len(rows[start]) > 1 for row in rows[start:])
        candidates.append(((found, agreeing), delimiter, list(rows[start:]), lines[start]))
    _, delimiter, (header, *head), skip = max(candidates, key=lambda candidate: candidate[0])
    # A separator at the end of every data row, but not of the header, is not a column.
    filled = [row for row in head if len(row) > 1]
    while filled and all(len(row) > len(header) and not row[len(header)].strip() for row in filled):
        header = [*header, ""]
    names = column_names(header)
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
