"""Events over an exposure, per group."""

from collections.abc import Sequence
from typing import Self

import numpy as np
import pandas as pd

from hbstan.aliases import Groups, Label, Labels, PerLabel, Seed, Table, Tables
from hbstan.arrays import Array
from hbstan.models.base import result
from hbstan.models.group_model import GroupModel
from hbstan.pooling.dirichlet.options import CountPrior
from hbstan.pooling.groups.learning import GroupOptions
from hbstan.pooling.groups.observed import Values
from hbstan.priors import Prior
from hbstan.tables import frames
from hbstan.tables.events import EventColumns, paired_events
from hbstan.tables.groups import per_group


class HierarchicalPoisson(GroupModel):
    """Rates of events over any exposure, such as person-years, with small groups borrowing strength from the rest.

    Each group's rate is drawn from Gamma(concentration x base, concentration).

    Parameters
    ----------
    base
        The population's mean rate: a number or a prior. The default is `HalfStudentT(3, scale)`, with a scale of five
        times the overall rate or, if that is larger, the groups' average raw rate.
    concentration
        The exposure that the population is worth: a prior, `Spread(HalfStudentT(3, 1))` by default, or a number.
        `math.inf` is complete pooling.
    pseudocounts
        Instead, a fixed Gamma prior for independent groups: `(events, exposure)`, which are its shape and rate.
    prior
        Instead, a `HierarchicalPoisson` fitted to past groups, with the same unit of exposure.
    scale
        The prior sd of each standardised covariate's effect on the log rate.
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
    >>> rates = hb.HierarchicalPoisson(random_state=1)
    >>> _ = rates.fit(hb.example("pumps"), group="pump", events="failures", exposure="thousand_hours")
    >>> rates.summary()["mean"].idxmax()
    'J'
    """

    def __init__(
        self,
        *,
        base: Prior | float | None = None,
        concentration: Prior | float | None = None,
        pseudocounts: PerLabel | None = None,
        prior: HierarchicalPoisson | None = None,
        scale: float = 2.5,
        method: str = "auto",
        n_chains: int = 4,
        n_draws: int = 4000,
        random_state: Seed | None = None,
    ) -> None:
        self.base = base
        self.concentration = concentration
        self.pseudocounts = pseudocounts
        self.prior = prior
        self.scale = scale
        self.method = method
        self.n_chains = n_chains
        self.n_draws = n_draws
        self.random_state = random_state

    def fit(
        self,
        data: Tables,
        *,
        group: Labels,
        events: Label,
        exposure: Label | None = None,
        covariates: Labels | None = None,
        expected: Label | None = None,
    ) -> Self:
        """Fit to a table, a Dask DataFrame or an iterator of tables. A group's rows are added up.

        Parameters
        ----------
        data
            The rows, in a table, a Dask DataFrame or an iterator of tables.
        group
            The column of labels, or several for nested groups, outermost first.
        events
            The column of counts.
        exposure
            The column of time at risk, or whatever else the events are in proportion to. By default, each row is 1.
        covariates
            Columns that describe whole groups, and move the rate that each is shrunk towards.
        expected
            The column of events expected by a risk model. Alone, it is the exposure, so each rate is a standardised
            ratio. With `exposure`, rates are risk-adjusted.

        Returns
        -------
        self
            This model, fitted.
        """
        return self._fit_to(data, EventColumns, group, covariates, events=events, exposure=exposure, expected=expected)

    @result
    def predict_counts(
        self, groups: Groups | None = None, *, exposure: PerLabel, interval: float = 0.95, allow_new: bool = False
    ) -> pd.DataFrame:
        """The `mean`, `sd` and interval of events over a further `exposure`: one number, or one per group.

        Parameters
        ----------
        groups
            One label, several, or a table with the group columns; by default, all.
        exposure
            The further exposure.
        interval
            The probability of each central interval.
        allow_new
            Give an unknown group the population's distribution, in place of an error.

        Returns
        -------
        DataFrame
            A row per group: `exposure`, `mean`, `sd`, `lower` and `upper`.
        """
        values = self._fit.values(groups, allow_new)
        table = self._forecast(values, frames.weights(per_group(values.labels, "exposure", exposure)), interval)
        return table.astype(dict.fromkeys(("lower", "upper"), np.int64))

    @result
    def log_probability(
        self, data: Table, *, events: Label, exposure: Label | None = None, allow_new: bool = False
    ) -> pd.Series:
        """The log predictive probability of each row of further events, such as a later period's.

        Parameters
        ----------
        data
            A table with the group columns and the further events.
        events, exposure
            Its columns, as in `fit`.
        allow_new
            Give an unknown group the population's distribution, in place of an error.

        Returns
        -------
        Series
            One value per row, under its group's label.
        """
        frame = frames.as_frame(data)
        return self._log_probability(frame, paired_events(frame, events, exposure), allow_new)

    @result
    def funnel_limits(self, exposure: Sequence[float] | Array | None = None) -> pd.DataFrame:
        """95% and 99.8% limits on a typical group's raw rate, `poisson` and `overdispersed`, by exposure.

        Parameters
        ----------
        exposure
            The exposures; by default, 30 that span the groups'.

        Returns
        -------
        DataFrame
            A row per exposure.
        """
        sizes = None if exposure is None else frames.positive(pd.Series(exposure, name="exposure"), "an exposure")
        return self._fit.funnel_limits(sizes)

    def _group_options(self) -> GroupOptions:
        prior = CountPrior(self.base, self.concentration, self.pseudocounts, self._past(), None)
        return GroupOptions("events", prior, self.scale, self.method)

    def _vague(self, values: Values) -> tuple[Array, Array]:
        """Worth a tenth of an event."""
        overall = values.family.pooled(values.total.sum(), values.size.sum())
        return overall, 0.1 / overall
