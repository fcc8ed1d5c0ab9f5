"""Rates per group."""

import functools
import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import pandas as pd

from hbstan import budgets, priors
from hbstan.aliases import Groups, Hyperparameter, Label, Labels, PerLabel, Seed, Table, Tables
from hbstan.arrays import Array, evenly
from hbstan.engine.plain import PlainProgram
from hbstan.mcmc import checks
from hbstan.mcmc.draws import Variable
from hbstan.models.base import Model, result
from hbstan.pooling import comparisons, outliers
from hbstan.pooling.dirichlet.hyperprior import DEFAULT_RATE
from hbstan.pooling.dirichlet.options import CountPrior, Past
from hbstan.pooling.rates.fit import LEVELS, RateOptions, RatesFit, fit_rates
from hbstan.pooling.rates.groups import RateGroups
from hbstan.priors import BetaConjugate
from hbstan.reports import plot_sets, plots
from hbstan.reports.plot_sets import Plots
from hbstan.tables import frames
from hbstan.tables.chunks import with_example
from hbstan.tables.labels import positions_of
from hbstan.tables.rates import RateColumns, count_rates, paired_counts, trials_for

if TYPE_CHECKING:
    from xarray import DataTree

_NO_PRIOR: dict[str, Any] = dict.fromkeys(("base", "concentration", "pseudocounts", "prior"))
_OTHER_PRIORS: dict[str, dict[str, Any]] = {
    "groups expected alike": {"concentration": priors.Spread(priors.HalfNormal(0.25))},
    "groups expected to differ": {"concentration": priors.Spread(priors.HalfStudentT(3, 4))},
    "uniform base": {"base": priors.Beta(1, 1)},
}


