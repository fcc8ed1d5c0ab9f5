"""Keep the rows that the user asks for: by --where, and by --missing drop."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd

from hbstan.arrays import Array
from hbstan.cli.files.columns import Column
from hbstan.cli.files.ledger import Ledger
from hbstan.cli.files.options import Condition
from hbstan.cli.files.sheet import unit_of
from hbstan.errors import DataError, suggestion
from hbstan.tables import labels

_REMEMBERED_LABELS = 1000


class Filter:
    """The conditions on one column. A row passes with any value that is asked for, and none that is excluded."""

    def __init__(self, position: int, column: Column, conditions: Sequence[Condition]) -> None:
        self.position, self.column = position, column
        self.values = pd.Index([condition.value for condition in conditions], dtype=str).unique()
        self.is_excluded = self.values.isin([each.value for each in conditions if each.negated])
        self.matched = np.zeros(len(self.values), dtype=bool)
        self.seen: dict[Any, None] = {}

    def passes(self, rows: pd.DataFrame) -> Array:
        codes, seen = labels.factorise(pd.Series(self.column.read(rows[self.position])))
        found = np.append(labels.find(self.values, seen), self.values.get_indexer([""]))[codes]
        self.matched[found[found >= 0]] = True
        self.seen |= dict.fromkeys(seen[: max(0, _REMEMBERED_LABELS - len(self.seen))].tolist())
        return np.append(~self.is_excluded, self.is_excluded.all())[found]

    def finish(self, ledger: Ledger) -> None:
        for value in self.values[~self.matched]:
            if not (self.matched | self.is_excluded).any() and not self.is_excluded.all():
                raise DataError(f"No row has {value!r} in column {self.column.name!r}. {suggestion(value, self.seen)}")
            ledger.remark("No row has a value that --where names", f"{value!r} in {self.column.name!r}")


def selected(chunks: Iterator[pd.DataFrame], filters: Sequence[Filter], ledger: Ledger) -> Iterator[pd.DataFrame]:
    for rows in chunks:
        if filters and len(rows):
            passes = np.logical_and.reduce([each.passes(rows) for each in filters])
            ledger.leave_out("by --where", rows.index[~passes], unit_of(rows))
            rows = rows[passes]
        yield rows
    for each in filters:
        each.finish(ledger)


def complete(rows: pd.DataFrame, names: list[Any], ledger: Ledger) -> pd.DataFrame:
    """The rows that have a value in each of these columns."""
    lacking = rows[names].isna().any(axis=1).to_numpy()
    ledger.leave_out("with a missing value", rows.index[lacking], unit_of(rows))
    return rows[~lacking] if lacking.any() else rows
