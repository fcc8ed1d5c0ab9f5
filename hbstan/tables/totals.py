"""Recognise the totals that published tables carry, by their names and by arithmetic."""

import itertools
import re
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from hbstan.arrays import Array
from hbstan.errors import DataError
from hbstan.tables import frames, labels

MOST_ROWS = 100_000  # that are examined together
MOST_OTHER_COLUMNS = 20
_MOST_SLICING_COLUMNS = 5
_MOST_SUMS = 4  # more columns of counts are added up into this many, which is evidence enough
MOST_CELLS = 1_000_000
_LEAST_COUNT = 100  # below this, a row can equal the others by chance
_ROUNDING = 0.98  # a total can fall this far short of its rounded parts
_HALF = 0.4985, 0.512  # the share of its slice that an unnamed total may have, given rounding and suppression
_THROUGHOUT = 0.9  # unnamed totals must account for this much of the table

_TOTAL = r"(?:sub[- ]?)?(?:totale?s?|totaal|summe|gesamt|insgesamt)"
_CERTAIN = rf"(?:.+ )?{_TOTAL}:?|{_TOTAL}: .*"
_LIKELY = rf"{_CERTAIN}|(?:total .+|sum|overall|all|all \w+):?"
_POSSIBLE = rf"{_LIKELY}|.*\b{_TOTAL}\b.*|(?:.*[-–:,(] ?)?(?:all|overall)\b.*|sum of .*|both sexes|combined"
_HINT = r"(?i)tota|sum|gesamt|(?:^|[^a-z]|over)all|both|combined|^ *-"
_ANSWERS = r"all (?:of|the|day)\b.*"

Coded = tuple[Array, pd.Index]  # each row's code, -1 for none, and the labels


@dataclass(frozen=True)
class Totals:
    """Which rows are totals beyond doubt, and which look like totals with a name for one, or without."""

    proven: Array
    named: Array
    unnamed: Array

    @property
    def doubtful(self) -> Array:
        return self.named | self.unnamed


def _matches(names: pd.Index, pattern: str) -> Array:
    """Arrow takes milliseconds to compile these patterns, so it only picks out the names that are worth trying."""
    found = np.zeros(len(names), dtype=bool)
    if names.inferred_type in ("string", "mixed", "mixed-integer"):
        texts = names.astype(str)
        tried = np.flatnonzero(texts.str.contains(_HINT)) if len(texts) > 100 else np.arange(len(texts))
        spaced = (str(text).replace("_", " ").strip() for text in texts[tried].tolist())
        found[tried] = [len(text) < 200 and bool(re.fullmatch(pattern, text, re.IGNORECASE)) for text in spaced]
    return found


def is_certain(names: pd.Index) -> Array:
    """Which names, such as "Subtotal", can hardly be anything but a total's."""
    return _matches(names, _CERTAIN)


def certain_rows(codes: Array, names: pd.Index) -> Array:
    """Which rows have such a name."""
    return np.append(is_certain(names), False)[codes]


def is_likely(names: pd.Index) -> Array:
    """Which names, such as "All sites", are most often a total's."""
    return _matches(names, _LIKELY)


def is_possible(names: pd.Index) -> Array:
    """Which names a total might have."""
    possible = _matches(names, _POSSIBLE)
    possible[possible] = ~_matches(names[possible], _ANSWERS) if possible.any() else False
    return possible


def is_constant(column: Coded) -> bool:
    """A label that every row has, as after choosing the rows for all ages, says nothing of any row."""
    return bool((column[0] == column[0][:1]).all())


def total_names(used: Sequence[Coded], others: Sequence[Coded], rows: int) -> Coded:
    """Each row's label that is most like a total's, if any. A blank or a dash in a used column gives ""."""
    codes, names = np.full(rows, -1), [""]
    for column_codes, column_labels in used:
        codes[np.append(_matches(column_labels, "-+"), True).take(column_codes)] = 0
    is_settled = np.zeros(rows, dtype=bool)
    for column_codes, column_labels in (*used, *others):
        if len(possible := np.flatnonzero(is_possible(column_labels))):
            name_of = np.full(len(column_labels) + 1, -1)
            name_of[possible] = len(names) + np.arange(len(possible))
            names += column_labels[possible].astype(str).tolist()
            codes = np.where((name_of[column_codes] >= 0) & ~is_settled, name_of[column_codes], codes)
            is_settled = certain_rows(codes, pd.Index(names))
    return codes, pd.Index(names)


