"""Labelled counts, which add: the form to which every count model reduces its data."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from hbstan.arrays import Array
from hbstan.tables.labels import find


@dataclass(frozen=True)
class Tally:
    """Counts of groups by levels."""

    groups: pd.Index
    levels: pd.Index
    counts: sparse.csr_array

    @staticmethod
    def of(groups: tuple[Array, pd.Index], levels: tuple[Array, pd.Index], weight: Any = None) -> Tally:
        """Count rows, given as (codes, labels). A level code of -1 is a missing value."""
        (rows, group_labels), (columns, level_labels) = groups, levels
        height, width = len(group_labels), len(level_labels)
        if height * width <= max(4 * len(rows), 10_000):
            cells = np.bincount(rows * (width + 1) + columns + 1, weight, height * (width + 1))
            counts = sparse.csr_array(cells.reshape(height, width + 1)[:, 1:].astype(float))
        else:
            seen = columns >= 0
            values = np.ones(seen.sum()) if weight is None else weight[seen]
            counts = sparse.csr_array((values, (rows[seen], columns[seen])), shape=(height, width))
            counts.eliminate_zeros()
        return Tally(group_labels, level_labels, counts)

    @staticmethod
    def empty(name: Any = None) -> Tally:
        return Tally(pd.Index([], name="group"), pd.Index([], name=name), sparse.csr_array((0, 0)))

    def regrouped(self, codes: Array, groups: pd.Index) -> Tally:
        """The same counts, with each row added to the group that `codes` gives."""
        cells = self.counts.tocoo()
        return Tally.of((codes[cells.row], groups), (cells.col, self.levels), cells.data)

    def over(self, groups: pd.Index) -> Tally:
        """The same counts, with a row for each of these groups, which include its own."""
        if groups.equals(self.groups):
            return self
        return self.regrouped(find(groups, self.groups), groups)

    def relevelled(self, codes: Array, levels: pd.Index) -> Tally:
        """The same counts, with each column added to the level that `codes` gives."""
        cells = self.counts.tocoo()
        return Tally.of((cells.row.astype(np.intp), self.groups), (codes[cells.col], levels), cells.data)

    def frame(self) -> pd.DataFrame:
        return pd.DataFrame(self.counts.toarray(), self.groups, self.levels)


def add(tallies: Sequence[Tally]) -> Tally:
    """Add tallies by label. Labels keep the order of their first appearance."""
    groups, levels = tallies[0].groups, tallies[0].levels
    if len(tallies) == 1:
        return tallies[0]
    rows, columns, values = [], [], []
    for tally in tallies:
        groups, group_codes = _extended(groups, tally.groups)
        levels, level_codes = _extended(levels, tally.levels)
        cells = tally.counts.tocoo()
        rows.append(group_codes[cells.row])
        columns.append(level_codes[cells.col])
        values.append(cells.data)
    return Tally.of((np.concatenate(rows), groups), (np.concatenate(columns), levels), np.concatenate(values))


def add_each(parts: Sequence[Sequence[Tally]]) -> list[Tally]:
    """Add lists of tallies, position by position."""
    return [add(tallies) for tallies in zip(*parts)]


def _extended(known: pd.Index, more: pd.Index) -> tuple[pd.Index, Array]:
    if known is more or not len(known):
        return more, np.arange(len(more))
    codes = find(known, more)
    new = codes < 0
    codes[new] = len(known) + np.arange(new.sum())
    return (known.append(more[new]).set_names(known.names) if new.any() else known), codes