class HierarchicalBeta(Model[RatesFit]):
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
        `"nuts"`, `"empirical_bayes"`, or `"prior"` to ignore the outcomes.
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

    _fit_type = RatesFit

    def __init__(
        self,
        *,
        base: Hyperparameter | None = None,
        concentration: Hyperparameter | None = None,
        pseudocounts: PerLabel | None = None,
        prior: "BetaConjugate | HierarchicalBeta | None" = None,
        scale: float = 2.5,
        method: str = "nuts",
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
        data, example = with_example(data)
        covariates = frames.names_of(covariates)
        categorical = tuple(name for name in frames.category_columns(example) if name in covariates)
        columns = RateColumns(
            frames.names_of(group), successes, trials, success_value, expected, covariates, categorical
        )
        return self._keep(self._learn(RateGroups.of(columns, count_rates(data, columns))))

    def partial_fit(self, data: Tables, **columns: Any) -> Self:
        """Add counts and fit again. Columns are named as in `fit`, and are remembered from it.

        Parameters
        ----------
        data
            The rows, in a table, a Dask DataFrame or an iterator of tables.
        **columns
            The columns' names, as in `fit`, where they have changed.

        Returns
        -------
        self
            This model, fitted.
        """
        if self._fitted is None:
            return self.fit(data, **columns)
        return self._keep(self._learn(self._fit.groups.with_more(data, columns)))

    @result
    def summary(
        self, groups: Groups | None = None, *, by: Label | None = None, interval: float = 0.95, allow_new: bool = False
    ) -> pd.DataFrame:
        """Each group's counts, `raw` rate, posterior `mean`, `sd`, `lower`, `upper`, and `pooling`.

        `pooling` runs from 0 (its own data decide) to 1 (the population does). `by` names an outer tier to list
        instead. With `expected=` there are also standardised `ratio`s and risk-`adjusted` rates.

        Parameters
        ----------
        groups
            One label, several, or a table with the group columns; by default, all.
        by
            The group column of an outer tier, to list that tier.
        interval
            The probability of each central interval.
        allow_new
            Give an unknown group the population's distribution, in place of an error.

        Returns
        -------
        DataFrame
            A row per group.
        """
        if by is None or by == self._fit.groups.columns.group[-1]:
            return self._fit.summary(groups, interval, allow_new)
        table = self._fit.tier_summary(by, interval)
        return table if groups is None else table.iloc[positions_of(table.index, groups)]

    @result
    def predict(self, groups: Groups | None = None, *, allow_new: bool = False) -> pd.Series:
        """Posterior mean rates for labels, or for the rows of a DataFrame.

        Parameters
        ----------
        groups
            One label, several, or a table with the group columns; by default, all.
        allow_new
            Give an unknown group the population's distribution, in place of an error.

        Returns
        -------
        Series
            By group.
        """
        rates = self._fit.summarised(groups, allow_new)
        return pd.Series(rates.means(), rates.labels, name="mean")

    @result
    def draws(self, groups: Groups | None = None, *, allow_new: bool = False) -> pd.DataFrame:
        """Posterior draws of the rates, as draws x groups; the same on every call.

        Parameters
        ----------
        groups
            One label, several, or a table with the group columns; by default, all.
        allow_new
            Give an unknown group the population's distribution, in place of an error.

        Returns
        -------
        DataFrame
            A row per draw.
        """
        rates = self._fit.rates(groups, allow_new)
        self._fit.check_draws_fit(len(rates))
        return pd.DataFrame(rates.draws(self._fit.settings.total, self.seed_), columns=rates.labels).rename_axis("draw")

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
        rates = self._fit.rates(groups, allow_new)
        table = rates.forecast(trials_for(rates.labels, trials), interval, self._fit.settings.rng(1))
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
        rates = self._fit.summarised(frame, allow_new)
        return pd.Series(
            rates.log_predictive(*paired_counts(frame, successes, trials)), rates.labels, name="log_probability"
        )

    @result
    def exceedance(self, threshold: float, groups: Groups | None = None) -> pd.DataFrame:
        """Each group's `probability` of a rate above `threshold`.

        With `expected=`, this and the other comparisons use risk-adjusted rates.

        Parameters
        ----------
        threshold
            A rate between 0 and 1.
        groups
            One label, several, or a table with the group columns; by default, all.

        Returns
        -------
        DataFrame
            A row per group.
        """
        return comparisons.exceedance(self._fit.rates(groups), threshold)

    @result
    def difference(
        self, groups: Groups, baseline: Label, *, equivalence: float = 0, interval: float = 0.95
    ) -> pd.DataFrame:
        """The rate of one or more groups less that of `baseline`.

        `p_lower`, `p_equivalent` and `p_higher` place it below, within or above plus or minus `equivalence`.

        Parameters
        ----------
        groups
            One label, several, or a table with the group columns.
        baseline
            The group to compare with.
        equivalence
            The largest change that does not matter.
        interval
            The probability of each central interval.

        Returns
        -------
        DataFrame
            A row per group: `mean`, `median`, `lower`, `upper` and those three probabilities.
        """
        return self._fit.contrast(groups, baseline, False, equivalence, interval)

    @result
    def lift(self, groups: Groups, baseline: Label, *, equivalence: float = 0, interval: float = 0.95) -> pd.DataFrame:
        """As `difference`, relative to the baseline: 0.1 is a rate 10% higher.

        Parameters
        ----------
        groups
            One label, several, or a table with the group columns.
        baseline
            The group to compare with.
        equivalence
            The largest change that does not matter.
        interval
            The probability of each central interval.

        Returns
        -------
        DataFrame
            As `difference`, without the `mean`, which need not be finite.
        """
        return self._fit.contrast(groups, baseline, True, equivalence, interval)

    @result
    def ranks(
        self, groups: Groups | None = None, *, higher_is_better: bool, top: int = 1, interval: float = 0.95
    ) -> pd.DataFrame:
        """Each group's expected `rank` (1 is best), its interval, and `p_top`, its chance of the first `top`.

        Parameters
        ----------
        groups
            One label, several, or a table with the group columns; by default, all.
        higher_is_better
            Whether a high rate is good, as for sales, or bad, as for deaths.
        top
            How many places count as the top.
        interval
            The probability of each central interval.

        Returns
        -------
        DataFrame
            A row per group: `rank`, `lower`, `upper` and `p_top`.
        """
        return comparisons.ranks(self._fit.rates(groups), higher_is_better, top, interval, self.seed_)

    @result
    def best(self, groups: Groups | None = None, *, higher_is_better: bool) -> pd.DataFrame:
        """Each group's `probability` of being the best, and the `expected_loss` of rate from choosing it.

        Parameters
        ----------
        groups
            One label, several, or a table with the group columns; by default, all.
        higher_is_better
            Whether a high rate is good, as for sales, or bad, as for deaths.

        Returns
        -------
        DataFrame
            A row per group.
        """
        return comparisons.best(self._fit.rates(groups), higher_is_better, self.seed_)

    @result
    def loo(self, *, max_refits: int = 20) -> pd.DataFrame:
        """Leave out each group: its rate as `predicted` from the others, and its log density `elpd`.

        Draws are reweighted with Pareto smoothing, whose shape is `pareto_k`. Up to `max_refits` groups for which
        that fails are refitted, which needs CmdStan.
        Any beyond those, and any whose refit fails its checks, have `reliable` False.

        Parameters
        ----------
        max_refits
            The most groups to fit the model again without.

        Returns
        -------
        DataFrame
            A row per group.
        """
        return self._fit.leave_one_out(["predicted", "elpd", "reliable", "pareto_k"], self._rate_options(), max_refits)

    @result
    def outliers(self, fdr: float = 0.05, *, max_refits: int = 20) -> pd.DataFrame:
        """Which groups the rest of the population would not have produced, at false-discovery rate `fdr`.

        Every group has a row, with its two-sided leave-one-out `p_value`, `q_value`, `outlier` and `direction`.

        Parameters
        ----------
        fdr
            The share of flagged groups that may be flagged falsely.
        max_refits
            The most groups to fit the model again without.

        Returns
        -------
        DataFrame
            A row per group.
        """
        table = self._fit.leave_one_out(["predicted", "p_value", "reliable"], self._rate_options(), max_refits)
        return outliers.flag_outliers(table, fdr)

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
        return self._fit.funnel_limits(trials)

    @result
    def check(self) -> pd.DataFrame:
        """Posterior predictive checks. A `p_value` near 0 or 1 is a feature of the data that the model misses.

        Returns
        -------
        DataFrame
            A row per statistic: `observed`, its replicates' `lower` and `upper`, and `p_value`.
        """
        return self._fit.rates().check(self.seed_)

    @result
    def compare_pooling(self) -> pd.DataFrame:
        """No pooling (a uniform prior each), complete pooling and this model, by leave-one-group-out density.

        Returns
        -------
        DataFrame
            Best first: `elpd`, its `difference` from the best, and `difference_se`.
        """
        pooled = self._refitted(base=self.base, concentration=math.inf)
        scores = {"partial pooling": self.loo()["elpd"], "complete pooling": pooled.loo()["elpd"]}
        return checks.compare_elpd(pd.DataFrame({**scores, "no pooling": -np.log1p(self._fit.groups.table["trials"])}))

    @result
    def sensitivity(self, alternatives: dict[str, dict[str, Any]] | None = None) -> pd.DataFrame:
        """Refit under other priors, given as `{name: constructor options}`.

        Shows each one's medians and the `largest_shift` in any group's mean, in posterior standard deviations.

        Parameters
        ----------
        alternatives
            By default, groups expected alike, groups expected to differ, and a uniform base.

        Returns
        -------
        DataFrame
            A row per prior, after the one in force.
        """
        summary = self.summary()
        rows = {}
        for name, options in {"in force": None, **(alternatives or _OTHER_PRIORS)}.items():
            model = self if options is None else self._refitted(**options)
            shift = (model.summary()["mean"] - summary["mean"]).abs() / summary["sd"]
            rows[name] = {**model.population()["median"], "largest_shift": shift.max(), "ok": model.diagnostics().ok}
        return pd.DataFrame.from_dict(rows, "index").rename_axis("prior")

    @result
    def to_arviz(self, *, groups: Groups | None = None, log_likelihood: bool = False) -> "DataTree":
        """An ArviZ DataTree. `groups` (labels, or True for all) adds their `rate`s.

        `log_likelihood` has one value per group with trials, its rate integrated out, so ArviZ's `loo` and
        `compare` leave out whole groups.

        Parameters
        ----------
        groups
            The groups whose rates to add, or True for all.
        log_likelihood
            Add the pointwise log likelihood, for ArviZ's `loo`.

        Returns
        -------
        DataTree
            As for every model, with whatever was asked for.
        """
        if groups is None or groups is False:
            return self._fit.to_arviz(log_likelihood)
        drawn = self.draws(None if groups is True else groups)
        return self._fit.to_arviz(log_likelihood, {"rate": Variable(drawn.to_numpy(), {"group": drawn.columns})})

    def _count_prior(self) -> CountPrior:
        prior: Any = self.prior
        if isinstance(prior, HierarchicalBeta) and prior._fitted is not None:
            prior = Past(prior._fit, prior._count_prior())
        return CountPrior(self.base, self.concentration, self.pseudocounts, prior, DEFAULT_RATE)

    def _rate_options(self) -> RateOptions:
        return RateOptions(self._count_prior(), self.scale, self.method)

    def _learn(self, groups: RateGroups) -> RatesFit:
        return fit_rates(groups, self._rate_options(), self._settings())

    def _refitted(self, **options: Any) -> Self:
        """The same groups under another prior."""
        other = type(self)(**{**self._options(), **_NO_PRIOR, "method": "nuts", "random_state": self.seed_, **options})
        other._fitted = other._learn(self._fit.groups)
        return other

    def _plain_program(self) -> PlainProgram:
        return self._fit.plain_program(self._count_prior())

    def _priors(self) -> dict[str, str]:
        has_covariates = self._fitted is not None and self._fit.groups.columns.covariates
        coef = {"coef": f"Normal(0, {self.scale}), standardised"} if has_covariates else {}
        return self._count_prior().in_words() | coef

    def _findings(self) -> dict[str, pd.DataFrame]:
        tiers = {f"Rates by {tier}": self.summary(by=tier) for tier in self._fit.groups.columns.group[:-1]}
        rates = self.summary().sort_values("mean", ascending=False)
        return {"Rates, highest first": rates, **tiers, "Population": self.population()}

    def _plots(self) -> Plots:
        rates = self._fit.rates()
        shown = rates.labels[evenly(len(rates), plots.MOST_POINTS)]
        summary = functools.cache(lambda: self.summary(shown))
        ranked = shown[evenly(len(shown), budgets.PLOTTED_RANKS)]
        return {
            "intervals": lambda ax: plots.intervals(summary(), "Rate", ax=ax, of=len(rates)),
            "shrinkage": lambda ax: plots.shrinkage(summary(), of=len(rates), ax=ax),
            "funnel": lambda ax: plots.funnel(summary(), self.funnel_limits(), of=len(rates), ax=ax),
            "ranks": lambda ax: plots.ranks(
                self.ranks(ranked, higher_is_better=True), "1 is the highest rate", ax=ax, of=len(rates)
            ),
            **plot_sets.of_concentration(
                self._count_prior().over([LEVELS]), rates.population.log_concentration, self._fit.settings
            ),
        }
