"""Tell a Python caller of totals in their table. They chose its rows, so none is left out."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from hbstan.arrays import Array
from hbstan.errors import DataError, DataWarning, warn
from hbstan.tables import frames, labels
from hbstan.tables.tally import Tally
from hbstan.tables.totals import (
    MOST_CELLS,
    MOST_ROWS,
    Coded,
    Totals,
    count_matrix,
    is_likely,
    label_columns,
    total_columns,
    total_rows,
)


def warn_of_totals(data: Any, used: Sequence[Any], counts: Sequence[Any], tally: Tally) -> None:
    """Look for totals in the rows if they are at hand, and otherwise among the groups that they were added into."""
    if isinstance(data, pd.DataFrame) and len(data) <= MOST_ROWS and len(data) * len(counts) <= MOST_CELLS:
        index, values = data.index, count_matrix(data[list(counts)])
        keys = [labels.factorise(frames.column(data, name)) for name in used] or _index_columns(index)
        others = label_columns(data.drop(columns=[*used, *counts], errors="ignore"))
    elif len(tally.groups) <= MOST_ROWS and np.prod(tally.counts.shape, dtype=float) <= MOST_CELLS:
        index, values = tally.groups, tally.counts.toarray()
        keys, others = _index_columns(index), []
    else:
        return
    _warn("Row", index, total_rows(values, keys, others))


def _index_columns(index: pd.Index) -> list[Coded]:
    return [labels.factorise(pd.Series(index.get_level_values(level))) for level in range(index.nlevels)]


def warn_of_total_columns(tally: Tally) -> None:
    rows = max(4, MOST_CELLS // max(len(tally.levels), 1))
    if len(tally.levels) and len(tally.groups):
        _warn("Level", tally.levels, total_columns(pd.DataFrame(tally.counts[:rows].toarray(), columns=tally.levels)))


def _warn(noun: str, index: pd.Index, found: Totals) -> None:
    if len(rows := index[found.proven | found.doubtful]):
        others = f", as do {len(rows) - 1:,} more" if len(rows) > 1 else ""
        message = f"{noun} {frames.plain(rows[0])!r} looks like a total{others}. Remove totals, or they count twice."
        warn(message, DataWarning)


def refuse_totals(groups: pd.Index, counts: Array | sparse.csr_array) -> None:
    """A group such as "Total" that is exactly the sum of all the others leaves no doubt."""
    totals, sizes = counts.sum(axis=0), counts.sum(axis=1)
    for row in np.flatnonzero((2 * sizes == totals.sum()) & (sizes > 0) & (len(sizes) > 2)):
        name = frames.plain(groups[row])
        parts = pd.Index(list(name) if isinstance(name, tuple) else [name], tupleize_cols=False)
        if (2 * counts[[row]].sum(axis=0) == totals).all() and is_likely(parts).any():
            raise DataError(f"Group {name!r} is the sum of the other groups. Remove that totals row.")
