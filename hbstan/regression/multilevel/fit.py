"""Fit a multilevel regression to a table, and answer from the fit."""

from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from hbstan import budgets
from hbstan.arrays import fingerprints
from hbstan.errors import DataError, OptionError, check_choice, option
from hbstan.mcmc.checks import misfits
from hbstan.mcmc.draws import Variable, means, tails
from hbstan.mcmc.export import to_datatree
from hbstan.mcmc.fit import Fit
from hbstan.mcmc.sampling import Settings
from hbstan.regression.multilevel.checks import predictive_checks
from hbstan.regression.multilevel.design import INTERCEPT, FormulaDesign
from hbstan.regression.multilevel.families import FAMILIES, Observations, OutcomeFamily
from hbstan.regression.multilevel.formula import Formula
from hbstan.regression.multilevel.predictions import Predictor
from hbstan.regression.multilevel.response import observations, ordinal_levels
from hbstan.regression.multilevel.specification import (
    MultilevelDraws,
    MultilevelOptions,
    Specification,
    coefficient_names,
)
from hbstan.regression.multilevel.verdict import population_variables, sample_posterior
from hbstan.saving.codec import Record, record_of
from hbstan.tables import frames, labels
from hbstan.tables.features import Features
from hbstan.tables.schema import Schema


