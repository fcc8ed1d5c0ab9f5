"""Reduce a table of counts to events and exposure per group."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from hbstan.arrays import Array
from hbstan.tables import frames
from hbstan.tables.chunks import reduce_chunks
from hbstan.tables.groups import GroupColumns, summed
from hbstan.tables.tally import Tally, add
from hbstan.tables.total_checks import refuse_totals, warn_of_totals


@dataclass(frozen=True, kw_only=True)
class EventColumns(GroupColumns):
    task = "events"
    events: Any
    exposure: Any = None
    expected: Any = None

    @property
    def _size(self) -> Any:
        """Expected counts alone are the exposure."""
        return self.expected if self.exposure is None else self.exposure

    @property
    def _adjusts(self) -> bool:
        return self.exposure is not None and self.expected is not None

    def outcomes(self) -> dict[str, Any]:
        return {"events": self.events} | self._named("exposure", "expected")

    def volume(self) -> dict[Any, str]:
        return {self._size: "exposure"}

    def tallied(self, data: Any) -> Tally:
        sums = reduce_chunks(data, self._count, add)
        refuse_totals(sums.groups, sums.counts.toarray()[:, :1])
        if self._size is not None:
            warn_of_totals(data, self.group, [self.events, self._size], sums)
        return sums

    def _count(self, frame: pd.DataFrame) -> Tally:
        values: dict[str, Array | None] = dict(
            zip(("events", "exposure"), paired_events(frame, self.events, self._size))
        )
        if self._adjusts:
            values["expected"] = frames.weights(frames.column(frame, self.expected))
        return summed(*self.encoded(frame), values)

    def check(self, table: pd.DataFrame) -> None:
        frames.check_total(table["events"].sum())
        if self._adjusts:
            _check_expected(table["expected"].rename(self.expected), table["exposure"].to_numpy())

    def expected_of(self, frame: pd.DataFrame) -> tuple[Array, Array] | None:
        if not self._adjusts or self.expected not in frame:
            return None
        expected, exposure = (frames.weights(frames.column(frame, name)) for name in (self.expected, self.exposure))
        _check_expected(pd.Series(expected, frame.index, name=self.expected), exposure)
        return expected, exposure

    def statistics(self, table: pd.DataFrame) -> tuple[Array, Array]:
        return table["events"].to_numpy(), table["exposure"].to_numpy()

    def described(self, table: pd.DataFrame) -> str:
        events, exposure = table["events"].sum(), f"{table['exposure'].sum():,.10g}"
        if self.exposure is None and self.expected is not None:
            return f"{events:,.0f} {self.events} where {exposure} were expected"
        return f"{events:,.0f} {self.events} in {exposure} {self.exposure or 'rows'}"


def paired_events(frame: pd.DataFrame, events: Any, exposure: Any) -> tuple[Array, Array]:
    """Without a column of exposure, each row is one unit of it."""
    count = frames.counts(frames.column(frame, events))
    if exposure is None:
        return count, np.ones(len(frame))
    size = frames.weights(frames.column(frame, exposure))
    frames.check_magnitude(frames.column(frame, exposure), size, positive=size > 0)
    if (impossible := (count > 0) & (size == 0)).any():
        problem = f"cannot go with the {count[impossible][0]:.0f} in {events!r}. Give its exposure, or remove the row."
        frames.refuse(frames.column(frame, exposure), impossible, problem)
    return count, size


def _check_expected(expected: pd.Series, exposure: Array) -> None:
    if (impossible := (exposure > 0) & (expected <= 0)).any():
        frames.refuse(expected, impossible, "is not an expected count above 0.")