def total_rows(counts: Array, used: Sequence[Coded], others: Sequence[Coded]) -> Totals:
    """Of a whole table, given the label columns that have a role and those that have none."""
    used, others = ([column for column in columns if not is_constant(column)] for columns in (used, others))
    return find_totals(counts, total_names(used, others, len(counts)), [*used, *others])


def find_totals(counts: Array, names: Coded, columns: Sequence[Coded] = (), trust_names: bool = True) -> Totals:
    """`counts` is rows x columns, `names` is from `total_names`, and `columns` divide the rows into slices.

    With `trust_names`, a row such as "Subtotal" is doubtful even where the arithmetic says nothing.
    """
    counts, slicings = _fewer_columns(counts), _slicings(columns, len(counts))
    codes, texts = names
    certain = certain_rows(codes, texts) & trust_names
    proven = named = np.zeros(len(counts), dtype=bool)
    if (codes >= 0).any():
        proven, named = _exact_totals(counts, certain, codes >= 0, slicings)
        remaining = ~(proven | certain)
        named = (
            named | certain | _inexact_totals(counts * remaining[:, None], np.where(remaining, codes, -1))
        ) & ~proven
    rest = counts * ~(proven | named)[:, None]
    unnamed, is_exact = _unnamed_totals(rest, slicings)
    if is_exact and (rest.sum(axis=0) > 0).sum() >= _MOST_SUMS:
        return Totals(proven | unnamed, named, np.zeros_like(unnamed))
    return Totals(proven, named, unnamed)


def _fewer_columns(counts: Array) -> Array:
    counts = np.nan_to_num(np.asarray(counts, dtype=float), posinf=0).clip(0, frames.MOST_COUNTS)
    if counts.shape[1] <= _MOST_SUMS:
        return counts
    return np.column_stack([counts[:, start::_MOST_SUMS].sum(axis=1) for start in range(_MOST_SUMS)])


def _slicings(columns: Sequence[Coded], rows: int) -> list[Array]:
    """Each row's slice: first the whole table, then by each set of the columns whose labels repeat."""
    repeating = [column for column in columns if 1 < len(column[1]) <= rows / 2]
    repeating = sorted(repeating, key=lambda column: len(column[1]))[:_MOST_SLICING_COLUMNS]
    slicings = [np.zeros(rows, dtype=np.intp)]
    for codes, column_labels in repeating:
        for outer in slicings.copy():
            inner, slices = pd.factorize(outer * (len(column_labels) + 1) + codes)
            if len(slices) < rows:
                slicings.append(inner)
    return slicings


def sums_by(slices: Array, counts: Array, size: int = 0) -> Array:
    return np.column_stack([np.bincount(slices, column, size) for column in counts.T])


def _exact_totals(counts: Array, certain: Array, named: Array, slicings: list[Array]) -> tuple[Array, Array]:
    """Named rows that equal the sum of a slice, or of the rows just above or below: proven, and doubtful."""
    of_all, of_some, of_several = (np.zeros(len(counts), dtype=bool) for _ in range(3))
    size = counts.sum(axis=1)
    for is_part in (~certain, ~named):
        parts = np.column_stack([counts, size > 0]) * is_part[:, None]
        breaks = np.cumsum(~is_part)
        for slices in (*slicings, breaks, breaks - ~is_part):
            others = sums_by(slices, parts)[slices[named]] - parts[named]
            equal, several = (others[:, :-1] == counts[named]).all(axis=1), others[:, -1] > 1
            of_some[named] |= equal
            of_several[named] |= equal & several
            if slices is slicings[0]:
                of_all[named] |= equal & several
    subtotals = of_some & ~certain & ~of_all & (size > 0)
    cover_the_table = (subtotals & of_several).any() and size[subtotals].sum() >= size[~named].sum()
    proven = of_all | (of_some & certain) | (subtotals & cover_the_table)
    return proven, subtotals & of_several & (size > _LEAST_COUNT / 5)