@dataclass(frozen=True, kw_only=True, eq=False)
class MultilevelFit(Fit):
    design: FormulaDesign
    family_name: str
    columns: dict[str, Any]
    levels: pd.Index | None  # of an ordinal outcome
    n_rows: int
    prior_words: dict[str, str]
    draws: MultilevelDraws
    training_data: pd.DataFrame | None
    predictive_checks: pd.DataFrame

    @property
    def family(self) -> OutcomeFamily:
        return FAMILIES[self.family_name]

    @cached_property
    def names(self) -> list[str]:
        return coefficient_names(self.design, self.levels)

    def predictor(self, most_draws: int | None = None) -> Predictor:
        if most_draws is None or most_draws >= len(self.draws.effect_draws):
            return self._whole_predictor
        return Predictor.of(self.design, self.levels, self.draws, self.settings.seed, most_draws)

    @cached_property
    def _whole_predictor(self) -> Predictor:
        return Predictor.of(self.design, self.levels, self.draws, self.settings.seed)

    def training_rows(self, purpose: str) -> pd.DataFrame:
        if self.training_data is None:
            raise DataError(f"{purpose} needs the training rows. Save the model with include_data=True.")
        return self.training_data

    def observations(self, frame: pd.DataFrame) -> Observations:
        outcome = self.design.formula.response.values(frame, self.design.constants)
        return observations(frame, outcome, self.family_name, self.columns, self.levels)

    def summary(self, interval: float) -> pd.DataFrame:
        table = means(self.draws.coef, pd.Index(self.names, name="term"), interval)
        if ratio := self.family.ratio:
            logs = np.column_stack([np.median(self.draws.coef, axis=0), table[["lower", "upper"]]])
            logs[[name == INTERCEPT or name not in self.design.shared.names for name in self.names]] = np.nan
            table[[f"{ratio}_ratio", f"{ratio}_lower", f"{ratio}_upper"]] = np.exp(logs.clip(max=700))
        return table

    def effects(self, group: Any, interval: float) -> pd.DataFrame:
        known = self.design.group_names
        if group is None and len(known) != 1:
            raise OptionError(f"Name the group: one of {known}." if known else "The formula has no varying terms.")
        name = known[0 if group is None else labels.position_of(known, group, "group")]
        terms = [(term, effects) for term, effects in zip(self.design.varying, self.draws.effects) if term.name == name]
        drawn = np.concatenate([effects for _, effects in terms], axis=1).transpose(2, 0, 1)
        columns = pd.Index([name for term, _ in terms for name in term.columns.names], name="term")
        table = means(drawn, labels.crossed(terms[0][0].labels, columns), interval)
        ranks = (np.argsort(np.argsort(-drawn, axis=1), axis=1) + 1).reshape(len(drawn), -1)
        table["rank"] = ranks.mean(axis=0)
        table[["rank_lower", "rank_upper"]] = np.quantile(ranks, tails(interval), axis=0, method="nearest").T
        return table

    def variables(self) -> dict[str, Variable]:
        return {"coef": Variable(self.draws.coef, {"term": self.names})} | self.population()

    def population(self) -> dict[str, Variable]:
        return population_variables(self.design, self.draws)

    def to_arviz(self, log_likelihood: bool, extra: dict[str, Variable] | None = None) -> Any:
        """With the log likelihood, only the draws that have effects."""
        if not log_likelihood:
            return super().to_arviz(False)
        kept, chains = self.draws.effect_draws, self.settings.chains
        posterior = {name: replace(each, values=each.values[kept]) for name, each in self.variables().items()}
        run = replace(self.run, stats={name: values.ravel()[kept] for name, values in self.run.stats.items()})
        return to_datatree(run, {"posterior": posterior, "log_likelihood": self.log_likelihood()}, chains)

    def log_likelihood(self) -> dict[str, Variable]:
        frame, predictor = self.training_rows("The log likelihood"), self.predictor()
        self.check_draws_fit(len(frame) * predictor.n_draws // self.settings.total)
        seen = self.observations(frame)
        parts = [
            self.family.log_density(seen.y[rows, None], seen.size[rows, None], eta, predictor.noise)
            * seen.weight[rows, None]
            for rows, eta in predictor.blocks(frame, allow_new=False)
        ]
        return {"y": Variable(np.vstack(parts).T, {"row": np.arange(len(frame))})}

    def outcomes(self) -> pd.Series:
        seen = self.observations(self.training_rows("A comparison"))
        has_density = self.family_name in ("normal", "student")  # which cannot be set against a probability
        return fingerprints(pd.RangeIndex(len(seen.y)), has_density, seen.y * 1.0, seen.size * 1.0, seen.weight * 1.0)

    def checks(self) -> dict[str, pd.DataFrame]:
        return {"Posterior predictive checks": self.predictive_checks}

    def fitted_to(self) -> str:
        groups = {term.name: len(term.labels) for term in self.design.varying}
        return f"{self.n_rows:,} rows" + "".join(f", {size:,} {name} groups" for name, size in groups.items())

    def schema(self) -> Schema:
        formula, levels = self.design.formula, self.design.features.levels
        groups = {name: known.unique(tier) for known in self.design.groups for tier, name in enumerate(known.names)}
        numbers = [name for name in formula.feature_columns if name not in levels]
        return Schema(
            "formula",
            self.columns,
            groups | levels,
            numbers,
            optional=[name for name in groups if name not in formula.feature_columns],
        )

    def stored(self) -> Record:
        """Without the training rows."""
        design = self.design
        data = {
            "formula": design.formula.text,
            "constants": design.constants,
            "encoding": record_of(design.features),
            "groups": design.groups,
            "family": self.family_name,
            "columns": self.columns,
            "levels": self.levels,
            "rows": self.n_rows,
            "priors": self.prior_words,
            "checks": self.predictive_checks,
        }
        return super().stored() | {"data": data, "posterior": record_of(self.draws), "training_data": None}

    @classmethod
    def _fields_from(cls, record: Record) -> dict[str, Any]:
        data = record["data"]
        return {
            "design": FormulaDesign(
                Formula.of(data["formula"]), data["constants"], Features(**data["encoding"]), data["groups"]
            ),
            "family_name": data["family"],
            "columns": data["columns"],
            "levels": data["levels"],
            "n_rows": data["rows"],
            "prior_words": data["priors"],
            "draws": MultilevelDraws(**record["posterior"]),
            "training_data": record["training_data"],
            "predictive_checks": data["checks"],
        }

    def __getstate__(self) -> dict[str, Any]:
        """Pickles leave the training rows out too."""
        kept = {each.name: getattr(self, each.name) for each in fields(self)}
        return kept | {"training_data": None}


def specify(
    text: Any, frame: pd.DataFrame, columns: dict[str, Any], declared_levels: Any, options: MultilevelOptions
) -> Specification:
    check_choice("family", options.family, FAMILIES)
    if declared_levels is not None and options.family != "ordinal":
        raise OptionError(f"{option('levels')} gives the order of an ordinal outcome. Leave it out.")
    formula, constants = Formula.of(text), dict[str, tuple[float, float]]()
    roles = [name for role, name in columns.items() if role != "success_value" and name is not None]
    used = dict.fromkeys([*formula.response.columns, *formula.feature_columns, *formula.groups, *roles])
    frame = pd.DataFrame({name: frames.column(frame, name).array for name in used}, frame.index)
    if not len(frame):
        raise DataError("The data have no rows.")
    outcome = formula.response.values(frame, constants)
    levels = ordinal_levels(outcome, declared_levels) if options.family == "ordinal" else None
    seen = observations(frame, outcome, options.family, columns, levels)
    if not (counted := seen.weight * seen.size > 0).all():
        frame, seen = frame[counted], seen.taken(counted)
    if len(frame) < 2:
        raise DataError("The fit needs at least two rows that have some weight.")
    design = FormulaDesign.of(formula, frame, seen.y / (1 if FAMILIES[options.family].has_units else seen.size))
    design = replace(design, constants=design.constants | constants)
    return Specification(design, frame, seen, levels, columns["se"] is not None, options)


def fit_multilevel(specification: Specification, columns: dict[str, Any], settings: Settings) -> MultilevelFit:
    draws, run = sample_posterior(specification, settings)
    predictor = Predictor.of(
        specification.design, specification.levels, draws, settings.seed, budgets.REGRESSION_REPLICATES
    )
    table = predictive_checks(predictor, specification.family, specification.frame, specification.seen, settings.rng(4))
    return MultilevelFit(
        run=replace(run, diagnostics=replace(run.diagnostics, misfits=misfits([table]))),
        settings=settings,
        design=specification.design,
        family_name=specification.options.family,
        columns=columns,
        levels=specification.levels,
        n_rows=len(specification.frame),
        prior_words=specification.priors_in_words(),
        draws=draws,
        training_data=specification.frame,
        predictive_checks=table,
    )
