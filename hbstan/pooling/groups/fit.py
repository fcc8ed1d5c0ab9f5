"""Answer from a fit of one value per group."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd

from hbstan import budgets
from hbstan.arrays import Array, blocks, fingerprints
from hbstan.errors import check_choice, check_whole
from hbstan.mcmc.draws import Variable, means, medians
from hbstan.mcmc.fit import Fit
from hbstan.mcmc.sampling import Settings
from hbstan.pooling import comparisons, funnels, outliers
from hbstan.pooling.groups.draws import GroupDraws
from hbstan.pooling.groups.learning import GroupOptions, NeedsStan, learn, learn_without_stan
from hbstan.pooling.groups.observed import COLUMNS, ObservedGroups, Values
from hbstan.pooling.groups.problem import Structure
from hbstan.pooling.outliers import Refits
from hbstan.pooling.posterior import GroupPosterior
from hbstan.saving.codec import Record, record_of
from hbstan.tables import labels
from hbstan.tables.features import Features
from hbstan.tables.schema import Schema
from hbstan.tables.tally import Tally


@dataclass(frozen=True, kw_only=True, eq=False)
class GroupsFit(Fit):
    groups: ObservedGroups
    draws: GroupDraws
    uses_outcomes: bool

    @classmethod
    def learnt(cls, groups: ObservedGroups, options: GroupOptions, settings: Settings) -> Self:
        draws, run = learn(groups, options, settings)
        return cls(run=run, settings=settings, groups=groups, draws=draws, uses_outcomes=options.method != "prior")

    def _tier(self, by: Any) -> int | None:
        """The position of an outer tier."""
        names = self.groups.columns.group
        if by is None or by == names[-1]:
            return None
        check_choice("by", by, names)
        return names.index(by)

    def values(self, groups: Any = None, allow_new: bool = False, by: Any = None) -> Values:
        if (tier := self._tier(by)) is not None:
            outer = self.groups.tier_values(tier, self.draws)
            return outer if groups is None else outer.taken(labels.positions_of(outer.labels, groups))
        every = self.groups.values(self.draws)
        every = every if self.uses_outcomes else every.unobserved()
        return every if groups is None else self.groups.select(groups, allow_new, every, self.draws, self.settings.seed)

    def summarised(self, groups: Any = None, allow_new: bool = False, by: Any = None) -> Values:
        """With the same draws for one group as for all, so that `predict` agrees with `summary`."""
        values = self.values(groups, allow_new, by)
        return (
            values
            if self._tier(by) is not None
            else values.thinned(budgets.GROUP_SUMMARIES.count_for(len(self.groups.table)))
        )

    def summary(self, groups: Any, by: Any, interval: float, allow_new: bool) -> pd.DataFrame:
        values, tier = self.summarised(groups, allow_new, by), self._tier(by)
        if tier is None:
            table = values.summary(interval).assign(pooling=values.population.pooling(values.size))
        else:
            drawn = values.population.given(slice(None))[0].T
            table = pd.concat([values.counts(), means(drawn, values.labels, interval)], axis=1)
        if "rows" in self.groups.table:
            table.insert(0, "rows", self._sums("rows", tier, values.labels).astype(np.int64))
        if values.adjustment:
            expected_rate, shown = (
                self.groups.expected_rate(values.population.offset),
                table[["mean", "lower", "upper"]],
            )
            table["expected"] = (
                expected_rate * values.size if tier is None else self._sums("expected", tier, values.labels)
            )
            table[["ratio", "ratio_lower", "ratio_upper"]] = shown.to_numpy() / expected_rate[:, None]
            table[["adjusted", "adjusted_lower", "adjusted_upper"]] = values.adjustment.applied(shown.to_numpy().T).T
        return table

    def _sums(self, name: str, tier: int | None, wanted: pd.Index) -> Array:
        """Of a column of the table, and 0 for a new group."""
        sums, known = self.groups.table[name].to_numpy(), self.groups.table.index
        if tier is not None:
            codes, known = self.groups.tiers[tier]
            sums = np.bincount(codes, sums)
        return np.append(sums, 0)[labels.find(known, wanted)]

    def contrast(
        self, groups: Any, baseline: Any, by: Any, relative: bool, equivalence: float, interval: float
    ) -> pd.DataFrame:
        known = self.values(by=by).labels
        wanted = labels.as_labels(groups, known)
        values = self.values(wanted.append(labels.as_labels([baseline], known)), by=by)
        return comparisons.contrast(values, relative, equivalence, interval, self.settings.seed).set_axis(wanted)

    def leave_one_out(self, columns: list[str], options: GroupOptions, max_refits: int) -> pd.DataFrame:
        return outliers.leave_one_out(self.values(), self._refits(options, max_refits), columns)

    def outliers(self, fdr: float, options: GroupOptions, max_refits: int) -> pd.DataFrame:
        return outliers.flag_outliers(outliers.unmasked(self.values(), self._refits(options, max_refits)), fdr)

    def outliers_without_stan(self, options: GroupOptions) -> pd.DataFrame:
        """The verdicts of `outliers` at its defaults. Those that would need Stan for a refit are not `reliable`."""
        try:
            table = outliers.unmasked(self.values(), self._refits(options, 20, learn_without_stan), screened=True)
        except NeedsStan:
            table = outliers.unmasked(self.values(), self._refits(options, 0), screened=True)
        return outliers.flag_outliers(table, 0.05)

    def _refits(self, options: GroupOptions, most: int, learn: Callable[..., Any] = learn) -> Refits:
        def refit(without: Array) -> tuple[Values, bool]:
            draws, run = learn(self.groups, options, self.settings, without)
            return self.groups.values(draws), run.diagnostics.ok

        return Refits(refit, check_whole("max_refits", most, 0), self.run.diagnostics.method == "empirical_bayes")

    def _strangers(self, structure: Structure) -> tuple[Values, Array]:
        """Groups with these covariates and offsets, no data, and new outer groups; and the centre of each."""
        every, draws, rng = self.groups.values(self.draws), self.draws, self.settings.rng(3)
        linked, nothing = draws.linked[:, :1], np.zeros(len(structure.parent))
        centre = np.median(linked) + structure.design @ np.median(draws.coef, axis=0) + structure.offset
        for tier in range(len(self.groups.tiers)):
            linked = draws.children(every.family, linked, tier, rng)
        population = replace(
            every.population,
            parent=0 * structure.parent,
            design=structure.design,
            offset=structure.offset,
            linked=linked,
        )
        return GroupPosterior(
            every.family, population, pd.RangeIndex(len(nothing)), nothing, nothing
        ), every.family.inverse_link(centre)

    def _typical(self) -> tuple[Values, Array]:
        return self._strangers(replace(Structure.flat(1), design=np.zeros((1, self.draws.coef.shape[1]))))

    def range_of_groups(self, interval: float) -> pd.DataFrame:
        """Where the true value of a new group lies, at the average case mix and covariates."""
        typical = self._typical()[0]
        ends, middle = (typical.summary(each)[["lower", "upper"]].to_numpy()[0] for each in (interval, 1e-6))
        return pd.DataFrame([[middle.mean(), *ends]], ["range of groups"], ["median", "lower", "upper"])

    def funnel_limits(self, sizes: Array | None) -> pd.DataFrame:
        if sizes is None:
            known = self.groups.statistics[1][self.groups.statistics[1] > 0]
            sizes = np.geomspace(known.min(), known.max() * 1.1, 30) if len(known) else np.ones(1)
            sizes = np.unique(np.ceil(sizes - 1e-9)) if self.groups.columns.task == "rates" else sizes
        typical, centre = self._typical()
        table = funnels.by_size(typical, centre.item(), sizes)
        if self.groups.is_adjusted:
            table.insert(0, "expected", sizes * self.groups.expected_rate(np.zeros(1)))
        name = self.groups.family.statistics[1] if self.groups.family.is_count else "se"
        return table.set_axis(pd.Index(self.groups.family.columns(sizes, sizes)[name], name=name))

    def funnel(self, groups: Any) -> pd.DataFrame:
        """Each group against what was expected of it, by the risk model if there is one, and its own limits."""
        values = self.values(groups)
        values = values.taken(values.size > 0)
        own = values.population
        strangers, centre = self._strangers(Structure([], own.parent, own.design, own.offset))
        strangers = replace(strangers, labels=values.labels, size=values.size)
        table = funnels.limits(strangers.thinned(budgets.FUNNEL_DRAWS.count_for(len(values))), centre)
        table.insert(0, "raw", values.total / values.size)
        if not values.family.is_count:
            table = table.sub(centre, axis=0).rename(columns={"raw": "raw_difference"})
            table.insert(0, "se", values.size**-0.5)
            return table
        expected_rate = self.groups.expected_rate(own.offset) if self.groups.is_adjusted else centre
        table = table.div(expected_rate, axis=0).rename(columns={"raw": "raw_ratio"})
        table.insert(0, "expected", expected_rate * values.size)
        return table

    def variables(self) -> dict[str, Variable]:
        draws, groups = self.draws, self.groups
        variables = {"base": Variable(groups.family.inverse_link(draws.linked[:, 0]))}
        if groups.family.is_count:
            variables["concentration"] = self._by_tier(np.exp(draws.log_concentration))
        else:
            variables["scale"] = self._spread()
        names, coef = groups.covariates.contrasts(draws.coef)
        if not draws.shares_spread:
            names, coef = groups.covariates.names(), draws.coef / groups.covariates.units
        return variables | ({"coef": Variable(coef, {"covariate": names})} if names else {})

    def _by_tier(self, values: Array) -> Variable:
        return Variable(values, {"tier": self.groups.columns.group}) if self.groups.tiers else Variable(values[:, 0])

    def _spread(self) -> Variable:
        return self._by_tier(np.exp(-0.5 * self.draws.log_precision(self.groups.family)))

    def population_table(self, interval: float) -> pd.DataFrame:
        table = super().population_table(interval)
        if not self.draws.shares_spread:
            return table
        spread = self._spread()
        spreads = [medians(spread.values, spread.names("spread"), interval)] * self.groups.family.is_count
        return pd.concat([table, *spreads, self.range_of_groups(interval)]).rename_axis(table.index.name)

    def log_likelihood(self) -> dict[str, Variable]:
        values = self.values()
        values = values.taken(values.size > 0)
        self.check_draws_fit(len(values))
        each = np.vstack([values.log_likelihood(block) for block in blocks(len(values), values.n_draws)])
        return {values.family.statistics[0]: Variable(each.T, {"group": values.labels})}

    def outcomes(self) -> pd.Series:
        """By the innermost label where that is enough, so that a nested model can be compared with a flat one."""
        (total, size), index = self.groups.statistics, self.groups.table.index
        innermost = index.get_level_values(-1)
        return fingerprints(innermost if innermost.is_unique else index, self.groups.columns.task, total, size)[
            size > 0
        ]

    def fitted_to(self) -> str:
        return f"{len(self.groups.table):,} groups, {self.groups.columns.described(self.groups.table)}"

    def schema(self) -> Schema:
        columns = {role: names for role, names in record_of(self.groups.columns).items() if role != "categorical"}
        encoding, table = self.groups.encoding, self.groups.table
        return Schema(self.groups.columns.task, columns, encoding.levels, encoding.numeric, table.index, table)

    def checks(self) -> dict[str, pd.DataFrame]:
        table = self.values().check(self.settings.seed)
        role, outcome = next(iter(self.groups.columns.outcomes().items()))
        return {"Posterior predictive checks": table.rename({f"share with no {role}": f"share with no {outcome}"})}

    def stored(self) -> Record:
        groups = self.groups
        data = {
            "task": groups.columns.task,
            "columns": record_of(groups.columns),
            "counts": record_of(groups.tally),
            "encoding": record_of(groups.encoding),
            "uses_outcomes": self.uses_outcomes,
        }
        return super().stored() | {"data": data, "posterior": record_of(self.draws)}

    @classmethod
    def _fields_from(cls, record: Record) -> dict[str, Any]:
        data = record["data"]
        columns = COLUMNS[data["task"]](**data["columns"])
        groups = ObservedGroups(columns, Tally(**data["counts"]), Features(**data["encoding"]))
        return {"groups": groups, "draws": GroupDraws(**record["posterior"]), "uses_outcomes": data["uses_outcomes"]}
