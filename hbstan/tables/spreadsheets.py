"""Result tables as delimited text that a spreadsheet can open safely."""

import csv
import io
import re
from typing import Any, TextIO

import pandas as pd

_FORMULA_SIGN = "[=+@＝＋＠－-]"
# Where a semicolon parts cells, a spreadsheet starts a new one after each, and after a tab or a line break.
_CELL_START = "(?:^|[;\t\r\n])"
_FORMULA = re.compile(rf'({_CELL_START})(?![+-]?\d+(?:\.\d*)?(?:$|;))(?=[\s"]*{_FORMULA_SIGN})|^(?=[\t\r])')


def write_delimited(table: pd.DataFrame, stream: TextIO, delimiter: str, header: bool) -> None:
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


def flat(table: pd.DataFrame) -> pd.DataFrame:
    """With the index as columns. A label column that shares a result's name gains a suffix."""
    names = [f"{name}_label" if name in table.columns else name or "row" for name in table.index.names]
    return table.rename_axis(names).reset_index()


def _inert(values: pd.Series) -> Any:
    """An apostrophe before it stops a spreadsheet from running a label, or part of one, as a formula."""
    if values.dtype.kind in "iuf":
        return values
    # pandas would decode labels that are bytes, and they need not be text.
    texts = (values.map(str, na_action="ignore") if values.dtype == object else values).astype(str)
    suspect = texts.str.contains(rf"{_FORMULA_SIGN}|^[\t\r]", na=False).to_numpy()
    if suspect.any():
        texts[suspect] = [_FORMULA.sub(r"\1'", text) for text in texts[suspect]]
    return texts
