"""Recognise the totals rows that spreadsheets carry, so that none is fitted as a group."""

import numpy as np
import pandas as pd
from scipy import sparse

from hbstan.arrays import Array
from hbstan.errors import DataError
from hbstan.tables.frames import plain

_CERTAIN = r"(?:.+ |sub-?)?(?:totale?s?|totaal|summe|gesamt|insgesamt)"
_POSSIBLE = rf"{_CERTAIN}|total .+|sum|overall|all|all \w+"


def named_as_total(groups: pd.Index, certain: bool = False) -> Array:
    """Which groups have a label such as "Total" or, unless it must be `certain`, such as "All sites"."""
    named = np.zeros(len(groups), dtype=bool)
    for level in range(groups.nlevels):
        names = groups.get_level_values(level)
        if names.inferred_type in ("string", "mixed", "mixed-integer"):
            named |= np.asarray(
                names.astype(str).str.fullmatch(rf"\s*(?:{_CERTAIN if certain else _POSSIBLE}):?\s*", case=False),
                dtype=bool,
            )
    return named


def sums_of_the_rest(counts: Array | sparse.csr_array) -> Array:
    """The positions of rows that equal the sum of all the others."""
    totals, sizes = counts.sum(axis=0), counts.sum(axis=1)
    candidates = np.flatnonzero((2 * sizes == totals.sum()) & (sizes > 0) & (len(sizes) > 2))
    return np.array([row for row in candidates if (2 * counts[[row]].sum(axis=0) == totals).all()], dtype=np.intp)


def refuse_totals(groups: pd.Index, counts: Array | sparse.csr_array) -> None:
    rows = sums_of_the_rest(counts)
    for row in rows[named_as_total(groups[rows])]:
        raise DataError(f"Group {plain(groups[row])!r} is the sum of the other groups. Remove that totals row.")
