"""Count the distinct rows of a table by class."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from hbstan.arrays import Array
from hbstan.tables import frames
from hbstan.tables.tally import Tally, add


@dataclass(frozen=True)
class Combinations:
    """Distinct rows of features, and their counts by class."""

    rows: pd.DataFrame
    tally: Tally

    @staticmethod
    def of(frame: pd.DataFrame, classes: tuple[Array, pd.Index], weight: Array) -> "Combinations":
        first, position = frames.distinct_rows(frame)
        return Combinations(
            frame.iloc[first].reset_index(drop=True), Tally.of((position, pd.RangeIndex(len(first))), classes, weight)
        )

    @staticmethod
    def added(parts: Sequence["Combinations"]) -> "Combinations":
        rows = pd.concat([part.rows for part in parts], ignore_index=True)
        first, position = frames.distinct_rows(rows)
        groups = pd.RangeIndex(len(first))
        pieces = np.split(position, np.cumsum([len(part.rows) for part in parts])[:-1])
        return Combinations(
            rows.iloc[first].reset_index(drop=True),
            add([part.tally.regrouped(codes, groups) for part, codes in zip(parts, pieces)]),
        )
