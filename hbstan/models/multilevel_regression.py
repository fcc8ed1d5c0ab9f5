"""Multilevel regression for any outcome, from a formula."""

from typing import Any, Self

import pandas as pd

from hbstan import priors
from hbstan.aliases import Label, Labels, Seed, Table
from hbstan.arrays import evenly
from hbstan.engine.plain import PlainProgram
from hbstan.mcmc.evidence import Evidence, no_evidence
from hbstan.models.base import Model, result
from hbstan.paths import PathLike
from hbstan.priors import PositivePrior
from hbstan.regression.multilevel import averages
from hbstan.regression.multilevel.design import INTERCEPT
from hbstan.regression.multilevel.evidence import of_multilevel
from hbstan.regression.multilevel.fit import MultilevelFit, fit_multilevel, specify
from hbstan.regression.multilevel.plain import plain_multilevel
from hbstan.regression.multilevel.specification import MultilevelOptions, Specification
from hbstan.reports import plots
from hbstan.reports.findings import Findings
from hbstan.reports.findings.regression import of_formula, outcome_of
from hbstan.reports.plot_sets import Plots, of_coefficients
from hbstan.saving import codec
from hbstan.tables import frames


class MultilevelRegression(Model[MultilevelFit]):
    """A regression whose intercepts and slopes vary over nested or crossed groups, written as in lme4.

    Parameters
    ----------
    formula
        Such as `"use ~ age + urban + (urban | district)"`. It can name only columns and a fixed list of transforms.
    family
        `"normal"`, `"student"`, `"binomial"`, `"poisson"`, `"negative_binomial"` or `"ordinal"`.
    coef
        The prior sd of the effect of each standardised, uncorrelated direction of the features: 2.5 by default, on
        the link's scale or in sds of the response. Or `{term: priors.Normal(mean, sd)}`, in those terms' own units.
    scale
        The prior on the sd of each varying effect, a fixed sd, or `{group: either}`. It is on the link's scale or in
        the response's units, and for a slope it is per sd of the feature. By default it is `HalfStudentT(3, 1)`, times
        the response's sd if that has units.
    noise
        Likewise for `sigma`, or for the negative binomial's 1 / sqrt(`shape`).
    sign
        `{term: 1}` or `{term: -1}`, for shared coefficients whose sign is known.
    levels
        An ordinal outcome's levels from lowest to highest, unless they are numbers or ordered categories.
    n_chains, n_draws, random_state
        Chains, draws over all chains, and the seed.

    Attributes
    ----------
    columns_
        The columns that `fit` was given, by role.
    seed_
        The seed that was used, with which an unseeded fit can be repeated.

    Examples
    --------
    >>> import hbstan as hb
    >>> model = hb.MultilevelRegression("body_mass_g ~ sex + (1 | species)", random_state=1)
    >>> model.fit(hb.example("penguins").dropna()).summary().index.tolist()
    ['Intercept', 'sex[male]']
    """

    _fit_type = MultilevelFit

    def __init__(
        self,
        formula: str,
        *,
        family: str = "normal",
        coef: float | dict[str, priors.Normal] | None = None,
        scale: PositivePrior | float | dict[str, PositivePrior | float] | None = None,
        noise: PositivePrior | float | None = None,
        sign: dict[str, int] | None = None,
        levels: Labels | None = None,
        n_chains: int = 4,
        n_draws: int = 4000,
        random_state: Seed | None = None,
    ) -> None:
        self.formula = formula
        self.family = family
        self.coef = coef
        self.scale = scale
        self.noise = noise
        self.sign = sign
        self.levels = levels
        self.n_chains = n_chains
        self.n_draws = n_draws
        self.random_state = random_state

    def fit(
        self,
        data: Table,
        *,
        trials: Label | None = None,
        exposure: Label | None = None,
        se: Label | None = None,
        weight: Label | None = None,
        success_value: Label | None = None,
    ) -> Self:
        """Fit to a table.

        Parameters
        ----------
        data
            One row per observation.
        trials
            For the binomial, the column of denominators. Without it, each row is one trial.
        exposure
            For counts, the column that their mean is proportional to, such as person-years.
        se
            For the normal, the column of known standard errors, as in meta-analysis. There is then no `sigma`.
        weight
            The column of how many rows each stands for.
        success_value
            The outcome that counts as a success, unless outcomes are yes/no, true/false or 1/0.

        Returns
        -------
        self
            This model, fitted.
        """
        columns = {"trials": trials, "exposure": exposure, "se": se, "weight": weight, "success_value": success_value}
        return self._keep(fit_multilevel(self._specified(frames.as_frame(data), columns), columns, self._settings()))

    @result
    def summary(self, *, interval: float = 0.95) -> pd.DataFrame:
        """Each shared coefficient's `mean`, `sd`, `lower` and `upper`. A level is compared with its column's first.

        On the logit and log scales there is also `odds_ratio` or `rate_ratio`, a median, with its interval.

        Parameters
        ----------
        interval
            The probability of each central interval.

        Returns
        -------
        DataFrame
            A row per term, and for an ordinal outcome per cut point.
        """
        return self._fit.summary(interval)

    @result
    def effects(self, group: str | None = None, *, interval: float = 0.95) -> pd.DataFrame:
        """How each group departs from the shared coefficients, and its expected `rank`, where 1 is the highest.

        Parameters
        ----------
        group
            As the formula has it after a bar, such as `"district"` or `"school:class"`. Needed if there are several.
        interval
            The probability of each central interval.

        Returns
        -------
        DataFrame
            A row per label and term: `mean`, `sd`, `lower`, `upper`, `rank`, `rank_lower` and `rank_upper`.
        """
        return self._fit.effects(group, interval)

    @result
    def predict(self, data: Table, *, allow_new: bool = False) -> pd.Series | pd.DataFrame:
        """Each row's expected response: a probability for the binomial, and a count for the exposure that it has.

        Parameters
        ----------
        data
            Rows with the formula's features and groups, and with the exposure if the model has one.
        allow_new
            Give a group that training did not see, or whose column is absent, effects drawn from their population.

        Returns
        -------
        Series or DataFrame
            Under the rows' own index. An ordinal outcome has a column of probabilities per level.
        """
        return averages.predict(self._fit, frames.as_rows(data), allow_new)

    @result
    def predict_interval(
        self, data: Table, *, interval: float = 0.95, noise: bool | None = None, allow_new: bool = False
    ) -> pd.DataFrame:
        """`mean`, `sd`, `lower` and `upper` of a new observation or, without `noise`, of its expected value.

        Parameters
        ----------
        data
            Rows with the formula's features and groups, and with the exposure if the model has one.
        interval
            The probability of each central interval.
        noise
            By default there is noise, but for binomial and ordinal outcomes, and rows that lack their `se`.
        allow_new
            Give a group that training did not see, or whose column is absent, effects drawn from their population.

        Returns
        -------
        DataFrame
            Under the rows' own index. For an ordinal outcome, the columns are (statistic, level).
        """
        return averages.predict_interval(self._fit, frames.as_rows(data), interval, noise, allow_new)

    @result
    def draws(self, data: Table, *, noise: bool = False, allow_new: bool = False) -> pd.DataFrame:
        """Joint draws of the rows' expected values or, with `noise`, of new observations; the same on every call.

        Parameters
        ----------
        data
            Rows with the formula's features and groups, and with the exposure if the model has one.
        noise
            Simulate an observation for each draw.
        allow_new
            Give a group that training did not see, or whose column is absent, effects drawn from their population.

        Returns
        -------
        DataFrame
            A row per draw, and a column per row of the data, or per row and ordinal level.
        """
        return averages.response_draws(self._fit, frames.as_rows(data), noise, allow_new)

    @result
    def contrast(
        self,
        feature: str,
        *,
        by: Labels | None = None,
        values: Labels | None = None,
        data: Table | None = None,
        interval: float = 0.95,
        allow_new: bool = False,
    ) -> pd.DataFrame:
        """How the average prediction would change if every row's `feature` were one value and not another.

        Parameters
        ----------
        feature
            A column of the formula.
        by
            The column or columns whose segments are averaged apart. With the training rows, one in the formula.
        values
            The baseline, and then those to compare with it. By default every level is compared with the first, and a
            number with one more than it is.
        data
            The rows to average over; by default, the training rows.
        interval
            The probability of each central interval.
        allow_new
            Give a group that training did not see, or whose column is absent, effects drawn from their population.

        Returns
        -------
        DataFrame
            A row per segment and contrast: the `baseline` mean; the `difference`, with `sd`, `lower` and `upper`; the
            `ratio`, with its interval, where both are positive; and `p_higher`.
        """
        frame = self._fit.training_rows("Without data=, a contrast") if data is None else frames.as_rows(data)
        return averages.contrast(self._fit, frame, feature, values, by, interval, allow_new)

    @result
    def poststratify(
        self,
        data: Table,
        *,
        weight: Label | None = None,
        by: Labels | None = None,
        interval: float = 0.95,
        allow_new: bool = False,
    ) -> pd.DataFrame:
        """The average prediction over a population's cells. For counts, it is a rate per unit of exposure.

        Parameters
        ----------
        data
            A row per cell, such as a census table, with the formula's features and groups.
        weight
            The column of how many are in each cell.
        by
            The column or columns whose segments are averaged apart.
        interval
            The probability of each central interval.
        allow_new
            Give a group that training did not see, or whose column is absent, effects drawn from their population.

        Returns
        -------
        DataFrame
            A row per segment, or per segment and ordinal level: `mean`, `sd`, `lower` and `upper`.
        """
        return averages.poststratify(self._fit, frames.as_rows(data), weight, by, interval, allow_new)

    @result
    def check(self) -> pd.DataFrame:
        """Posterior predictive checks. A `p_value` near 0 or 1 is a feature of the data that the model misses.

        Returns
        -------
        DataFrame
            A row per statistic: `observed`, its replicates' `lower` and `upper`, and `p_value`.
        """
        return self._fit.predictive_checks.copy()

    def save(self, path: PathLike, *, include_data: bool = False) -> None:
        """Write the fitted model to one file, without its training rows unless asked.

        Parameters
        ----------
        path
            The file to write.
        include_data
            Save the training rows too, which `contrast`, `to_stan` and the log likelihood use.
        """
        stored = self._stored()
        if include_data:
            stored.fields["training_data"] = self._fit.training_rows("include_data")
        codec.write(path, stored)

    @property
    def columns_(self) -> dict[str, Any]:
        return self._fit.columns

    def _specified(self, frame: pd.DataFrame, columns: dict[str, Any]) -> Specification:
        options = MultilevelOptions(self.family, self.coef, self.scale, self.noise, self.sign)
        return specify(self.formula, frame, columns, self.levels, options)

    def _evidence(self) -> Evidence:
        if self._fit.training_data is None:
            no_evidence("it needs the training rows, which are saved only with include_data=True")
        return of_multilevel(
            self._specified(self._fit.training_data, self.columns_), self._fit.draws, self._fit.settings
        )

    def _plain_program(self) -> PlainProgram:
        return plain_multilevel(self._specified(self._fit.training_rows("The plain program"), self.columns_))

    def _priors(self) -> dict[str, str]:
        return {} if self._fitted is None else self._fit.prior_words

    def _findings(self) -> Findings:
        return of_formula(self._fit)

    def _tables(self) -> dict[str, pd.DataFrame]:
        population = {"Population": self.population()} if self._fit.population() else {}
        effects = {f"Effects of {name}": self.effects(name) for name in self._fit.design.group_names}
        return {"Shared coefficients": self.summary(), **population, **effects}

    def _plots(self) -> Plots:
        def effects(ax: Any) -> Any:
            table = self.effects(self._fit.design.group_names[0])
            term = table.index[0][-1]
            table = table.xs(term, level=-1)
            shown = table.iloc[evenly(len(table), plots.MOST_POINTS)]
            return plots.intervals(shown, f"Departure from the shared {term}", ax=ax, of=len(table))

        slopes = self.summary().filter(items=self._fit.design.shared.names, axis=0).drop(INTERCEPT, errors="ignore")
        shown, label = slopes if len(slopes) else self.summary(), f"Effect on {outcome_of(self._fit).scale}"
        drawn = of_coefficients(lambda: shown, self._fit.design.features, label)
        return drawn | ({"intervals": effects} if self._fit.design.group_names else {})
