"""Result tables as a report shows them, each with a key and its own CSV file."""

import base64
import io
import re
from dataclasses import dataclass

import numpy as np
import pandas as pd

from hbstan.tables.digits import estimates_in
from hbstan.tables.display import displayed
from hbstan.tables.spreadsheets import flat, write_delimited

MOST_ROWS = 4000
_MOST_CELLS = 40_000
_MOST_CSV_CELLS = 60_000
_PHONE_CHARACTERS, _PAGE_CHARACTERS, _WRAPPED_LABEL = 44, 100, 20
_KEY = {
    "raw": "from its own data alone",
    "estimate": "allowing for chance, by learning from the others",
    "standing": "an outlier is beyond the usual variation, at a false-discovery rate of 5%; above or below typical "
    "means that the two intervals do not overlap",
    "rank": "1 is the highest",
    "concentration": "how many observations the prior is worth",
    "coherence": "near 1, one example fixes the feature for its category",
    "information": "how many bits the feature alone gives about the class",
    "strength": "the size of the input's weights in the network",
    "p_value": "near 0 or 1, the model does not reproduce this feature of the data",
    "log loss": "lower is better; it punishes confident mistakes",
    "r_hat": "near 1 when the chains agree",
    "ess_bulk": "how many independent draws the chains are worth",
}


@dataclass(frozen=True)
class PageTable:
    title: str
    columns: list[str]
    labels: int  # how many of the columns name the row
    rows: list[list[str]]
    total: int  # of rows, shown or not
    key: dict[str, str]
    csv: str  # as a data URL
    csv_rows: int

    @property
    def breadth(self) -> str:
        """Whether the columns sit side by side on a phone ("narrow"), only on a page, or not even there ("wide")."""
        widths = [max(map(len, texts)) + 1 for texts in zip(self.columns, *self.rows)]
        characters = sum(min(width, _WRAPPED_LABEL) for width in widths[: self.labels]) + sum(widths[self.labels :])
        if characters <= _PHONE_CHARACTERS and max(map(len, self.columns)) <= _WRAPPED_LABEL:
            return "narrow"
        return "wide" if characters > _PAGE_CHARACTERS else ""

    @property
    def file_name(self) -> str:
        return (re.sub(r"\W+", "-", self.title.lower()).strip("-")[:60] or "table") + ".csv"


def page_table(title: str, table: pd.DataFrame, effective_draws: float) -> PageTable:
    width = table.shape[1] + table.index.nlevels
    shown, saved = _ends(table, min(MOST_ROWS, _MOST_CELLS // width)), _ends(table, _MOST_CSV_CELLS // width)
    texts = _with_intervals_joined(shown, displayed(shown, effective_draws))
    stream = io.StringIO()
    stream.write("\ufeff")  # without which Excel misreads any name that is not ASCII
    write_delimited(flat(saved), stream, ",", header=True)
    return PageTable(
        title=title,
        columns=list(texts.columns),
        labels=table.index.nlevels,
        rows=texts.to_numpy().tolist(),
        total=len(table),
        key={name: meaning for name, meaning in _KEY.items() if name in table.columns},
        csv="data:text/csv;charset=utf-8;base64," + base64.b64encode(stream.getvalue().encode()).decode(),
        csv_rows=len(saved),
    )


def _ends(table: pd.DataFrame, most: int) -> pd.DataFrame:
    """The first and the last rows, which in a sorted table are the ones that matter."""
    half = max(most // 2, 1)
    return table if len(table) <= 2 * half else table.iloc[np.r_[:half, -half:0]]


def _with_intervals_joined(table: pd.DataFrame, texts: pd.DataFrame) -> pd.DataFrame:
    """One column for each interval, and none for its sd, so that the table fits."""
    names, is_kept, labels = list(texts.columns), np.ones(texts.shape[1], dtype=bool), table.index.nlevels
    for each in estimates_in(table):
        lower, upper = labels + each.lower, labels + each.upper
        texts.iloc[:, lower] = [low and f"{low} to {high}" for low, high in texts.iloc[:, [lower, upper]].to_numpy()]
        names[lower] = "95% interval"
        is_kept[[upper, labels + (each.sd or each.upper)]] = False
    return texts.set_axis(names, axis=1).loc[:, is_kept]
