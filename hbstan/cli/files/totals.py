"""Take totals out of a stream of chunks, saying so, or refuse where that would be a guess."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from hbstan.arrays import Array
from hbstan.cli.files.ledger import Ledger
from hbstan.cli.files.numbers import as_cell
from hbstan.cli.files.sheet import marking_the_last, unit_of
from hbstan.errors import DataError
from hbstan.tables import labels, totals
from hbstan.tables.totals import Coded, Totals

_LAST_ROWS = 100  # of a long file, these are examined one by one
_REMEDY = "Delete it, or pass --totals drop or --totals keep."
_FILTER_REMEDY = "Leave such rows out with --where COLUMN!=VALUE, or pass --totals keep."


@dataclass(frozen=True)
class Rows:
    """The columns that have a role, and the cells of some that have none but may name a total."""

    used: pd.DataFrame
    others: pd.DataFrame

    def __len__(self) -> int:
        return len(self.used)

    def part(self, rows: Any) -> Rows:
        return Rows(self.used.iloc[rows], self.others.iloc[rows])


class TotalsFilter:
    """`counts` are the columns that totals add up, and `keys` are those of labels."""

    def __init__(self, counts: list[Any], keys: list[Any], policy: str, ledger: Ledger) -> None:
        self.counts, self.keys, self.policy, self.ledger = counts, keys, policy, ledger

    def __call__(self, chunks: Iterator[Rows]) -> Iterator[pd.DataFrame]:
        long_file = None
        for rows, is_last in marking_the_last(chunks):
            if self.policy == "keep" or not (self.counts or is_last):
                yield rows.used
            elif not self.counts:
                yield self._without_last_rows(rows)
            elif is_last and long_file is None and len(rows) <= totals.MOST_ROWS:
                yield self.without(rows, self.examined(rows))
            else:
                long_file = long_file or _LongFile(self, rows)
                yield from long_file.ending(rows) if is_last else [long_file.passed_on(rows)]

    def columns(self, rows: Rows) -> tuple[list[Coded], list[Coded]]:
        return [_coded(rows.used[name]) for name in self.keys], totals.label_columns(rows.others)

    def values(self, rows: Rows) -> Array:
        values = totals.count_matrix(rows.used[self.counts])
        return values if np.isfinite(values).all() else np.nan_to_num(values, posinf=0, neginf=0)

    def examined(self, rows: Rows) -> Totals:
        return totals.total_rows(self.values(rows), *self.columns(rows))

    def without(self, rows: Rows, found: Totals) -> pd.DataFrame:
        if self.policy == "check" and found.doubtful.any():
            raise _refusal(rows.part(found.doubtful), _REMEDY)
        return self.dropping(rows, found.proven | found.doubtful)

    def dropping(self, rows: Rows, dropped: Array) -> pd.DataFrame:
        self.ledger.leave_out("as totals", rows.used.index[dropped], unit_of(rows.used))
        return rows.used[~dropped] if dropped.any() else rows.used

    def _without_last_rows(self, rows: Rows) -> pd.DataFrame:
        """Among single observations, only last rows whose name no other row has can be totals."""
        last = rows.part(slice(-10 * _LAST_ROWS, None))
        codes, names = totals.total_names(*self.columns(last), len(last))
        at_the_end = np.logical_and.accumulate(totals.certain_rows(codes, names)[::-1])[::-1]
        alone = at_the_end & (np.bincount(codes + 1)[codes + 1] == 1)
        nothing = np.zeros(len(rows), dtype=bool)
        return self.without(rows, Totals(nothing, np.append(nothing[len(last) :], alone), nothing))


class _LongFile:
    """A file too long to hold is judged by its first rows, its last, and the sums under each name between them."""

    def __init__(self, rules: TotalsFilter, start: Rows) -> None:
        head = start.part(slice(totals.MOST_ROWS))
        if (unnamed := rules.examined(head).unnamed).sum() > 1:
            raise _refusal(head.part(unnamed), _FILTER_REMEDY)
        self.rules, self.first = rules, start.part([0])
        # Coding a column costs as much as reading it, so one whose labels seldom repeat is left until the end.
        self.repeating = [
            name for name, cells in head.others.items() if len(np.unique(_coded(cells)[0])) <= len(head) / 10
        ]
        self.constant = [_constant_name(column) for column in self._columns(head, self.repeating)]
        self.plain_sum = np.zeros(len(rules.counts))
        self.named: dict[str, tuple[Rows, Array]] = {}  # an example, and the sum

    def _columns(self, rows: Rows, others: list[Any]) -> list[Coded]:
        return [*(_coded(rows.used[name]) for name in self.rules.keys), *(_coded(rows.others[name]) for name in others)]

    def _names(self, rows: Rows, everywhere: bool = False) -> Coded:
        columns = self._columns(rows, self.repeating)
        for name, (codes, column_labels) in zip(self.constant, columns):
            if name is not None and not np.append(column_labels == name, False)[codes].all():
                raise _refusal(self.first, _FILTER_REMEDY)
        keys = len(self.rules.keys)
        varying = [column for name, column in zip(self.constant, columns) if name is None]
        varying += totals.label_columns(rows.others.drop(columns=self.repeating)) if everywhere else []
        used = self.constant[:keys].count(None)
        return totals.total_names(varying[:used], varying[used:], len(rows))

    def passed_on(self, rows: Rows) -> pd.DataFrame:
        """The rows, less those that are certainly totals."""
        codes, names = self._names(rows)
        sums = totals.sums_by(codes + 1, self.rules.values(rows), len(names) + 1)
        self.plain_sum += sums[0] + sums[1]  # a blank label is a missing one, unless it comes at the end
        named = np.flatnonzero(codes > 0)
        for code, first in zip(*np.unique(codes[named], return_index=True)):
            if names[code] not in self.named:
                self.named[names[code]] = rows.part([named[first]]), np.zeros(len(self.plain_sum))
            self.named[names[code]][1][:] += sums[code + 1]
        return self.rules.dropping(rows, totals.certain_rows(codes, names))

    def ending(self, rows: Rows) -> Iterator[pd.DataFrame]:
        start = max(len(rows) - _LAST_ROWS, int(rows.used.index[0] == self.first.used.index[0]))
        yield self.passed_on(rows.part(slice(start)))
        last = rows.part(slice(start, None))
        codes, names = self._names(last)
        is_familiar = np.append(names.isin(list(self.named)), False)[codes] & totals.certain_rows(codes, names)
        yield self.passed_on(last.part(is_familiar))
        yield self._judged(last.part(~is_familiar))

    def _judged(self, last: Rows) -> pd.DataFrame:
        """Examine the last rows beneath a few that stand for all the earlier ones."""
        codes, names = self._names(last, everywhere=True)
        first = self.rules.values(self.first)[0] * (self._names(self.first)[0][0] <= 0)
        # The plain rows stand as several, as a total of very few is taken for chance.
        plain = [first, *[(self.plain_sum - first) / 4] * 4]
        earlier = [*plain, *(sums for _, sums in self.named.values())]
        earlier_codes = [-1] * len(plain) + [len(names) + position for position in range(len(self.named))]
        found = totals.find_totals(
            np.vstack([*earlier, self.rules.values(last)]),
            (np.append(earlier_codes, codes), names.append(pd.Index(list(self.named), dtype=str))),
        )
        is_total = found.proven | found.doubtful
        if is_total[0]:
            raise _refusal(self.first, "Delete it, or pass --totals keep.")
        for position, (name, (example, _)) in enumerate(self.named.items(), len(plain)):
            was_dropped = totals.is_certain(pd.Index([name]))[0]
            if was_dropped and found.doubtful[position] and self.rules.policy == "check":
                raise _refusal(example, _REMEDY)
            if not was_dropped and is_total[position]:
                raise _refusal(example, _FILTER_REMEDY)
        own = slice(len(earlier), None)
        return self.rules.without(last, Totals(found.proven[own], found.named[own], found.unnamed[own]))


def _coded(values: pd.Series) -> Coded:
    if isinstance(values.dtype, pd.CategoricalDtype):
        return values.cat.codes.to_numpy(), values.cat.categories
    return labels.factorise(values if values.dtype != object else values.astype(str))


def _constant_name(column: Coded) -> str | None:
    """The label, such as "All ages", that every row has."""
    codes, column_labels = column
    if codes[0] >= 0 and totals.is_constant(column) and totals.is_possible(column_labels[codes[:1]])[0]:
        return column_labels[codes[0]]
    return None


def _refusal(rows: Rows, remedy: str) -> DataError:
    cells = [cell for cell in (*rows.others.iloc[0, :3], *rows.used.iloc[0, :4]) if pd.isna(cell) is not True]
    shown = ", ".join(filter(None, (str(as_cell(cell)) for cell in cells)))
    unit = unit_of(rows.used)
    others = f" ({len(rows):,} such {unit}s.)" if len(rows) > 1 else ""
    return DataError(
        f"{unit.title()} {rows.used.index[0]} looks like a total, not data: {shown[:100]}. {remedy}{others}"
    )


def total_columns(table: pd.DataFrame, policy: str, ledger: Ledger) -> list[Any]:
    """Of a wide table's columns of counts, those to leave out."""
    if policy == "keep" or not table.size:
        return []
    found = totals.total_columns(table)
    if policy == "check" and found.doubtful.any():
        raise DataError(
            f"Column {table.columns[found.doubtful][0]!r} looks like a total of others, not a level. "
            "Name it in --ignore, or pass --totals drop or --totals keep."
        )
    names = table.columns[found.proven | found.doubtful].tolist()
    ledger.leave_out("as totals", list(map(repr, names)), "column")
    return names
