"""Count the distinct rows of a table by class."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from hbstan.arrays import Array
from hbstan.tables import frames
from hbstan.tables.counts import count_features
from hbstan.tables.tally import Tally, add


@dataclass(frozen=True)
class Combinations:
    """Distinct rows of features, and their counts by class."""

    rows: pd.DataFrame
    tally: Tally

    @staticmethod
    def of(frame: pd.DataFrame, classes: tuple[Array, pd.Index], weight: Array) -> Combinations:
        first, position = frames.distinct_rows(frame)
        return Combinations(
            frame.iloc[first].reset_index(drop=True), Tally.of((position, pd.RangeIndex(len(first))), classes, weight)
        )

    @staticmethod
    def added(parts: Sequence[Combinations]) -> Combinations:
        rows = pd.concat([part.rows for part in parts], ignore_index=True)
        first, position = frames.distinct_rows(rows)
        tally = added_by_position([part.tally for part in parts], position, len(first))
        return Combinations(rows.iloc[first].reset_index(drop=True), tally)

    def by_feature(self) -> list[Tally]:
        """Classes by values, for each feature."""
        cells = self.tally.counts.tocoo()
        classes = cells.col.astype(np.intp), self.tally.levels
        return count_features(self.rows.iloc[cells.row], classes, list(self.rows.columns), cells.data)


def added_by_position(tallies: Sequence[Tally], position: Array, size: int) -> Tally:
    """Add tallies, where `position` gives each of their rows in turn its place among `size` groups."""
    pieces = np.split(position, np.cumsum([len(tally.groups) for tally in tallies])[:-1])
    groups = pd.RangeIndex(size)
    return add([tally.regrouped(codes, groups) for tally, codes in zip(tallies, pieces)])
