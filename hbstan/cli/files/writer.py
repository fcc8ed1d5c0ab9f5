"""Write result tables as aligned text, CSV or JSON."""

import itertools
import json
import unicodedata
from collections.abc import Iterable
from typing import Any, TextIO

import numpy as np
import pandas as pd

from hbstan import budgets
from hbstan.tables.display import displayed
from hbstan.tables.spreadsheets import flat, write_delimited

MOST_PRINTED_ROWS = 1000


def write_tables(
    tables: Iterable[pd.DataFrame], stream: TextIO, form: str, effective_draws: float = budgets.USUAL_DRAWS
) -> None:
    """Successive pieces of one table, as "table", "csv", "tsv" or "json"."""
    if form == "table":
        return _write_text(tables, stream, effective_draws)
    stream.write("[" * (form == "json"))
    for number, table in enumerate(map(flat, tables)):
        if form == "json":
            stream.write("," * (number > 0) + _json_records(table))
        else:
            write_delimited(table, stream, "\t" if form == "tsv" else ",", header=not number)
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


def _width(text: str) -> int:
    if text.isascii():
        return len(text)
    return sum(0 if unicodedata.combining(c) else 1 + (unicodedata.east_asian_width(c) in "WF") for c in text)


def _write_text(tables: Iterable[pd.DataFrame], stream: TextIO, effective_draws: float) -> None:
    pieces = iter(tables)
    table = next(pieces)
    hidden = sum(map(len, itertools.chain([table], pieces))) - min(len(table), MOST_PRINTED_ROWS)
    shown = displayed(table.iloc[:MOST_PRINTED_ROWS], effective_draws)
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
