"""Write result tables as aligned text, CSV or JSON."""

import csv
import io
import itertools
import unicodedata
from collections.abc import Iterable
from typing import Any, TextIO

import numpy as np
import pandas as pd

from hbstan.tables.display import displayed

MOST_PRINTED_ROWS = 1000
_FORMULA = r"\s*[=+\-@]|[\t\r]"
_NUMBER = r"[+-]?\d+(\.\d*)?"


def write_tables(tables: Iterable[pd.DataFrame], stream: TextIO, form: str) -> None:
    """Successive pieces of one table, as "table", "csv", "tsv" or "json"."""
    if form == "table":
        return _write_text(tables, stream)
    stream.write("[" * (form == "json"))
    for number, table in enumerate(map(_flat, tables)):
        if form == "json":
            records = table.to_json(orient="records", double_precision=15, date_format="iso", default_handler=str)
            stream.write("," * (number > 0) + records[1:-1])
        else:
            _write_delimited(table, stream, "\t" if form == "tsv" else ",", header=not number)
    stream.write("]\n" * (form == "json"))


def _write_delimited(table: pd.DataFrame, stream: TextIO, delimiter: str, header: bool) -> None:
    """Arrow formats numbers far faster than pandas does, but it quotes all text or none."""
    import pyarrow as pa
    from pyarrow import csv as arrow_csv

    if header:
        csv.writer(stream, delimiter=delimiter, lineterminator="\n").writerow(_inert(table.columns.to_series()))
    columns = [_inert(values) for _, values in table.items()]
    quoted = any(values.str.contains(f'["\r\n{delimiter}]').any() for values in columns if values.dtype == "str")
    options = arrow_csv.WriteOptions(
        include_header=False, delimiter=delimiter, quoting_style="needed" if quoted else "none"
    )
    text = io.BytesIO()
    arrow_csv.write_csv(pa.table({str(place): values for place, values in enumerate(columns)}), text, options)
    stream.write(text.getvalue().decode())


def _flat(table: pd.DataFrame) -> pd.DataFrame:
    """With the index as columns. A label column that shares a result's name gains a suffix."""
    names = [f"{name}_label" if name in table.columns else name or "row" for name in table.index.names]
    return table.rename_axis(names).reset_index()


def _inert(values: pd.Series) -> Any:
    """A leading apostrophe stops a spreadsheet from running a label as a formula."""
    if values.dtype.kind in "iuf":
        return values
    texts = values.astype(str)
    return texts.mask(texts.str.match(_FORMULA, na=False) & ~texts.str.fullmatch(_NUMBER, na=False), "'" + texts)


def _width(text: str) -> int:
    if text.isascii():
        return len(text)
    return sum(0 if unicodedata.combining(c) else 1 + (unicodedata.east_asian_width(c) in "WF") for c in text)


def _write_text(tables: Iterable[pd.DataFrame], stream: TextIO) -> None:
    pieces = iter(tables)
    table = next(pieces)
    hidden = sum(map(len, itertools.chain([table], pieces))) - min(len(table), MOST_PRINTED_ROWS)
    shown = displayed(table.iloc[:MOST_PRINTED_ROWS])
    rows = [list(shown.columns), *shown.to_numpy().tolist()]
    widths = np.array([list(map(_width, row)) for row in rows])
    for row, gaps in zip(rows, widths.max(axis=0) - widths):
        cells = (
            cell + " " * gap if column < table.index.nlevels else " " * gap + cell
            for column, (cell, gap) in enumerate(zip(row, gaps))
        )
        stream.write("  ".join(cells).rstrip() + "\n")
    if hidden:
        stream.write(f"... and {hidden:,} more rows. Use --output or --format csv for them all.\n")
