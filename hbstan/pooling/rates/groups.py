"""Place groups in the tree of a rates model: their parents, covariates and offsets."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import expit, logit

from hbstan.arrays import Array
from hbstan.errors import DataError, OptionError
from hbstan.mcmc.sampling import label_rng
from hbstan.pooling.beta import BETA
from hbstan.pooling.linear import LinearPopulation
from hbstan.pooling.posterior import GroupPosterior
from hbstan.pooling.rates.structured import RateDraws, Structure, child_logits
from hbstan.regression.design import Shared
from hbstan.tables import frames, labels, measurements
from hbstan.tables.features import Features
from hbstan.tables.labels import label_texts
from hbstan.tables.rates import RateColumns, check_expected, check_expected_total, count_rates, rate_table
from hbstan.tables.tally import Tally, add

MOST_COVARIATE_TERMS = 2000
Rates = GroupPosterior[LinearPopulation]


@dataclass(frozen=True)
class RateGroups:
    """The groups that a model was fitted to. Everything but the fields is derived from them."""

    columns: RateColumns
    tally: Tally
    encoding: Features  # of the covariates

    @staticmethod
    def of(columns: RateColumns, tally: Tally) -> "RateGroups":
        """Checked for a new fit."""
        table, covariates = tables = rate_table(tally, columns)
        if columns.expected is not None:
            check_expected_total(table, columns.expected)
        numeric = []
        if columns.covariates:
            outcomes = measurements.halves((table["successes"] / table["trials"].clip(lower=1)).to_numpy())
            numeric = measurements.numeric_columns(covariates, outcomes, columns.categorical)
        encoding = Features.of(covariates, numeric)
        if (terms := Shared(encoding).width) > MOST_COVARIATE_TERMS:
            raise encoding.too_large(f"The covariates have {terms:,} terms; the limit is {MOST_COVARIATE_TERMS:,}.")
        groups = RateGroups(columns, tally, encoding)
        object.__setattr__(groups, "_tables", tables)
        return groups

    def with_more(self, data: Any, changed: dict[str, Any]) -> "RateGroups":
        """With the counts of further data, some of whose columns may have other names."""
        known = self.columns
        lists: dict[str, Any] = {
            name: frames.names_of(changed[name]) for name in ("group", "covariates") if name in changed
        }
        given = replace(known, **(changed | lists))
        if (
            len(given.group) != len(known.group)
            or given.covariates != known.covariates
            or (given.expected is None) != (known.expected is None)
        ):
            raise OptionError("partial_fit needs the same tiers, covariates and use of expected= as the first fit.")
        return RateGroups.of(known, add([self.tally, count_rates(data, given)]))

    @cached_property
    def _tables(self) -> tuple[pd.DataFrame, pd.DataFrame]:
        return rate_table(self.tally, self.columns)

    @property
    def table(self) -> pd.DataFrame:
        return self._tables[0]

    @property
    def is_flat(self) -> bool:
        return len(self.columns.group) == 1 and not self.columns.covariates and self.columns.expected is None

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
        return Structure(parents, parent, self._design(self._tables[1]), self._offset(self.table))

    @cached_property
    def _design_centre(self) -> Array:
        return self.covariates.matrix(self._tables[1]).mean(axis=0)

    def _design(self, frame: pd.DataFrame) -> Array:
        if not self.columns.covariates:
            return np.zeros((len(frame), 0))
        return self.covariates.matrix_of_seen(frame) - self._design_centre

    def _overall(self, name: str) -> float:
        return float(self.table[name].sum() / max(self.table["trials"].sum(), 1))

    def _offset(self, table: pd.DataFrame) -> Array:
        """How far each group's case mix is from the overall one, on the logit scale."""
        if "expected" not in table:
            return np.zeros(len(table))
        offset = logit(table["expected"] / table["trials"]) - logit(self._overall("expected"))
        return offset.where(table["trials"] > 0, 0).to_numpy()

    def expected_rate(self, offset: Array) -> Array:
        return expit(offset + logit(self._overall("expected")))

    def _adjustment(self, offset: Array) -> Array:
        if self.columns.expected is None:
            return np.ones(len(offset))
        return (self._overall("successes") or self._overall("expected")) / self.expected_rate(offset)

    def rates(self, draws: RateDraws) -> Rates:
        table, structure = self.table, self.structure
        own = structure.parent, structure.design, structure.offset
        population = LinearPopulation(BETA, *own, draws.logits, draws.coef, draws.log_concentration[:, -1])
        counts = table["successes"].to_numpy(), table["trials"].to_numpy()
        return GroupPosterior(BETA, population, table.index, *counts, self._adjustment(structure.offset))

    def select(self, groups: Any, allow_new: bool, known: Rates, draws: RateDraws, seed: int) -> Rates:
        """The rates of the given labels, or of the groups in a DataFrame."""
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
        if self.columns.expected is not None and self.columns.expected in frame:
            population.offset[new] = self._new_offset(frame)
        population.parent[new], logits = self._new_parents(wanted[new], draws, seed)
        return replace(
            chosen, population=replace(population, linked=logits), adjustment=self._adjustment(population.offset)
        )

    def _new_offset(self, frame: pd.DataFrame) -> Array:
        expected = frames.weights(frame[self.columns.expected])
        name = self.columns.trials
        trials = np.ones(len(frame)) if name is None else frames.counts(frames.column(frame, name))
        table = pd.DataFrame({"expected": expected, "trials": trials}, frame.index)
        check_expected(table["expected"].rename(self.columns.expected), table["trials"])
        return self._offset(table)

    def _new_parents(self, new: pd.Index, draws: RateDraws, seed: int) -> tuple[Array, Array]:
        """New groups' parents, and the logits with draws appended for outer groups that are new too."""
        parent, columns = np.zeros(len(new), dtype=np.intp), list(draws.logits.T)
        for tier, (codes, members) in enumerate(labels.outer_tiers(new)):
            found = labels.find(self.tiers[tier][1], members)
            positions = found + self.structure.tier_starts[tier]
            for member in np.flatnonzero(found < 0):
                above = columns[parent[np.argmax(codes == member)]]
                rng = label_rng(seed, label_texts(members[[member]])[0])
                positions[member] = len(columns)
                columns.append(child_logits(above, draws.log_concentration[:, tier], rng))
            parent = positions[codes]
        return parent, np.column_stack(columns)
