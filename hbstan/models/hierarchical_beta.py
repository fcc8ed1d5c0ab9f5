"""Rates per group."""

from collections.abc import Sequence
from typing import Any, Self

import numpy as np
import pandas as pd

from hbstan import priors
from hbstan.aliases import Groups, Hyperparameter, Label, Labels, PerLabel, Seed, Table, Tables
from hbstan.arrays import Array
from hbstan.models.base import result
from hbstan.models.group_model import GroupModel
from hbstan.pooling.dirichlet.hyperprior import DEFAULT_RATE
from hbstan.pooling.dirichlet.options import CountPrior
from hbstan.pooling.groups.learning import GroupOptions
from hbstan.pooling.groups.observed import Values
from hbstan.priors import BetaConjugate
from hbstan.tables import frames
from hbstan.tables.groups import per_group
from hbstan.tables.rates import RateColumns, paired_counts


class HierarchicalBeta(GroupModel):
    """Rates per group, with small groups borrowing strength from the rest.

    Each group's rate is drawn from Beta(concentration x base, concentration x (1 - base)).

    Parameters
    ----------
    base
        The population's mean rate: a prior, `LogitStudentT(3, 0, 5)` by default, or a number.
    concentration
        How alike the groups are: a prior, `Spread(HalfStudentT(3, 1))` by default, or a number. `math.inf` is
        complete pooling.
    pseudocounts
        Instead, a fixed Beta prior for independent groups: `(successes, failures)`, or one number for both.
    prior
        Instead, `BetaConjugate(p, q, m)` or a `HierarchicalBeta` fitted to past groups.
    scale
        The prior sd of each standardised covariate's effect on the logit.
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
    >>> rates = hb.HierarchicalBeta(random_state=1)
    >>> _ = rates.fit(hb.example("surgical"), group="hospital", successes="deaths", trials="operations")
    >>> rates.summary()["mean"].idxmax()
    'H'
    """

    def __init__(
        self,
        *,
        base: Hyperparameter | None = None,
        concentration: Hyperparameter | None = None,
        pseudocounts: PerLabel | None = None,
        prior: BetaConjugate | HierarchicalBeta | None = None,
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
        successes: Label,
        trials: Label | None = None,
        success_value: Label | None = None,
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
        successes, trials
            The columns of counts. Without `trials`, each row is one trial and `successes` is its outcome.
        success_value
            The outcome that counts as a success, unless outcomes are yes/no, true/false or 1/0.
        covariates
            Columns that describe whole groups, and move the rate that each is shrunk towards.
        expected
            The column of events expected by a risk model: a count per row, never a percentage.

        Returns
        -------
        self
            This model, fitted.
        """
        roles = {"successes": successes, "trials": trials, "success_value": success_value, "expected": expected}
        return self._fit_to(data, RateColumns, group, covariates, **roles)

    @result
    def predict_counts(
        self, groups: Groups | None = None, *, trials: PerLabel, interval: float = 0.95, allow_new: bool = False
    ) -> pd.DataFrame:
        """The `mean`, `sd` and interval of successes in further `trials`: one number, or one per group.

        Parameters
        ----------
        groups
            One label, several, or a table with the group columns; by default, all.
        trials
            The further trials.
        interval
            The probability of each central interval.
        allow_new
            Give an unknown group the population's distribution, in place of an error.

        Returns
        -------
        DataFrame
            A row per group: `trials`, `mean`, `sd`, `lower` and `upper`.
        """
        values = self._fit.values(groups, allow_new)
        table = self._forecast(values, frames.counts(per_group(values.labels, "trials", trials)), interval)
        return table.astype(dict.fromkeys(("trials", "lower", "upper"), np.int64))

    @result
    def log_probability(self, data: Table, *, successes: Label, trials: Label, allow_new: bool = False) -> pd.Series:
        """The log predictive probability of each row of further counts, such as a later period's.

        Parameters
        ----------
        data
            A table with the group columns and the further counts.
        successes
            The column of counts.
        trials
            The column of their denominators.
        allow_new
            Give an unknown group the population's distribution, in place of an error.

        Returns
        -------
        Series
            One value per row, under its group's label.
        """
        frame = frames.as_frame(data)
        return self._log_probability(frame, paired_counts(frame, successes, trials), allow_new)

    @result
    def funnel_limits(self, trials: Sequence[float] | Array | None = None) -> pd.DataFrame:
        """95% and 99.8% limits on a typical group's raw rate, `binomial` and `overdispersed`, by trials.

        Parameters
        ----------
        trials
            The numbers of trials; by default, 30 that span the groups'.

        Returns
        -------
        DataFrame
            A row per number of trials.
        """
        return self._fit.funnel_limits(
            None if trials is None else frames.counts(pd.Series(trials, name="trials")).clip(1)
        )

    def _group_options(self) -> GroupOptions:
        prior = CountPrior(self.base, self.concentration, self.pseudocounts, self._past(), DEFAULT_RATE)
        return GroupOptions("rates", prior, self.scale, self.method)

    def _vague(self, values: Values) -> tuple[Array, Array]:
        return np.array(0.5), np.array(2.0)

    def _other_priors(self) -> dict[str, dict[str, Any]]:
        return super()._other_priors() | {"uniform base": {"base": priors.Beta(1, 1)}}
