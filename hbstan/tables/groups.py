"""What the tables of rates, events and means share: a few sums per group, beside the group's own attributes."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar

import numpy as np
import pandas as pd
from scipy import sparse

from hbstan.arrays import Array
from hbstan.errors import DataError, OptionError, advice
from hbstan.tables import frames, labels
from hbstan.tables.schema import Task
from hbstan.tables.tally import Tally, add


@dataclass(frozen=True, kw_only=True)
class GroupColumns:
    """Which columns hold what. Each kind of outcome adds its own, and says how they are summed."""

    task: ClassVar[Task]
    group: list[Any]
    covariates: list[Any] = field(default_factory=list)
    categorical: tuple[Any, ...] = ()  # covariates whose dtype says that they are categories

    def __post_init__(self) -> None:
        if not self.group:
            raise OptionError("group must name at least one column.")
        names = [*self.group, *self.outcomes().values(), *self.attributes()]
        for name in names:
            if names.count(name) > 1 or self.covariates.count(name) > 1:
                raise OptionError(f"Column {name!r} is named twice. Each role needs its own column.")

    def outcomes(self) -> dict[str, Any]:
        """The other columns that were named, by role, with the outcome itself first."""
        raise NotImplementedError

    def outcome_name(self) -> str:
        return str(next(iter(self.outcomes().values())))

    def in_own_names(self, table: pd.DataFrame) -> pd.DataFrame:
        """A table of results, with its counts headed as the user's columns were."""
        roles = self.outcomes()
        if self.task != "means":
            unnamed = roles.get("expected", "rows") if self.task == "events" else "rows"
            roles = {"trials": unnamed, "exposure": unnamed} | roles
        own = {
            role: name for role, name in roles.items() if name not in (*table.columns, *table.index.names, "estimate")
        }
        return table.rename(columns=own)

    def tallied(self, data: Any) -> Tally:
        """The sums of a table, a Dask DataFrame or a stream, by group and attributes."""
        raise NotImplementedError

    def statistics(self, table: pd.DataFrame) -> tuple[Array, Array]:
        """Each group's total and size, from its sums."""
        raise NotImplementedError

    def described(self, table: pd.DataFrame) -> str:
        raise NotImplementedError

    def check(self, table: pd.DataFrame) -> None:
        """Refuse sums that cannot be fitted."""

    def expected_of(self, frame: pd.DataFrame) -> tuple[Array, Array] | None:
        """The expected events and the sizes in the rows of new groups, if they have any."""
        return None

    def added(self, tallies: Sequence[Tally]) -> Tally:
        return add(tallies)

    def volume(self) -> dict[Any, str]:
        """A column that is summed but is also a fair covariate, and the name of its sum."""
        return {}

    def attributes(self) -> list[Any]:
        """The covariates that are not sums, and so must be constant within a group."""
        return [name for name in self.covariates if name not in self.volume()]

    def encoded(self, frame: pd.DataFrame) -> tuple[Array, pd.Index]:
        return labels.encode(frame, [*self.group, *self.attributes()])

    def _named(self, *roles: str) -> dict[str, Any]:
        return {role: getattr(self, role) for role in roles if getattr(self, role) is not None}


def tally_of(groups: pd.Index, names: Iterable[str], columns: Sequence[Array]) -> Tally:
    return Tally(groups, pd.Index(list(names)), sparse.csr_array(np.column_stack(columns).astype(float)))


def summed(codes: Array, groups: pd.Index, values: dict[str, Array | None]) -> Tally:
    """None counts the rows."""
    return tally_of(groups, values, [np.bincount(codes, weight, len(groups)) for weight in values.values()])


def group_table(tally: Tally, columns: GroupColumns) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The sums and the covariates, each with one row per group."""
    table = tally.frame()
    if table.empty:
        raise DataError("The data have no rows.")
    attributes = pd.DataFrame(index=table.index)
    if names := columns.attributes():
        attributes = table.index.to_frame(index=False)[names]
        table.index = attributes.index = table.index.droplevel(list(range(len(columns.group), table.index.nlevels)))
    if names and table.index.has_duplicates:
        group = table.index[table.index.duplicated()][0]
        rows = attributes[table.index.isin([group])]
        name = rows.columns[rows.nunique() > 1][0]
        remedy = "" if columns.task == "means" else advice("Adjust for case mix with {}.", "expected")
        raise DataError(
            f"Covariate {name!r} has the values {rows[name].unique()[:2].tolist()} in group "
            f"{frames.plain(group)!r}. A covariate describes a whole group.{remedy}"
        )
    for name, summed_as in columns.volume().items():
        if name in columns.covariates:
            attributes[name] = table[summed_as]
    return table, attributes


def per_group(groups: pd.Index, name: str, values: Any) -> pd.Series:
    """From one number, one for each group in order, or a mapping by label."""
    if isinstance(values, dict | pd.Series) and set(groups) <= set(values.keys()):
        values = [values[label] for label in groups]
    values = np.asarray(values).ravel()
    if len(values) not in (1, len(groups)):
        raise DataError(f"{name} needs one number or {len(groups)}, not {len(values)}.")
    return pd.Series(np.broadcast_to(values, len(groups)), name=name)
