"""Means per group."""

from collections.abc import Sequence
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd

from hbstan import priors
from hbstan.aliases import Groups, Label, Labels, PerLabel, Seed, Table, Tables
from hbstan.arrays import Array
from hbstan.models.base import result
from hbstan.models.group_model import GroupModel
from hbstan.pooling.dirichlet.options import CountPrior
from hbstan.pooling.groups.learning import GroupOptions
from hbstan.pooling.groups.observed import Values
from hbstan.priors import Prior
from hbstan.tables import frames
from hbstan.tables.groups import per_group
from hbstan.tables.means import MeanColumns, precisions, weighted_estimates


class HierarchicalNormal(GroupModel):
    """Means per group, from estimates with standard errors or from rows, with noisy groups borrowing strength.

    Each group's true value is drawn from Normal(base, scale). The default priors use a `unit`, which is about the sd
    of the raw estimates.

    Parameters
    ----------
    base
        The population's mean: `Normal`, `StudentT` or a number. The default is `StudentT(3, median, 10 x unit)`.
    scale
        The sd of the groups' true values: a prior, `HalfStudentT(3, 3 x unit)` by default, or a number. 0 is complete
        pooling.
    prior
        Instead, a `HierarchicalNormal` fitted to past groups.
    coef_scale
        The prior sd of each standardised covariate's effect, in that unit.
    method
        `"auto"`, `"nuts"` to rule out the direct sampler, `"empirical_bayes"`, or `"prior"` to ignore the outcomes.
    n_chains, n_draws, random_state
        Chains, draws over all chains, and the seed.

    Attributes
    ----------
    seed_
        The seed that was used, with which an unseeded fit can be repeated.

    Examples
    --------
    >>> import hbstan as hb
    >>> schools = hb.HierarchicalNormal(random_state=1)
    >>> _ = schools.fit(hb.example("schools"), group="school", estimate="effect", se="se")
    >>> schools.summary()["mean"].idxmax()
    'A'
    """

    _complete_pooling: ClassVar[dict[str, float]] = {"scale": 0}
    _prior_options = ("base", "scale", "prior")

    def __init__(
        self,
        *,
        base: Prior | float | None = None,
        scale: Prior | float | None = None,
        prior: HierarchicalNormal | None = None,
        coef_scale: float = 2.5,
        method: str = "auto",
        n_chains: int = 4,
        n_draws: int = 4000,
        random_state: Seed | None = None,
    ) -> None:
        self.base = base
        self.scale = scale
        self.prior = prior
        self.coef_scale = coef_scale
        self.method = method
        self.n_chains = n_chains
        self.n_draws = n_draws
        self.random_state = random_state

    def fit(
        self,
        data: Tables,
        *,
        group: Labels,
        estimate: Label | None = None,
        se: Label | None = None,
        value: Label | None = None,
        covariates: Labels | None = None,
    ) -> Self:
        """Fit to a table, a Dask DataFrame or an iterator of tables.

        Parameters
        ----------
        data
            The rows, in a table, a Dask DataFrame or an iterator of tables.
        group
            The column of labels, or several for nested groups, outermost first.
        estimate, se
            The columns of estimates and their standard errors. A group's rows are averaged by their precision.
        value
            Instead, the column of single observations, from which each group's own noise is learnt.
        covariates
            Columns that describe whole groups, and move the mean that each is shrunk towards.

        Returns
        -------
        self
            This model, fitted.
        """
        return self._fit_to(data, MeanColumns, group, covariates, estimate=estimate, se=se, value=value)

    @result
    def predict_counts(
        self, groups: Groups | None = None, *, se: PerLabel, interval: float = 0.95, allow_new: bool = False
    ) -> pd.DataFrame:
        """The `mean`, `sd` and interval of a further estimate with this `se`: one number, or one per group.

        Parameters
        ----------
        groups
            One label, several, or a table with the group columns; by default, all.
        se
            The further estimate's standard error.
        interval
            The probability of each central interval.
        allow_new
            Give an unknown group the population's distribution, in place of an error.

        Returns
        -------
        DataFrame
            A row per group: `se`, `mean`, `sd`, `lower` and `upper`.
        """
        values = self._fit.values(groups, allow_new)
        precision = precisions(per_group(values.labels, "se", se))
        table = self._forecast(values, precision, interval).div(precision, axis=0)
        return table.assign(precision=precision**-0.5).rename(columns={"precision": "se"})

    @result
    def log_probability(self, data: Table, *, estimate: Label, se: Label, allow_new: bool = False) -> pd.Series:
        """The log predictive density of each row of further estimates, such as a replication's.

        Parameters
        ----------
        data
            A table with the group columns and the further estimates.
        estimate, se
            Its columns, as in `fit`.
        allow_new
            Give an unknown group the population's distribution, in place of an error.

        Returns
        -------
        Series
            One value per row, under its group's label.
        """
        frame = frames.as_frame(data)
        return self._log_probability(frame, weighted_estimates(frame, estimate, se), allow_new)

    @result
    def funnel_limits(self, se: Sequence[float] | Array | None = None) -> pd.DataFrame:
        """95% and 99.8% limits on a typical group's raw estimate, `normal` and `overdispersed`, by standard error.

        Parameters
        ----------
        se
            The standard errors; by default, 30 that span the groups'.

        Returns
        -------
        DataFrame
            A row per standard error.
        """
        return self._fit.funnel_limits(None if se is None else precisions(pd.Series(se, name="se")))

    def _group_options(self) -> GroupOptions:
        prior = CountPrior(self.base, self.scale, None, self._past(), None, None)
        return GroupOptions("means", prior, self.coef_scale, self.method)

    def _unit(self) -> float:
        return self._group_options().resolved(self._fit.groups).unit

    def _vague(self, values: Values) -> tuple[Array, Array]:
        return np.array(np.median(values.total / values.size)), np.array((10 * self._unit()) ** -2)

    def _other_priors(self) -> dict[str, dict[str, Any]]:
        return {
            "groups expected alike": {"scale": priors.HalfNormal(0.25 * self._unit())},
            "groups expected to differ": {"scale": priors.HalfStudentT(3, 12 * self._unit())},
        }
