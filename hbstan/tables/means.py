"""Reduce estimates with standard errors, or rows of values, to one estimate and its precision per group."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from hbstan.arrays import Array
from hbstan.errors import DataError, OptionError, option
from hbstan.tables import frames
from hbstan.tables.chunks import reduce_chunks
from hbstan.tables.groups import GroupColumns, summed, tally_of
from hbstan.tables.noise import Moments, variances_of_means
from hbstan.tables.tally import Tally, add


@dataclass(frozen=True, kw_only=True)
class MeanColumns(GroupColumns):
    task = "means"
    estimate: Any = None
    se: Any = None
    value: Any = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if list(self.outcomes()) not in (["estimate", "se"], ["value"]):
            raise OptionError(
                f"Give {option('estimate')} and {option('se')}, or else {option('value')} for a row per observation."
            )

    def outcomes(self) -> dict[str, Any]:
        return self._named("estimate", "se", "value")

    def tallied(self, data: Any) -> Tally:
        return reduce_chunks(data, self._count, self.added)

    def _count(self, frame: pd.DataFrame) -> Tally:
        codes, groups = self.encoded(frame)
        if self.value is None:
            weighted, precision = weighted_estimates(frame, self.estimate, self.se)
            return summed(codes, groups, {"weighted": weighted, "precision": precision})
        values = _numbers(frames.column(frame, self.value))
        return tally_of(groups, Moments._fields, Moments.of(values, codes, len(groups)))

    def added(self, tallies: Sequence[Tally]) -> Tally:
        whole = add(tallies)
        if self.value is None:
            return whole
        parts = np.vstack([tally.over(whole.groups).counts.toarray() for tally in tallies])
        codes = np.tile(np.arange(len(whole.groups)), len(tallies))
        return tally_of(whole.groups, Moments._fields, Moments(*parts.T).merged(codes, len(whole.groups)))

    def check(self, table: pd.DataFrame) -> None:
        if self.value is not None and not (table["squares"] > 0).any():
            raise DataError(
                f"Column {self.value!r} does not vary within any group, so its noise cannot be learnt. Give several "
                f"rows for a group or, if these are estimates, name them in {option('estimate')} with {option('se')}."
            )

    def statistics(self, table: pd.DataFrame) -> tuple[Array, Array]:
        if self.value is None:
            return table["weighted"].to_numpy(), table["precision"].to_numpy()
        moments = Moments(*table.to_numpy().T)
        precision = 1 / variances_of_means(moments)
        return moments.mean * precision, precision

    def described(self, table: pd.DataFrame) -> str:
        return "from estimates and standard errors" if self.value is None else f"{table['rows'].sum():,.0f} rows"


def weighted_estimates(frame: pd.DataFrame, estimate: Any, se: Any) -> tuple[Array, Array]:
    """Each estimate times its precision, and that precision."""
    precision = precisions(frames.column(frame, se))
    return _numbers(frames.column(frame, estimate)) * precision, precision


def precisions(se: pd.Series) -> Array:
    return 1 / frames.positive(se, "a standard error") ** 2


def _numbers(values: pd.Series) -> Array:
    result = frames.numbers(values)
    frames.check_magnitude(values, result)
    return result
