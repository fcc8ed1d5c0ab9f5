"""Linear regression with intercepts and slopes that vary over nested groups."""

from typing import Any, Self

import pandas as pd

from hbstan.aliases import Groups, Label, Labels, Seed, Table
from hbstan.mcmc.evidence import Evidence, no_evidence
from hbstan.models.base import Model, result
from hbstan.priors import PositivePrior
from hbstan.regression.nested.collapsed import COEF_SCALE
from hbstan.regression.nested.fit import DEFAULT_SCALE, NestedFit, fit_nested_regression
from hbstan.reports import plots
from hbstan.reports.findings import Findings
from hbstan.reports.findings.regression import of_nested
from hbstan.reports.plot_sets import Plots
from hbstan.tables import frames


class NestedRegression(Model[NestedFit]):
    """A continuous response whose correlated intercepts and slopes vary over nested groups.

    Parameters
    ----------
    scale
        The prior on the sd of each varying coefficient at each tier, with the response and the features
        standardised. `HalfStudentT(3, 1)` by default.
    sign
        `{feature: 1}` or `{feature: -1}`, for one feature whose overall slope has a known sign.
    unit
        What the response is divided by for its priors; by default, its sd.
    n_chains, n_draws, random_state
        Chains, draws over all chains, and the seed.

    Attributes
    ----------
    columns_
        The columns that `fit` was given, by role.
    groups_
        The innermost groups' labels.
    seed_
        The seed that was used, with which an unseeded fit can be repeated.

    Examples
    --------
    >>> import hbstan as hb
    >>> model = hb.NestedRegression(random_state=1)
    >>> penguins = hb.example("penguins").dropna()
    >>> _ = model.fit(penguins, response="bill_depth_mm", features="bill_length_mm", group="species")
    >>> bool((model.summary().xs("bill_length_mm", level="term")["lower"] > 0).all())
    True
    """

    _fit_type = NestedFit

    def __init__(
        self,
        *,
        scale: PositivePrior | None = None,
        sign: dict[Any, int] | None = None,
        unit: float | None = None,
        n_chains: int = 4,
        n_draws: int = 4000,
        random_state: Seed | None = None,
    ) -> None:
        self.scale = scale
        self.sign = sign
        self.unit = unit
        self.n_chains = n_chains
        self.n_draws = n_draws
        self.random_state = random_state

    def fit(
        self,
        data: Table,
        *,
        response: Label,
        group: Labels,
        features: Labels | None = None,
        varying: Labels | None = None,
    ) -> Self:
        """Fit to one row per observation.

        Parameters
        ----------
        data
            One row per observation.
        response
            The column to predict.
        group
            The column of labels, or several for nested groups, outermost first.
        features
            Numeric columns, and categorical ones, whose effects are shared by all groups.
        varying
            The numeric features whose slopes vary; by default, all of them. The intercept always varies.

        Returns
        -------
        self
            This model, fitted.
        """
        columns = {
            "response": response,
            "group": frames.names_of(group),
            "features": frames.names_of(features),
            "varying": varying,
        }
        options = self.scale or DEFAULT_SCALE, self.sign, self.unit
        return self._keep(fit_nested_regression(frames.as_frame(data), columns, *options, self._settings()))

    @result
    def summary(self, groups: Groups | None = None, *, by: Label | None = None, interval: float = 0.95) -> pd.DataFrame:
        """Each innermost group's own intercept and slopes, or those of the tier `by`.

        `population()` has the overall coefficients, the sds and correlations at each tier, and `sigma`.

        Parameters
        ----------
        groups
            One label, several, or a table with the group columns; by default, all.
        by
            The group column of an outer tier, to list that tier.
        interval
            The probability of each central interval.

        Returns
        -------
        DataFrame
            A row per group and term: `mean`, `sd`, `lower` and `upper`.
        """
        return self._fit.summary(groups, by, interval)

    @result
    def predict(self, data: Table, *, allow_new: bool = False) -> pd.Series:
        """The posterior mean response for each row.

        With `allow_new`, an unknown group starts from its nearest known ancestor, and leaving out the inner group
        columns means a new group at those tiers.

        Parameters
        ----------
        data
            Rows with the features and the group columns.
        allow_new
            Predict for unknown groups, in place of an error.

        Returns
        -------
        Series
            Under the rows' own index.
        """
        return self._fit.predict(data, allow_new)

    @result
    def predict_interval(
        self, data: Table, *, interval: float = 0.95, noise: bool = True, allow_new: bool = False
    ) -> pd.DataFrame:
        """`mean`, `sd`, `lower` and `upper` of a new observation, or with `noise=False` of its group's line.

        Parameters
        ----------
        data
            Rows with the features and the group columns.
        interval
            The probability of each central interval.
        noise
            Include a single observation's scatter about its line.
        allow_new
            As for `predict`.

        Returns
        -------
        DataFrame
            Under the rows' own index.
        """
        return self._fit.predict_interval(data, interval, noise, allow_new)

    @property
    def columns_(self) -> dict[str, Any]:
        return self._fit.columns

    @property
    def groups_(self) -> pd.Index:
        return self._fit.groups

    def _evidence(self) -> Evidence:
        no_evidence(
            "the prior is set from these same data. MultilevelRegression fits this model under priors that you give"
        )

    def _priors(self) -> dict[str, str]:
        limit = f", with signs {self.sign}" if self.sign else ""
        return {
            "coef": f"Normal(0, {COEF_SCALE:g}), standardised and uncorrelated{limit}",
            "scale": repr(self.scale or DEFAULT_SCALE),
            "correlation": "LKJ(1)",
            "sigma": "HalfStudentT(3, 1)",
        }

    def _findings(self) -> Findings:
        return of_nested(self._fit)

    def _tables(self) -> dict[str, pd.DataFrame]:
        return {
            "Population": self.population(),
            **{f"Lines by {tier}": self.summary(by=tier) for tier in self.columns_["group"]},
        }

    def _plots(self) -> Plots:
        term = self._fit.terms[min(1, self._fit.hierarchy.varying - 1)]
        return {
            "intervals": lambda ax: plots.intervals(
                self.summary().xs(term, level="term"), f"Coefficient of {term}", ax=ax
            )
        }
