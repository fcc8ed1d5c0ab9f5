"""The record of a fit, which saving, reports and ArviZ all read."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd

from hbstan.errors import DataError, OptionError
from hbstan.mcmc.checks import left_out_scores
from hbstan.mcmc.diagnostics import Diagnostics
from hbstan.mcmc.draws import Run, Variable, population_table
from hbstan.mcmc.export import to_datatree
from hbstan.mcmc.sampling import Settings
from hbstan.saving.codec import Record, record_of
from hbstan.tables.schema import Schema

MOST_DRAWN_VALUES = 500_000_000
_POINT_ESTIMATES = ("empirical_bayes", "mode", "map")


@dataclass(frozen=True, kw_only=True, eq=False)
class Fit:
    """Each family adds its data and its draws as fields. Whatever follows from those is cached, and never saved."""

    run: Run
    settings: Settings

    def variables(self) -> dict[str, Variable]:
        """The sampled quantities, labelled and in the user's units."""
        raise NotImplementedError

    def population(self) -> dict[str, Variable]:
        return self.variables()

    def population_table(self, interval: float) -> pd.DataFrame:
        return population_table(self.population(), interval)

    def fitted_to(self) -> str:
        raise NotImplementedError

    def schema(self) -> Schema:
        raise NotImplementedError

    def checks(self) -> dict[str, pd.DataFrame]:
        """Predictive checks for the report, by title."""
        raise NotImplementedError

    @cached_property
    def checked(self) -> dict[str, pd.DataFrame]:
        return self.checks()

    def log_likelihood(self) -> dict[str, Variable]:
        raise OptionError("This model has no pointwise log likelihood. Its report has its predictive checks.")

    def outcomes(self) -> pd.Series:
        """For each unit of `log_likelihood`, a number that differs if what was observed of it differs."""
        raise OptionError("This model has no pointwise log likelihood, so it cannot be compared.")

    def left_out_densities(self) -> pd.DataFrame:
        """Each unit's `elpd`, and whether that is `reliable`."""
        self._check_can_reweight()
        [variable] = self.log_likelihood().values()
        elpd, reliable = left_out_scores(variable.values.T)
        return pd.DataFrame({"elpd": elpd, "reliable": reliable})

    @property
    def is_point_estimate(self) -> bool:
        return self.run.diagnostics.method in _POINT_ESTIMATES

    def _check_can_reweight(self) -> None:
        if self.is_point_estimate:
            raise OptionError(
                "A point estimate has no draws to reweight, so it would be scored on the data that it was "
                "fitted to, and ranked too high. Fit with the default method to compare it."
            )

    def stored(self) -> Record:
        """The sections of the saved format, but for the options. Each family adds `data` and `posterior`."""
        settings = self.settings
        sampler = {
            "seed": settings.seed,
            "n_chains": settings.chains,
            "n_draws": settings.total,
            "stats": self.run.stats,
        }
        return {"diagnostics": record_of(self.run.diagnostics), "sampler": sampler}

    @classmethod
    def restored(cls, record: Record) -> Self:
        """The inverse of `stored`."""
        sampler = record["sampler"]
        run = Run(Diagnostics(**record["diagnostics"]), sampler["stats"])
        settings = Settings.of(sampler["n_chains"], sampler["n_draws"], sampler["seed"])
        return cls(run=run, settings=settings, **cls._fields_from(record))

    @classmethod
    def _fields_from(cls, record: Record) -> dict[str, Any]:
        raise NotImplementedError

    def to_arviz(self, log_likelihood: bool, extra: dict[str, Variable] | None = None) -> Any:
        # ArviZ cannot summarise the infinite concentration of complete pooling.
        finite = {name: each for name, each in self.variables().items() if np.isfinite(each.values).any()}
        groups = {"posterior": finite | (extra or {})}
        if log_likelihood:
            self._check_can_reweight()
            groups["log_likelihood"] = self.log_likelihood()
        return to_datatree(self.run, groups, self.settings.chains)

    def check_draws_fit(self, columns: int) -> None:
        if columns * self.settings.total > MOST_DRAWN_VALUES:
            raise DataError(
                f"{self.settings.total:,} draws of {columns:,} values is past the limit of {MOST_DRAWN_VALUES:,} "
                "numbers. Ask for fewer groups or rows at a time."
            )
