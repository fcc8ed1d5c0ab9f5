"""Recognise a file's format by its content, and open it as a sheet."""

import re
import struct
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from hbstan.cli.files.delimited import delimited
from hbstan.cli.files.ledger import Ledger
from hbstan.cli.files.numbers import as_cell
from hbstan.cli.files.options import ReadOptions
from hbstan.cli.files.sheet import HEAD_ROWS, Sheet, column_names, gathered
from hbstan.cli.files.sources import is_gzipped, open_bytes, read_ahead
from hbstan.errors import DataError, OptionError

MOST_EXCEL_BYTES = 200_000_000
MOST_WHOLE_FILE_BYTES = 2_000_000_000
_CHUNK_CELLS = 4_000_000
_START = rb"(?:\xef\xbb\xbf)?\s*"
_SIGNATURES = {
    "Parquet": rb"PAR1[\x00-\x1f]",
    "a workbook": rb"PK\x03\x04|\xd0\xcf\x11\xe0",
    "Stata": rb"<stata_dta>|[\x66-\x73][\x00-\x02]\x01",
    "SPSS": rb"\$FL[23]",
    "JSON lines": _START + rb'\{\s*".*\}[ \t]*(?:\r?\n|$)',
    "JSON, but not one object to a line": _START + rb'(?:\[\s*[{\[]|\{\s*")',
    "ARFF": _START + rb"(?:%.*\n\s*)*@(?i:relation)\s",
    "HTML or XML": _START + rb"<(?i:\?xml|!doctype|html|table)",
    "SAS": rb"\x00{12}\xc2\xea\x81\x60|HEADER RECORD\*{7}",
    "R data": rb"RD[ABX][23]\n|X\n\x00\x00",
    "Arrow or Feather": rb"ARROW1\x00|FEA1",
    "SQLite": rb"SQLite format 3\x00",
    "HDF5": rb"\x89HDF",
    "MATLAB": rb"MATLAB \d\.\d MAT-file",
    "NumPy": rb"\x93NUMPY",
    "a Python pickle": rb"\x80[\x02-\x05]",
    "PDF": rb"%PDF-",
    "compressed by bzip2, xz, zstd or 7-Zip": rb"BZh\d1AY|\xfd7zXZ|\x28\xb5\x2f\xfd|7z\xbc\xaf",
}


def open_sheet(path: Path, wanted: Sequence[str], options: ReadOptions, ledger: Ledger) -> Sheet:
    wanted = () if options.transpose else wanted
    with open_bytes(path) as file:
        start = file.read(2**16) + file.readline(2**24)
    form = next((name for name, signature in _SIGNATURES.items() if re.match(signature, start)), None)
    if form is None:
        sheet = delimited(path, wanted, options, ledger)
    elif form not in (*_TYPED, "a workbook"):
        raise DataError(f"The file is {form}, which hbstan does not read. Save the table as CSV or Parquet.")
    elif is_gzipped(path) and form != "JSON lines":
        raise DataError(f"The file is {form}, gzipped. Unpack it.")
    elif form == "a workbook":
        from hbstan.cli.files.workbook import workbook

        _check_size(path, form, MOST_EXCEL_BYTES)
        sheet = workbook(path, wanted, options, ledger)
    elif options.skip or options.header_rows not in (None, 1):
        raise OptionError(f"The file is {form}, which has no header lines. Leave out --skip and --no-header.")
    else:
        sheet = _TYPED[form](path)
    return _transposed(sheet, has_header=options.header_rows != 0) if options.transpose else sheet


def _check_size(path: Path, form: str, limit: int) -> None:
    if path.stat().st_size > limit:
        raise DataError(f"The file is {form}, and is past the limit of {limit:,} bytes. Save it as CSV or Parquet.")


