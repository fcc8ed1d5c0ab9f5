"""Write result tables as aligned text, CSV or JSON."""

import csv
import io
import itertools
import json
import re
import unicodedata
from collections.abc import Iterable
from typing import Any, TextIO

import numpy as np
import pandas as pd

from hbstan.tables.display import displayed

MOST_PRINTED_ROWS = 1000
_FORMULA_SIGN = "[=+@＝＋＠－-]"
# Where a semicolon parts cells, a spreadsheet starts a new one after each, and after a tab or a line break.
_CELL_START = "(?:^|[;\t\r\n])"
_FORMULA = re.compile(rf'({_CELL_START})(?![+-]?\d+(?:\.\d*)?(?:$|;))(?=[\s"]*{_FORMULA_SIGN})|^(?=[\t\r])')


def write_tables(tables: Iterable[pd.DataFrame], stream: TextIO, form: str) -> None:
    """Successive pieces of one table, as "table", "csv", "tsv" or "json"."""
    if form == "table":
        return _write_text(tables, stream)
    stream.write("[" * (form == "json"))
    for number, table in enumerate(map(_flat, tables)):
        if form == "json":
            stream.write("," * (number > 0) + _json_records(table))
        else:
            _write_delimited(table, stream, "\t" if form == "tsv" else ",", header=not number)
    stream.write("]\n" * (form == "json"))


def _json_records(table: pd.DataFrame) -> str:
    from pyarrow import compute

    pieces: list[Any] = []
    for name, values in table.items():
        opening = "," if pieces else "{"
        pieces += [f"{opening}{json.dumps(str(name))}:", _json_values(values).fill_null("null")]
    return ",".join(compute.binary_join_element_wise(*pieces, "}", "").to_pylist())


def _json_values(values: pd.Series) -> Any:
    """As Arrow text. Arrow writes every digit of a float, where pandas writes at most 15 decimal places."""
    import pyarrow as pa

    if values.dtype.kind == "f":
        return pa.array(values.where(np.isfinite(values))).cast(pa.string())
    codes, seen = pd.factorize(values)
    if seen.dtype.kind in "mM":
        seen = pd.Index(json.loads(pd.Series(seen).to_json(orient="values", date_format="iso")))
    texts = pa.array([json.dumps(each, default=str) for each in seen.tolist()], pa.string())
    return texts.take(pa.array(codes, mask=codes < 0))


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
    """An apostrophe before it stops a spreadsheet from running a label, or part of one, as a formula."""
    if values.dtype.kind in "iuf":
        return values
    texts = values.astype(str)
    suspect = texts.str.contains(rf"{_FORMULA_SIGN}|^[\t\r]", na=False).to_numpy()
    if suspect.any():
        texts[suspect] = [_FORMULA.sub(r"\1'", text) for text in texts[suspect]]
    return texts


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