def _inexact_totals(counts: Array, codes: Array) -> Array:
    """Named rows that are as large as all the rest, as when small cells are suppressed: by one name, or together."""
    size, named = counts.sum(axis=1), codes > 0
    if (size[codes < 0] > 0).sum() < 2:
        return np.zeros(len(counts), dtype=bool)
    by_name = np.bincount(codes[named], size[named], codes.max() + 2)
    large = named & (by_name[codes] >= _ROUNDING * size[codes < 0].sum())
    smaller = named & ~large
    return large | (smaller & (size[smaller].sum() >= _ROUNDING * size[codes < 0].sum()))


def _unnamed_totals(counts: Array, slicings: list[Array]) -> tuple[Array, bool]:
    """Rows that are the sums of their slices or of their neighbours, throughout the table, and whether exactly."""
    found, size = np.zeros(len(counts), dtype=bool), counts.sum(axis=1)
    if size.sum() <= _LEAST_COUNT:
        return found, False
    for slices in slicings:
        slice_size = np.bincount(slices, size)[slices]
        rows = np.flatnonzero((size >= _HALF[0] * slice_size) & (size <= _HALF[1] * slice_size) & (size > 0))
        if slice_size[rows].sum() < _THROUGHOUT * size.sum():
            continue
        rest, parts = (
            sums_by(slices, counts)[slices[rows]] - counts[rows],
            np.bincount(slices, size > 0)[slices[rows]] - 1,
        )
        exact = (counts[rows] == rest).all(axis=1) & (parts > 1)
        near = (counts[rows] >= _ROUNDING * rest).all(axis=1) & (parts >= 5) & _at_an_end(rows, slices, size > 0)
        chosen = exact | near
        enough = parts[chosen].sum() >= 4 or (counts.sum(axis=0) > 0).sum() >= _MOST_SUMS
        if enough and slice_size[rows[chosen]].sum() >= _THROUGHOUT * size.sum():
            found[rows[chosen]] = True
            return found, bool(exact[chosen].all())
    rows = np.flatnonzero(size > 0)
    for order in (rows, rows[::-1]):
        if ends := _ends_of_runs(counts[order]):
            found[order[ends]] = True
            break
    return found, False


def _at_an_end(rows: Array, slices: Array, counted: Array) -> Array:
    """Whether each row is the first or last in its slice of those that count anything."""
    positions = np.flatnonzero(counted)
    ends = [order[np.unique(slices[order], return_index=True)[1]] for order in (positions, positions[::-1])]
    return np.isin(rows, ends)


def _ends_of_runs(counts: Array) -> list[int]:
    """If the table is all runs of rows, each followed by its sum, those sums; with a last row that adds them up."""
    size = counts.sum(axis=1)
    before = np.vstack([np.zeros(counts.shape[1]), np.cumsum(counts, axis=0)])
    running, largest = before.sum(axis=1), size.max()
    ends, start = [], 0
    while start < len(counts):
        reach = slice(start + 1, min(np.searchsorted(running, running[start] + largest, side="right"), len(counts)))
        sums = (counts[reach] == before[reach] - before[start]).all(axis=1)
        if not sums.any():
            break
        ends.append(start + 1 + int(np.argmax(sums)))
        start = ends[-1] + 1
    has_grand_total = start == len(counts) - 1 and (2 * counts[-1] == before[start]).all()
    is_convincing = len(ends) > 1 and start >= 2.5 * len(ends) and (start == len(counts) or has_grand_total)
    return [*ends, *[start] * bool(has_grand_total)] if is_convincing else []


def total_columns(table: pd.DataFrame) -> Totals:
    """Of a table whose columns are all counts."""
    head = table.iloc[: max(4, MOST_CELLS // table.shape[1])]
    names = total_names([(np.arange(table.shape[1]), table.columns)], [], table.shape[1])
    return find_totals(count_matrix(head).T, names, trust_names=False)


def count_matrix(table: pd.DataFrame) -> Array:
    """Whatever is not a number is NaN here, and is refused when the table is counted."""
    if not all(dtype.kind in "biuf" for dtype in table.dtypes):
        table = table.astype(object).apply(pd.to_numeric, errors="coerce")
    return table.to_numpy(dtype=float, na_value=np.nan)


def label_columns(table: pd.DataFrame) -> list[Coded]:
    """Those of a table's first columns that could hold labels."""
    coded = []
    for _, values in itertools.islice(table.items(), MOST_OTHER_COLUMNS):
        if len(values) and pd.api.types.is_hashable(values.iloc[0]):
            try:
                coded.append(labels.factorise(values))
            except DataError:  # lists further down
                continue
    return coded