def _parquet(path: Path) -> Sheet:
    from pyarrow import parquet

    names = [name for name in parquet.read_schema(path).names if not name.startswith("__index_level_")]

    def batches(positions: list[int], rows: int) -> Iterator[pd.DataFrame]:
        columns, start = [names[position] for position in positions], 1
        with parquet.ParquetFile(path, read_dictionary=columns, pre_buffer=False, buffer_size=2**20) as file:
            for batch in read_ahead(file.iter_batches(rows, columns=columns)):
                cells = batch.select(columns).to_pandas(ignore_metadata=True).set_axis(positions, axis=1)
                yield cells.set_axis(pd.RangeIndex(start, start + len(batch)))
                start += len(batch)

    with parquet.ParquetFile(path, pre_buffer=False, buffer_size=2**16) as file:
        first = next(file.iter_batches(HEAD_ROWS, columns=names[:HEAD_ROWS]), None)
    head = [] if first is None else _as_text(first.to_pandas(ignore_metadata=True))
    return Sheet(
        names,
        lambda positions: batches(positions, max(_CHUNK_CELLS // len(positions), 1)),
        head,
        reads_every_column=False,
    )


def _as_text(table: pd.DataFrame) -> list[list[str]]:
    return [[str(as_cell(cell)) for cell in row] for row in table.head(HEAD_ROWS).to_numpy(dtype=object)]


def _in_memory(names: list[str], table: pd.DataFrame) -> Sheet:
    cells = table.set_axis(range(len(names)), axis=1).set_axis(pd.RangeIndex(1, len(table) + 1))
    return Sheet(column_names(names), lambda _: iter([cells]), _as_text(cells))


def _read_whole(form: str, read: Callable[[Path], pd.DataFrame]) -> Callable[[Path], Sheet]:
    def open_it(path: Path) -> Sheet:
        _check_size(path, form, MOST_WHOLE_FILE_BYTES)
        try:
            table = read(path)
        except (ValueError, struct.error) as error:
            raise DataError(f"The file is {form}, but cannot be read: {' '.join(str(error).split())[:200]}") from error
        for name in table.select_dtypes("category"):  # numbers, of which only some may have value labels
            table[name] = table[name].astype(object).map(as_cell).astype(object)
        return _in_memory(list(map(str, table.columns)), table)

    return open_it


def _stata(path: Path) -> pd.DataFrame:
    return pd.read_stata(path, compression=None)


def _spss(path: Path) -> pd.DataFrame:
    try:
        import pyreadstat
    except ImportError:
        raise DataError('The file is SPSS, which needs an extra: pip install "hbstan[spss]".') from None
    try:
        return pd.read_spss(path)
    except (pyreadstat.ReadstatError, pyreadstat.PyreadstatError) as error:
        raise ValueError(error) from error


def _json_lines(path: Path) -> pd.DataFrame:
    from pyarrow import json

    with open_bytes(path) as file:
        table = json.read_json(file).to_pandas()
    # JSON has no dates, so what Arrow took for them is text.
    return table.astype(dict.fromkeys(table.select_dtypes("datetime"), str))


_TYPED: dict[str, Callable[[Path], Sheet]] = {
    "Parquet": _parquet,
    "Stata": _read_whole("Stata", _stata),
    "SPSS": _read_whole("SPSS", _spss),
    "JSON lines": _read_whole("JSON lines", _json_lines),
}


def _transposed(sheet: Sheet, has_header: bool) -> Sheet:
    """The first column becomes the header, and the header becomes the first column."""
    table = gathered(sheet.read(list(range(len(sheet.names)))))
    is_text = all(dtype == "str" for dtype in table.dtypes)
    cells: Any = (table if is_text else table.astype(object).map(as_cell)).to_numpy(dtype=object).T
    turned = pd.DataFrame(cells[1:], dtype=object)
    if has_header:
        turned.insert(0, "header", sheet.names[1:])
    result = _in_memory([*sheet.names[:1] * has_header, *map(str, cells[0])], turned)
    return Sheet(result.names, result.read, result.head, sheet.delimiter)
