"""Stream the rows of text files whose cells are parted by commas, semicolons, tabs, bars or spaces."""

import csv
import io
import itertools
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from hbstan.arrays import Array
from hbstan.cli.files.header import Head, Header, Row, header_position, read_header, width
from hbstan.cli.files.ledger import Ledger
from hbstan.cli.files.options import ReadOptions
from hbstan.cli.files.rows import Block, DataRows, ragged_error
from hbstan.cli.files.sheet import HEAD_ROWS, Sheet
from hbstan.cli.files.sources import open_bytes, read_ahead, text_head
from hbstan.errors import DataError

_CHUNK_BYTES = 2**24
_MOST_RAGGED_LINES = 100_000
_PROSE_PER_LOOKALIKE = 10
_MOST_CELL_CHARACTERS = 2**24
_DELIMITERS = "\t;|, "  # of two that fit as well, the first is less likely to be part of the data
_BREAK = r"\r\n|\r|\n"


@dataclass(frozen=True)
class _Text:
    path: Path
    encoding: str
    delimiter: str
    header: Header

    def body(self) -> Iterator[str]:
        with open_bytes(self.path) as file:
            lines = io.TextIOWrapper(file, self.encoding)
            first = next(lines, "").removeprefix("\ufeff")
            yield from itertools.islice(itertools.chain([first], lines), self.header.first_data_line - 1, None)


def delimited(path: Path, wanted: Sequence[str], options: ReadOptions, ledger: Ledger) -> Sheet:
    csv.field_size_limit(_MOST_CELL_CHARACTERS)
    start, encoding = text_head(path, options.encoding, ledger.remark, options.skip or 0)
    lines = io.StringIO(start, newline=None).readlines()[options.skip or 0 :]
    heads = {delimiter: _head(lines, delimiter, 1 + (options.skip or 0)) for delimiter in _DELIMITERS}
    delimiter = max(heads, key=lambda delimiter: _fit(heads[delimiter], delimiter, wanted))
    _check_quotes(lines[: heads[delimiter].lines[-1]], delimiter, heads[delimiter].lines[0], is_whole=False)
    text = _Text(path, encoding, delimiter, read_header(heads[delimiter], wanted, options, ledger))

    def read(_: list[int]) -> Iterator[pd.DataFrame]:
        blocks = _spaced_blocks(text) if delimiter == " " else _arrow_blocks(text)
        try:
            yield from DataRows(text.header, delimiter, options, ledger)(blocks)
        except UnicodeDecodeError as error:
            raise _wrong_encoding(text) from error

    return Sheet(text.header.names, read, text.header.body, delimiter)


def _records(lines: Iterable[str], delimiter: str, strict: bool = False) -> Any:
    if delimiter == " ":
        lines = (line.replace("\t", " ").strip() + "\n" for line in lines)
    return csv.reader(lines, delimiter=delimiter, skipinitialspace=delimiter == " ", strict=strict)


def _head(lines: list[str], delimiter: str, first_line: int) -> Head:
    records, head = _records(lines, delimiter), Head([], [first_line])
    for row in itertools.islice(records, HEAD_ROWS):
        head.rows.append(row)
        head.lines.append(first_line + records.line_num)
    return head


def _fit(head: Head, delimiter: str, wanted: Sequence[str]) -> tuple[int, bool, int]:
    """The wanted names that a delimiter reveals, then the rows that agree with their header. Spaces come last."""
    if not any(map(width, head.rows)):
        return -1, False, 0
    start, found = header_position(head.rows, wanted)
    agreeing = sum(len(row) == len(head.rows[start]) > 1 for row in head.rows[start:])
    return found, delimiter != " " and agreeing > (len(head.rows) - start) / 2, agreeing


def _check_quotes(lines: Iterable[str], delimiter: str, first_line: int, is_whole: bool = True) -> None:
    """A quote that opens by accident takes in every line up to the next quote, and Arrow does not object."""
    records, done, like_rows, prose = _records(lines, delimiter, strict=True), 0, [], 0
    while True:
        try:
            row = next(records)
            if records.line_num > done + 1 and _is_whole_rows(row, delimiter):
                like_rows.append(first_line + done)
            elif records.line_num > done + 1:
                prose += 1
        except StopIteration:
            break
        except csv.Error as error:
            if is_whole if "end of data" in str(error) else records.line_num > done + 1:
                raise _stray_quote(first_line + done) from error
        done = records.line_num
    # Among many documents of several lines, a few look like rows by chance.
    if len(like_rows) * _PROSE_PER_LOOKALIKE > prose:
        raise _stray_quote(like_rows[0])


def _stray_quote(line: int) -> DataError:
    return DataError(
        f'Line {line} opens a quote (") that takes in the lines after it. '
        'Close it or remove it; a quote within a value is written twice, as in "5"" pipe".'
    )


def _is_whole_rows(record: Row, delimiter: str) -> bool:
    """Whether each of a record's lines could be a row. Prose seldom could, and has a space after its commas."""
    lines = list(filter(None, delimiter.join(record).split("\n")))
    if len(lines) < 2 or len(record) < 2 or delimiter == " ":
        return False
    return all(len(re.findall(rf"{re.escape(delimiter)}(?! )", line)) >= len(record) - 1 for line in lines)


