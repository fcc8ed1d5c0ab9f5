"""Take totals rows out of a stream of chunks, saying so, or refuse where that would be a guess."""

import itertools
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from hbstan.arrays import Array
from hbstan.errors import DataError
from hbstan.files.sources import Note
from hbstan.tables.totals import named_as_total

_REMEDY = "Delete it, or pass --totals drop or --totals keep."


def without_totals(
    chunks: Iterator[pd.DataFrame], counts: list[Any], policy: str, note: Note
) -> Iterator[pd.DataFrame]:
    if policy == "keep":
        yield from chunks
        return
    running, rows, first = np.zeros(len(counts)), 0, None
    for chunk, following in itertools.pairwise(itertools.chain(chunks, [None])):
        assert chunk is not None
        values = np.nan_to_num(chunk[counts].to_numpy(dtype=float))
        named = _named(chunk, certain=True)
        if not counts:  # among single observations, only a last row that stands alone can be a total
            named &= (following is None) & (np.arange(len(chunk)) == len(chunk) - 1) & (named.sum() == 1)
        running, rows = running + values[~named].sum(axis=0), rows + (~named).sum()
        proven, suspect = np.zeros(len(chunk), dtype=bool), named
        if following is None and running.any() and rows > 1:
            sums = ~named & (2 * values == running).all(axis=1) & (rows > 2)
            marked = _named(chunk, certain=False) | chunk.drop(columns=counts).isna().any(axis=1).to_numpy()
            proven = (sums & marked) | (named & (values == running).all(axis=1))
            # Among few or small counts, one row can equal the rest by chance.
            suspect = named | (sums & (rows > 4) & (running.sum() > 100))
            if first is not None and (2 * first[1] == running).all():
                raise DataError(f"Line {first[0]} is the sum of all the others. Delete it, or pass --totals keep.")
        if first is None and following is not None and not named[0]:
            first = chunk.index[0], values[0]
        if policy == "check" and (suspect & ~proven).any():
            row = chunk[suspect & ~proven].iloc[0]
            raise DataError(
                f"Line {row.name} looks like a total, not data: {', '.join(map(str, row.iloc[:4]))}. {_REMEDY}"
            )
        dropped = proven | suspect
        if dropped.any():
            lines = ", ".join(map(str, chunk.index[dropped][:10]))
            note(f"Left out as totals: line {lines}{', ...' if dropped.sum() > 10 else ''}.")
        yield chunk[~dropped] if dropped.any() else chunk


def _named(chunk: pd.DataFrame, certain: bool) -> Array:
    named = np.zeros(len(chunk), dtype=bool)
    for _, values in chunk.items():
        if (
            isinstance(values.dtype, pd.CategoricalDtype)
            and (which := named_as_total(values.cat.categories, certain)).any()
        ):
            named |= np.append(which, False)[values.cat.codes]
    return named
