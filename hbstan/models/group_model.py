"""What the models of one value per group share: rates, events and means."""

import math
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, ClassVar, Self

import pandas as pd

from hbstan import priors
from hbstan.aliases import Groups, Label, Labels, Tables
from hbstan.arrays import Array
from hbstan.engine.plain import PlainProgram
from hbstan.mcmc import checks
from hbstan.mcmc.draws import Variable
from hbstan.mcmc.evidence import Evidence
from hbstan.models.base import Model, result
from hbstan.pooling import comparisons
from hbstan.pooling.dirichlet.options import Past
from hbstan.pooling.groups.evidence import of_groups
from hbstan.pooling.groups.fit import GroupsFit
from hbstan.pooling.groups.learning import GroupOptions
from hbstan.pooling.groups.observed import ObservedGroups, Values
from hbstan.pooling.groups.plain import plain_twin
from hbstan.reports import group_sets
from hbstan.reports.findings import Findings
from hbstan.reports.findings.groups import groups_findings
from hbstan.reports.plot_sets import Plots
from hbstan.reports.standing import standing_of
from hbstan.tables import frames
from hbstan.tables.chunks import with_example
from hbstan.tables.groups import GroupColumns

if TYPE_CHECKING:
    from xarray import DataTree


class GroupModel(Model[GroupsFit]):
    """Each family adds its options, and the methods whose arguments name its own kind of data."""

    base: Any
    prior: Any
    fit: Callable[..., Self]
    _fit_type = GroupsFit
    _complete_pooling: ClassVar[dict[str, float]] = {"concentration": math.inf}
    _prior_options: ClassVar[tuple[str, ...]] = ("base", "concentration", "pseudocounts", "prior")

    def _group_options(self) -> GroupOptions:
        raise NotImplementedError

    def _vague(self, values: Values) -> tuple[Array, Array]:
        """The mean and the concentration of a prior that pools next to nothing."""
        raise NotImplementedError

    def _other_priors(self) -> dict[str, dict[str, Any]]:
        return {
            "groups expected alike": {"concentration": priors.Spread(priors.HalfNormal(0.25))},
            "groups expected to differ": {"concentration": priors.Spread(priors.HalfStudentT(3, 4))},
        }

    def partial_fit(self, data: Tables, **columns: Any) -> Self:
        """Add data and fit again. Columns are named as in `fit`, and are remembered from it.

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
        return self._keep(self._learnt(self._fit.groups.with_more(data, columns)))

    @result
    def summary(
        self, groups: Groups | None = None, *, by: Label | None = None, interval: float = 0.95, allow_new: bool = False
    ) -> pd.DataFrame:
        """Each group's data, `raw` value, posterior `mean`, `sd`, `lower`, `upper`, and `pooling`.

        `pooling` runs from 0 (its own data decide) to 1 (the population does). With `expected=` there are
        also standardised `ratio`s, and risk-`adjusted` rates at the average case mix.

        Parameters
        ----------
        groups
            One label, several, or a table with the group columns; by default, all.
        by
            The group column of an outer tier, to use that tier's groups.
        interval
            The probability of each central interval.
        allow_new
            Give an unknown group the population's distribution, in place of an error.

        Returns
        -------
        DataFrame
            A row per group.
        """
        return self._fit.summary(groups, by, interval, allow_new)

    @result
    def predict(self, groups: Groups | None = None, *, by: Label | None = None, allow_new: bool = False) -> pd.Series:
        """Posterior means for labels, or for the rows of a DataFrame.

        Parameters
        ----------
        groups
            One label, several, or a table with the group columns; by default, all.
        by
            The group column of an outer tier, to use that tier's groups.
        allow_new
            Give an unknown group the population's distribution, in place of an error.

        Returns
        -------
        Series
            By group.
        """
        values = self._fit.summarised(groups, allow_new, by)
        return pd.Series(values.means(), values.labels, name="mean")

    @result
    def draws(self, groups: Groups | None = None, *, by: Label | None = None, allow_new: bool = False) -> pd.DataFrame:
        """Posterior draws of the groups' values, as draws x groups; the same on every call.

        Parameters
        ----------
        groups
            One label, several, or a table with the group columns; by default, all.
        by
            The group column of an outer tier, to use that tier's groups.
        allow_new
            Give an unknown group the population's distribution, in place of an error.

        Returns
        -------
        DataFrame
            A row per draw.
        """
        values = self._fit.values(groups, allow_new, by)
        self._fit.check_draws_fit(len(values))
        return pd.DataFrame(values.draws(self._fit.settings.total, self.seed_), columns=values.labels).rename_axis(
            "draw"
        )

    @result
    def exceedance(self, threshold: float, groups: Groups | None = None, *, by: Label | None = None) -> pd.DataFrame:
        """Each group's `probability` of a value above `threshold`.

        With `expected=`, this and the other comparisons use risk-adjusted rates.

        Parameters
        ----------
        threshold
            In the groups' own units.
        groups
            One label, several, or a table with the group columns; by default, all.
        by
            The group column of an outer tier, to use that tier's groups.

        Returns
        -------
        DataFrame
            A row per group.
        """
        return comparisons.exceedance(self._fit.values(groups, by=by), threshold)

    @result
    def difference(
        self,
        groups: Groups,
        baseline: Label,
        *,
        by: Label | None = None,
        equivalence: float = 0,
        interval: float = 0.95,
    ) -> pd.DataFrame:
        """The value of one or more groups less that of `baseline`.

        `p_lower`, `p_equivalent` and `p_higher` place it below, within or above plus or minus `equivalence`.

        Parameters
        ----------
        groups
            One label, several, or a table with the group columns.
        baseline
            The group to compare with.
        by
            The group column of an outer tier, to use that tier's groups.
        equivalence
            The largest change that does not matter.
        interval
            The probability of each central interval.

        Returns
        -------
        DataFrame
            A row per group: `mean`, `median`, `lower`, `upper` and those three probabilities.
        """
        return self._fit.contrast(groups, baseline, by, False, equivalence, interval)

    @result
    def lift(
        self,
        groups: Groups,
        baseline: Label,
        *,
        by: Label | None = None,
        equivalence: float = 0,
        interval: float = 0.95,
    ) -> pd.DataFrame:
        """As `difference`, relative to the baseline: 0.1 is 10% higher.

        Parameters
        ----------
        groups
            One label, several, or a table with the group columns.
        baseline
            The group to compare with.
        by
            The group column of an outer tier, to use that tier's groups.
        equivalence
            The largest change that does not matter.
        interval
            The probability of each central interval.

        Returns
        -------
        DataFrame
            As `difference`, without the `mean`, which need not be finite.
        """
        return self._fit.contrast(groups, baseline, by, True, equivalence, interval)

    @result
    def ranks(
        self,
        groups: Groups | None = None,
        *,
        higher_is_better: bool,
        by: Label | None = None,
        top: int = 1,
        interval: float = 0.95,
    ) -> pd.DataFrame:
        """Each group's expected `rank` (1 is best), its interval, and `p_top`, its chance of the first `top`.

        Parameters
        ----------
        groups
            One label, several, or a table with the group columns; by default, all.
        higher_is_better
            Whether a high value is good, as for sales, or bad, as for deaths.
        by
            The group column of an outer tier, to use that tier's groups.
        top
            How many places count as the top.
        interval
            The probability of each central interval.

        Returns
        -------
        DataFrame
            A row per group: `rank`, `lower`, `upper` and `p_top`.
        """
        return comparisons.ranks(self._fit.values(groups, by=by), higher_is_better, top, interval, self.seed_)

    @result
    def best(self, groups: Groups | None = None, *, higher_is_better: bool, by: Label | None = None) -> pd.DataFrame:
        """Each group's `probability` of being the best, and the `expected_loss` from choosing it.

        Parameters
        ----------
        groups
            One label, several, or a table with the group columns; by default, all.
        higher_is_better
            Whether a high value is good, as for sales, or bad, as for deaths.
        by
            The group column of an outer tier, to use that tier's groups.

        Returns
        -------
        DataFrame
            A row per group.
        """
        return comparisons.best(self._fit.values(groups, by=by), higher_is_better, self.seed_)

    @result
    def loo(self, *, max_refits: int = 20) -> pd.DataFrame:
        """Leave out each group: its value as `predicted` from the others, and its log density `elpd`.

        Draws are reweighted with Pareto smoothing, whose shape is `pareto_k`. Up to `max_refits` groups for which
        that fails are refitted, which may need CmdStan. Any beyond those, and any whose refit
        fails its checks, have `reliable` False.

        Parameters
        ----------
        max_refits
            The most times to fit the model again.

        Returns
        -------
        DataFrame
            A row per group.
        """
        return self._fit.leave_one_out(["predicted", "elpd", "reliable", "pareto_k"], self._group_options(), max_refits)

    @result
    def outliers(self, fdr: float = 0.05, *, max_refits: int = 20) -> pd.DataFrame:
        """Which groups the rest of the population would not have produced, at false-discovery rate `fdr`.

        Every group has a row, with its two-sided leave-one-out `p_value`, `q_value`, `outlier` and `direction`.
        Clear outliers are left out too, so that they cannot hide each other.

        Parameters
        ----------
        fdr
            The share of flagged groups that may be flagged falsely.
        max_refits
            The most times to fit the model again.

        Returns
        -------
        DataFrame
            A row per group.
        """
        return self._fit.outliers(fdr, self._group_options(), max_refits)

    @result
    def funnel(self, groups: Groups | None = None) -> pd.DataFrame:
        """Each group's point in a funnel plot, with 95% and 99.8% limits for its own size, risk and covariates.

        Counts give the events `expected` and the `raw_ratio` of those observed to them. Means give the `se` and the
        `raw_difference` from what is expected. One set of limits is for noise alone, and one is `overdispersed`.

        Parameters
        ----------
        groups
            One label, several, or a table with the group columns; by default, all.

        Returns
        -------
        DataFrame
            A row per group with data.
        """
        return self._fit.funnel(groups)

    @result
    def check(self) -> pd.DataFrame:
        """Posterior predictive checks. A `p_value` near 0 or 1 is a feature of the data that the model misses.

        Returns
        -------
        DataFrame
            A row per statistic: `observed`, its replicates' `lower` and `upper`, and `p_value`.
        """
        return self._fit.values().check(self.seed_)

    @result
    def compare_pooling(self) -> pd.DataFrame:
        """No pooling (a vague prior each), complete pooling and this model, by leave-one-group-out density.

        Returns
        -------
        DataFrame
            Best first: `elpd`, its `difference` from the best, and `difference_se`.
        """
        pooled, values = self._refitted(base=self.base, **self._complete_pooling), self._fit.values()
        apart = values.family.log_marginal(values.total, values.size, *self._vague(values))
        scores = {"partial pooling": self.loo()["elpd"], "complete pooling": pooled.loo()["elpd"]}
        return checks.compare_elpd(pd.DataFrame({**scores, "no pooling": apart}))

    @result
    def sensitivity(self, alternatives: dict[str, dict[str, Any]] | None = None) -> pd.DataFrame:
        """Refit under other priors, given as `{name: constructor options}`.

        Shows each one's medians and the `largest_shift` in any group's mean, in posterior standard deviations.

        Parameters
        ----------
        alternatives
            By default, groups expected alike and groups expected to differ; for values, a uniform base too.

        Returns
        -------
        DataFrame
            A row per prior, after the one in force.
        """
        summary = self.summary()
        rows = {}
        for name, options in {"in force": None, **(alternatives or self._other_priors())}.items():
            model = self if options is None else self._refitted(**options)
            shift = (model.summary()["mean"] - summary["mean"]).abs() / summary["sd"]
            rows[name] = {**model.population()["median"], "largest_shift": shift.max(), "ok": model.diagnostics().ok}
        return pd.DataFrame.from_dict(rows, "index").rename_axis("prior")

    @result
    def to_arviz(self, *, groups: Groups | None = None, log_likelihood: bool = False) -> "DataTree":
        """An ArviZ DataTree. `groups` (labels, or True for all) adds each one's `rate` or `mean`.

        `log_likelihood` has one entry per group with data, its own value integrated out, so ArviZ's `loo` and
        `compare` leave out whole groups.

        Parameters
        ----------
        groups
            The groups whose values to add, or True for all.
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
        return self._fit.to_arviz(
            log_likelihood, {self._fit.groups.family.noun: Variable(drawn.to_numpy(), {"group": drawn.columns})}
        )

    def _fit_to(
        self, data: Tables, kind: type[GroupColumns], group: Labels, covariates: Labels | None, **roles: Any
    ) -> Self:
        data, example = with_example(data)
        covariates = frames.names_of(covariates)
        categorical = tuple(name for name in frames.category_columns(example) if name in covariates)
        columns = kind(group=frames.names_of(group), covariates=covariates, categorical=categorical, **roles)
        return self._keep(self._learnt(ObservedGroups.of(columns, columns.tallied(data))))

    def _learnt(self, groups: ObservedGroups) -> GroupsFit:
        return GroupsFit.learnt(groups, self._group_options(), self._settings())

    def _past(self) -> Any:
        """The `prior` option, as learning takes it."""
        prior = self.prior
        if isinstance(prior, GroupModel) and isinstance(self, type(prior)) and prior._fitted is not None:
            return Past(prior._fit, prior._group_options().prior)
        return prior

    def _refitted(self, **options: Any) -> Self:
        """The same groups under another prior."""
        changed = {**dict.fromkeys(self._prior_options), "method": "auto", "random_state": self.seed_, **options}
        other = type(self)(**self._options() | changed)
        other._fitted = other._learnt(self._fit.groups)
        return other

    def _forecast(self, values: Values, size: Array, interval: float) -> pd.DataFrame:
        return values.forecast(size, interval, self._fit.settings.rng(1))

    def _log_probability(self, frame: pd.DataFrame, further: tuple[Array, Array], allow_new: bool) -> pd.Series:
        values = self._fit.summarised(frame, allow_new)
        return pd.Series(values.log_predictive(*further), values.labels, name="log_probability")

    def _evidence(self) -> Evidence:
        return of_groups(self._fit, self._group_options())

    def _left_out(self) -> pd.DataFrame:
        return self.loo()[["elpd", "reliable"]][self._fit.groups.statistics[1] > 0]

    def _plain_program(self) -> PlainProgram:
        return plain_twin(self._fit.groups, self._group_options())

    def _priors(self) -> dict[str, str]:
        return self._group_options().in_words(None if self._fitted is None else self._fitted.groups)

    def _findings(self) -> Findings:
        return groups_findings(self._fit, standing_of(self._fit, self._group_options()))

    def _tables(self) -> dict[str, pd.DataFrame]:
        return group_sets.tables(self._fit, self._group_options())

    def _plots(self) -> Plots:
        return group_sets.drawn(self._fit, self._group_options())