def _frame(rows: Any, lines: Any, size: int) -> pd.DataFrame:
    return pd.DataFrame(rows, pd.Index(lines, dtype=int, name="line"), range(size), dtype=str)


def _spaced_blocks(text: _Text) -> Iterator[Block]:
    size, first_line = len(text.header.names), text.header.first_data_line
    records, done, is_checked = _records(text.body(), " "), 0, False
    while True:
        rows: dict[int, Row] = {}
        for row in itertools.islice(records, max(1, _CHUNK_BYTES // (50 * size))):
            if not is_checked and row and "\n" in "".join(row):
                is_checked = True
                _check_quotes(text.body(), " ", first_line)
            rows[first_line + done], done = row, records.line_num
        if not rows:
            return
        ragged = {line: rows.pop(line) for line in list(rows) if len(rows[line]) != size}
        yield Block(_frame(list(rows.values()), list(rows), size), ragged)


def _arrow_blocks(text: _Text) -> Iterator[Block]:
    """Arrow numbers the records that it reads, and a record with line breaks in its cells takes several lines."""
    size, line = len(text.header.names), text.header.first_data_line
    record, is_checked = line, False
    set_aside: dict[int, str] = {}
    for batch in itertools.chain(_arrow_batches(text, set_aside), [None]):
        cells = _frame([], [], size) if batch is None else batch.to_pandas().set_axis(range(size), axis=1)
        odd = np.array(sorted(set_aside), dtype=int) - record
        odd = odd if batch is None else odd[odd - np.arange(len(odd)) < len(cells)]  # Arrow reads ahead
        odd_texts = [set_aside.pop(record + position) for position in odd]
        is_full = np.ones(len(cells) + len(odd), dtype=bool)
        is_full[odd] = False
        heights = np.ones(len(is_full), dtype=int)
        heights[odd] += np.array([len(re.findall(_BREAK, each)) for each in odd_texts], dtype=int)
        if batch is not None and (breaks := _line_breaks(batch)) is not None:
            heights[is_full] += breaks
        if heights.sum() > len(heights) and not is_checked:
            is_checked = True
            _check_quotes(text.body(), text.delimiter, text.header.first_data_line)
        starts = line + np.cumsum(heights) - heights
        ragged = {int(start): _cells_of(each, text.delimiter) for start, each in zip(starts[odd], odd_texts)}
        yield Block(cells.set_axis(pd.Index(starts[is_full], name="line")), ragged)
        record, line = record + len(heights), line + int(heights.sum())


def _cells_of(record: str, delimiter: str) -> Row:
    return next(_records(io.StringIO(record, newline=None), delimiter), [])


def _line_breaks(batch: Any) -> Array | None:
    """How many each row's cells hold, or None if there are none, which a scan of the bytes shows quickly."""
    from pyarrow import compute

    broken = [column for column in batch.columns if _has_a_break(column.buffers()[2])]
    breaks = [compute.count_substring_regex(column, _BREAK).to_numpy() for column in broken]
    return np.sum(breaks, axis=0) if breaks else None


def _has_a_break(buffer: Any) -> bool:
    content = b"" if buffer is None else buffer.to_pybytes()
    return b"\n" in content or b"\r" in content


def _arrow_batches(text: _Text, set_aside: dict[int, str]) -> Iterator[Any]:
    """Records with the wrong number of cells go into `set_aside`, by number."""
    import pyarrow as pa
    from pyarrow import csv as arrow_csv

    ragged: list[Any] = []

    def put_aside(row: Any) -> str:
        set_aside[row.number] = row.text
        if row.text.strip(f"{text.delimiter} \t"):
            ragged.append(row)
        return "skip" if len(ragged) < _MOST_RAGGED_LINES else "error"

    keys = [str(position) for position in range(len(text.header.names))]
    reading = arrow_csv.ReadOptions(
        column_names=keys,
        skip_rows=text.header.first_data_line - 1,
        encoding=text.encoding,
        block_size=_CHUNK_BYTES,
        use_threads=False,
    )
    parsing = arrow_csv.ParseOptions(
        delimiter=text.delimiter, newlines_in_values=True, ignore_empty_lines=False, invalid_row_handler=put_aside
    )
    converting = arrow_csv.ConvertOptions(column_types=dict.fromkeys(keys, pa.string()))
    try:
        with open_bytes(text.path) as file:
            yield from read_ahead(arrow_csv.open_csv(file, reading, parsing, converting))
    except pa.ArrowInvalid as error:
        if re.search("Empty CSV|Could not skip", str(error)) and not text.header.body:
            return
        if "UTF8" in str(error):
            raise _wrong_encoding(text) from error
        _check_quotes(text.body(), text.delimiter, text.header.first_data_line)
        if "columns" in str(error) and ragged:
            row = _cells_of(ragged[0].text, text.delimiter)
            raise ragged_error(ragged[0].number, row, text.header, text.delimiter) from error
        raise


def _wrong_encoding(text: _Text) -> DataError:
    return DataError(f"The file is not all {text.encoding} text. Name its encoding, as in --encoding windows-1252.")
