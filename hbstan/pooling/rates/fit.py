"""Fit rates per group, and answer from the fit."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.special import expit

from hbstan import budgets
from hbstan.arrays import Array, blocks
from hbstan.engine.plain import PlainProgram, no_twin
from hbstan.errors import DataError, OptionError, check_between, check_choice, check_whole, option
from hbstan.mcmc import checks
from hbstan.mcmc.draws import Variable, means
from hbstan.mcmc.fit import Fit
from hbstan.mcmc.sampling import Settings
from hbstan.pooling import comparisons, outliers
from hbstan.pooling.beta import BETA
from hbstan.pooling.dirichlet import plain
from hbstan.pooling.dirichlet.hyperparameters import fit_hyperparameters
from hbstan.pooling.dirichlet.options import CountPrior
from hbstan.pooling.linear import LinearPopulation
from hbstan.pooling.posterior import count_columns
from hbstan.pooling.rates.groups import RateGroups, Rates
from hbstan.pooling.rates.structured import RateDraws, fit_structured
from hbstan.saving.codec import Record, record_of
from hbstan.tables import frames, labels
from hbstan.tables.features import Features
from hbstan.tables.labels import label_texts
from hbstan.tables.rates import RateColumns
from hbstan.tables.schema import Schema
from hbstan.tables.tally import Tally

LEVELS = pd.Index(["success", "failure"])
MOST_OUTER_GROUPS = 20_000
MOST_GROUPS_WITH_COVARIATES = 500_000


@dataclass(frozen=True)
class RateOptions:
    prior: CountPrior
    scale: Any
    method: str


@dataclass(frozen=True, kw_only=True, eq=False)
class RatesFit(Fit):
    groups: RateGroups
    draws: RateDraws
    uses_outcomes: bool

    def rates(self, groups: Any = None, allow_new: bool = False) -> Rates:
        rates = self.groups.rates(self.draws)
        rates = rates if self.uses_outcomes else rates.unobserved()
        return rates if groups is None else self.groups.select(groups, allow_new, rates, self.draws, self.settings.seed)

    def summarised(self, groups: Any = None, allow_new: bool = False) -> Rates:
        """With the same draws for one group as for all, so that `predict` agrees with `summary`."""
        return self.rates(groups, allow_new).thinned(budgets.RATE_SUMMARIES.count_for(len(self.groups.table)))

    def summary(self, groups: Any, interval: float, allow_new: bool) -> pd.DataFrame:
        rates = self.summarised(groups, allow_new)
        table = rates.summary(interval)
        table["pooling"] = rates.population.pooling(rates.size)
        if self.groups.columns.expected is not None:
            expected_rate = self.groups.expected_rate(rates.population.offset)
            table["expected"] = expected_rate * rates.size
            for name, factor in (("ratio", 1 / expected_rate), ("adjusted", rates.adjustment)):
                columns = [name, f"{name}_lower", f"{name}_upper"]
                table[columns] = table[["mean", "lower", "upper"]].to_numpy() * factor[:, None]
        return table

    def tier_summary(self, by: Any, interval: float) -> pd.DataFrame:
        check_choice("by", by, self.groups.columns.group)
        tier, rates = self.groups.columns.group.index(by), self.rates()
        codes, members = self.groups.tiers[tier]
        logits = self.draws.logits[:, slice(*self.groups.structure.tier_starts[tier : tier + 2])]
        table = count_columns(BETA, np.bincount(codes, rates.total), np.bincount(codes, rates.size), members)
        return pd.concat([table, means(expit(logits), members, interval)], axis=1)

    def contrast(self, groups: Any, baseline: Any, relative: bool, equivalence: float, interval: float) -> pd.DataFrame:
        known = self.groups.table.index
        wanted = labels.as_labels(groups, known)
        rates = self.rates(wanted.append(labels.as_labels([baseline], known)))
        return comparisons.contrast(rates, relative, equivalence, interval, self.settings.seed).set_axis(wanted)

    def leave_one_out(
        self, columns: list[str], options: RateOptions | None = None, max_refits: int = 0
    ) -> pd.DataFrame:
        def refit(row: int) -> tuple[Rates, bool]:
            assert options is not None
            other = fit_rates(self.groups, options, self.settings, without=row)
            return self.groups.rates(other.draws).taken([row]), other.run.diagnostics.ok

        plug_in = self.run.diagnostics.method == "empirical_bayes"
        return outliers.leave_one_out(self.rates(), refit, check_whole("max_refits", max_refits, 0), plug_in, columns)

    def funnel_limits(self, trials: Any) -> pd.DataFrame:
        rates = self.rates()
        sizes: Array = np.geomspace(rates.size.clip(1).min(), rates.size.max() * 1.1 + 1, 30).round()
        sizes = np.unique(sizes) if trials is None else frames.counts(pd.Series(trials, name="trials")).clip(1)
        # A new group in a new outer group differs from the base by every tier's variance.
        kept = np.prod(1 - 1 / (1 + np.exp(self.draws.log_concentration)), axis=1)
        log_concentration = np.log(kept / (1 - kept).clip(1e-15))
        root, no_coef = self.draws.logits[:, :1], self.draws.coef[:, :0]
        typical = LinearPopulation(
            BETA, np.zeros(1, int), np.zeros((1, 0)), np.zeros(1), root, no_coef, log_concentration
        )
        return outliers.funnel_limits(replace(rates.taken([0]), population=typical), sizes)

    def variables(self) -> dict[str, Variable]:
        draws, groups = self.draws, self.groups
        concentration = np.exp(draws.log_concentration)
        variables = {"base": Variable(expit(draws.logits[:, 0])), "concentration": Variable(concentration[:, 0])}
        if groups.tiers:
            variables["concentration"] = Variable(concentration, {"tier": groups.columns.group})
        if draws.coef.size:
            variables["coef"] = Variable(draws.coef / groups.covariates.units, {"covariate": groups.covariates.names()})
        return variables

    def log_likelihood(self) -> dict[str, Variable]:
        rates = self.rates()
        rates = rates.taken(rates.size > 0)
        self.check_draws_fit(len(rates))
        values = np.vstack([rates.log_likelihood(block) for block in blocks(len(rates), rates.n_draws)])
        return {"successes": Variable(values.T, {"group": rates.labels})}

    def fitted_to(self) -> str:
        table = self.groups.table
        return (
            f"{len(table):,} groups, {table['successes'].sum():,.0f} successes in {table['trials'].sum():,.0f} trials"
        )

    def schema(self) -> Schema:
        columns = {role: names for role, names in record_of(self.groups.columns).items() if role != "categorical"}
        encoding, table = self.groups.encoding, self.groups.table
        return Schema("rates", columns, encoding.levels, encoding.numeric, table.index, table[["successes", "trials"]])

    def checks(self) -> dict[str, pd.DataFrame]:
        left_out = self.leave_one_out(["elpd", "reliable"])
        totals = checks.loo_row(left_out["elpd"].to_numpy(), left_out["reliable"].to_numpy())
        return {"Posterior predictive checks": self.rates().check(self.settings.seed), "Leave-one-group-out": totals}

    def plain_program(self, prior: CountPrior) -> PlainProgram:
        if not self.groups.is_flat or prior.prior is not None or not self.uses_outcomes:
            no_twin('nested groups, covariates, expected=, prior= or method="prior"')
        successes, trials = self.groups.table[["successes", "trials"]].to_numpy().T
        return plain.hierarchical_beta(successes, trials, prior.over([LEVELS]))

    def stored(self) -> Record:
        groups = self.groups
        data = {
            "columns": record_of(groups.columns),
            "counts": record_of(groups.tally),
            "encoding": record_of(groups.encoding),
            "uses_outcomes": self.uses_outcomes,
        }
        return super().stored() | {"data": data, "posterior": record_of(self.draws)}

    @classmethod
    def _fields_from(cls, record: Record) -> dict[str, Any]:
        data = record["data"]
        groups = RateGroups(RateColumns(**data["columns"]), Tally(**data["counts"]), Features(**data["encoding"]))
        return {"groups": groups, "draws": RateDraws(**record["posterior"]), "uses_outcomes": data["uses_outcomes"]}


def fit_rates(groups: RateGroups, options: RateOptions, settings: Settings, without: int | None = None) -> RatesFit:
    """`without` is the position of a group whose counts are not used."""
    check_choice("method", options.method, ("nuts", "empirical_bayes", "prior"))
    prior = options.prior.over([LEVELS])
    every = [groups, *(past.groups for past in options.prior.past_fits())]
    successes, trials = table = np.vstack([each.table[["successes", "trials"]] for each in every]).T
    if options.method == "prior":
        table[:, : len(groups.table)] = 0
    if without is not None:
        table[:, without] = 0
    if all(each.is_flat for each in every):
        outcomes, names = (
            sparse.csr_array(np.column_stack([successes, trials - successes])),
            ["base", "1 - base", "concentration"],
        )
        drawn, run = fit_hyperparameters(outcomes, prior, options.method, settings, names)
        logits = drawn.log_base[:, :1] - drawn.log_base[:, 1:]
        draws = RateDraws(logits, logits[:, :0], drawn.log_concentration)
    else:
        if options.method == "empirical_bayes" or options.prior.prior is not None or prior.is_fixed:
            raise OptionError(
                f"Nested groups, covariates and {option('expected')} need base or concentration to be learnt by NUTS: "
                f"leave out {option('pseudocounts')}, a fitted prior and empirical Bayes, here and in any such prior."
            )
        scale = check_between("scale", options.scale)
        draws, run = fit_structured(
            successes, trials, groups.structure, prior, scale, settings, _monitored_names(groups)
        )
    return RatesFit(run=run, settings=settings, groups=groups, draws=draws, uses_outcomes=options.method != "prior")


def _monitored_names(groups: RateGroups) -> list[str]:
    outer = [f"rate[{text}]" for _, members in groups.tiers for text in label_texts(members)]
    adjusted = groups.columns.covariates or groups.columns.expected is not None
    if len(outer) > MOST_OUTER_GROUPS or (adjusted and len(groups.table) > MOST_GROUPS_WITH_COVARIATES):
        raise DataError(
            f"There are {len(outer):,} outer groups and {len(groups.table):,} groups. The limits are "
            f"{MOST_OUTER_GROUPS:,} and, with covariates or {option('expected')}, {MOST_GROUPS_WITH_COVARIATES:,}."
        )
    coef = (f"coef[{term}]" for term in groups.covariates.names())
    return ["base", *outer, *coef, *(f"concentration[{tier}]" for tier in groups.columns.group)]
