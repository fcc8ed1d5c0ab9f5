"""Place groups in the tree of a population: their parents, covariates and offsets."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from hbstan.arrays import Array
from hbstan.errors import DataError, OptionError
from hbstan.mcmc.sampling import label_rng
from hbstan.pooling.adjustment import Adjustment
from hbstan.pooling.beta import BETA
from hbstan.pooling.family import Family, raw_values
from hbstan.pooling.gamma import GAMMA
from hbstan.pooling.groups.draws import GroupDraws
from hbstan.pooling.groups.problem import Structure
from hbstan.pooling.linear import LinearPopulation
from hbstan.pooling.normal import NORMAL
from hbstan.pooling.posterior import GroupPosterior
from hbstan.regression.design import Shared
from hbstan.tables import frames, labels, measurements
from hbstan.tables.events import EventColumns
from hbstan.tables.features import Features
from hbstan.tables.groups import GroupColumns, group_table
from hbstan.tables.labels import label_texts
from hbstan.tables.means import MeanColumns
from hbstan.tables.rates import RateColumns
from hbstan.tables.tally import Tally

MOST_COVARIATE_TERMS = 2000
COLUMNS: dict[str, type[GroupColumns]] = {each.task: each for each in (RateColumns, EventColumns, MeanColumns)}
_FAMILIES: dict[str, Family] = {"rates": BETA, "events": GAMMA, "means": NORMAL}
Values = GroupPosterior[LinearPopulation]


@dataclass(frozen=True)
class ObservedGroups:
    """The groups that a model was fitted to. Everything but the fields is derived from them."""

    columns: GroupColumns
    tally: Tally
    encoding: Features  # of the covariates

    @staticmethod
    def of(columns: GroupColumns, tally: Tally) -> ObservedGroups:
        """Checked for a new fit."""
        table, covariates = tables = group_table(tally, columns)
        columns.check(table)
        statistics, numeric = columns.statistics(table), []
        if columns.covariates:
            outcomes = measurements.halves(np.nan_to_num(raw_values(*statistics)))
            numeric = measurements.numeric_columns(covariates, outcomes, columns.categorical)
        encoding = Features.of(covariates, numeric)
        if (terms := Shared(encoding).width) > MOST_COVARIATE_TERMS:
            raise encoding.too_large(f"The covariates have {terms:,} terms; the limit is {MOST_COVARIATE_TERMS:,}.")
        groups = ObservedGroups(columns, tally, encoding)
        object.__setattr__(groups, "_tables", tables)
        object.__setattr__(groups, "statistics", statistics)
        return groups

    def with_more(self, data: Any, changed: dict[str, Any]) -> ObservedGroups:
        """With the sums of further data, some of whose columns may have other names."""
        known = self.columns
        lists: dict[str, Any] = {
            name: frames.names_of(changed[name]) for name in ("group", "covariates") if name in changed
        }
        given = replace(known, **(changed | lists))
        same_tree = len(given.group) == len(known.group) and given.covariates == known.covariates
        if not same_tree or not (more := given.tallied(data)).levels.equals(self.tally.levels):
            raise OptionError("partial_fit needs the same tiers, covariates and kinds of column as the first fit.")
        return ObservedGroups.of(known, known.added([self.tally, more]))

    @property
    def family(self) -> Family:
        return _FAMILIES[self.columns.task]

    @cached_property
    def _tables(self) -> tuple[pd.DataFrame, pd.DataFrame]:
        return group_table(self.tally, self.columns)

    @property
    def table(self) -> pd.DataFrame:
        return self._tables[0]

    @cached_property
    def statistics(self) -> tuple[Array, Array]:
        return self.columns.statistics(self.table)

    @property
    def is_adjusted(self) -> bool:
        return "expected" in self.table

    @property
    def is_flat(self) -> bool:
        return len(self.columns.group) == 1 and not self.columns.covariates and not self.is_adjusted

    @cached_property
    def covariates(self) -> Shared:
        return Shared(self.encoding)

    @cached_property
    def tiers(self) -> list[tuple[Array, pd.Index]]:
        return labels.outer_tiers(self.table.index)

    @cached_property
    def structure(self) -> Structure:
        parent, parents, start = np.zeros(len(self.table), dtype=np.intp), [], 1
        for codes, members in self.tiers:
            parents.append(np.zeros(len(members), dtype=np.intp))
            parents[-1][codes] = parent
            parent, start = codes + start, start + len(members)
        offset = np.zeros(len(parent))
        if self.is_adjusted:
            offset = self._offset(self.table["expected"].to_numpy(), self.statistics[1])
        return Structure(parents, parent, self._design(self._tables[1]), offset)

    @cached_property
    def _design_centre(self) -> Array:
        return self.covariates.matrix(self._tables[1]).mean(axis=0)

    def _design(self, frame: pd.DataFrame) -> Array:
        if not self.columns.covariates:
            return np.zeros((len(frame), 0))
        return self.covariates.matrix_of_seen(frame) - self._design_centre

    @property
    def _overall_expected(self) -> Array:
        return np.array(self.table["expected"].sum() / (self.statistics[1].sum() or 1))

    def _offset(self, expected: Array, size: Array) -> Array:
        """How far each group's case mix is from the overall one, on the link's scale."""
        offset = np.zeros(len(size))
        offset[size > 0] = self.family.link(expected[size > 0] / size[size > 0]) - self.family.link(
            self._overall_expected
        )
        return offset

    def expected_rate(self, offset: Array) -> Array:
        return self.family.inverse_link(offset + self.family.link(self._overall_expected))

    def _adjustment(self, offset: Array, draws: GroupDraws) -> Adjustment | None:
        if not self.is_adjusted:
            return None
        if draws.shares_spread:
            return Adjustment(self.family, offset, np.ones(len(offset)))
        overall = self.statistics[0].sum() / max(self.statistics[1].sum(), 1) or self._overall_expected
        return Adjustment(self.family, 0 * offset, overall / self.expected_rate(offset))

    def values(self, draws: GroupDraws) -> Values:
        structure, follows = self.structure, draws.shares_spread and not self.is_flat
        innermost = (draws.log_precision(self.family) if follows else draws.log_concentration)[:, -1]
        own = structure.parent, structure.design, structure.offset
        population = LinearPopulation(self.family, *own, draws.linked, draws.coef, innermost, follows)
        adjustment = self._adjustment(structure.offset, draws)
        return GroupPosterior(self.family, population, self.table.index, *self.statistics, adjustment)

    def tier_values(self, tier: int, draws: GroupDraws) -> Values:
        """Outer groups, at the average case mix and covariates. They were sampled, so each draw is a point."""
        codes, members = self.tiers[tier]
        linked = draws.linked[:, slice(*self.structure.tier_starts[tier : tier + 2])]
        flat, points = Structure.flat(len(members)), np.full(len(linked), np.inf)
        own = np.arange(len(members)), flat.design, flat.offset
        population = LinearPopulation(self.family, *own, linked, draws.coef[:, :0], points)
        sums = (np.bincount(codes, each) for each in self.statistics)
        adjustment = Adjustment(self.family, flat.offset, 1 + flat.offset) if self.is_adjusted else None
        return GroupPosterior(self.family, population, members, next(sums), next(sums), adjustment)

    def select(self, groups: Any, allow_new: bool, known: Values, draws: GroupDraws, seed: int) -> Values:
        """The values of the given labels, or of the groups in a DataFrame."""
        groups = frames.to_pandas(groups)
        wanted = labels.as_labels(groups, known.labels)
        rows = labels.find_groups(known.labels, wanted, allow_new)
        chosen, new = replace(known.taken(rows), labels=wanted), rows < 0
        if not new.any():
            return chosen
        population = chosen.population
        chosen.total[new] = chosen.size[new] = population.offset[new] = 0
        frame = groups[new] if isinstance(groups, pd.DataFrame) else pd.DataFrame(index=wanted[new])
        if self.columns.covariates and not isinstance(groups, pd.DataFrame):
            raise DataError(f"A new group needs its covariates: pass a DataFrame with {self.columns.covariates}.")
        population.design[new] = self._design(frame)
        if (expected := self.columns.expected_of(frame)) is not None:
            population.offset[new] = self._offset(*expected)
        population.parent[new], linked = self._new_parents(wanted[new], draws, seed)
        adjustment = self._adjustment(population.offset, draws)
        return replace(chosen, population=replace(population, linked=linked), adjustment=adjustment)

    def _new_parents(self, new: pd.Index, draws: GroupDraws, seed: int) -> tuple[Array, Array]:
        """New groups' parents, and the links with draws appended for outer groups that are new too."""
        parent, columns = np.zeros(len(new), dtype=np.intp), list(draws.linked.T)
        for tier, (codes, members) in enumerate(labels.outer_tiers(new)):
            found = labels.find(self.tiers[tier][1], members)
            positions = found + self.structure.tier_starts[tier]
            for member in np.flatnonzero(found < 0):
                above = columns[parent[np.argmax(codes == member)]]
                rng = label_rng(seed, label_texts(members[[member]])[0])
                positions[member] = len(columns)
                columns.append(draws.children(self.family, above[:, None], tier, rng)[:, 0])
            parent = positions[codes]
        return parent, np.column_stack(columns)
