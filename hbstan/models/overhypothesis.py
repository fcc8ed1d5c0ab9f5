"""Objects in categories, with a concentration and a base for each feature."""

from collections.abc import Mapping
from typing import Any, Self

import pandas as pd

from hbstan import budgets, priors
from hbstan.aliases import Groups, Hyperparameter, Label, Labels, PerLabel, Seed, Table, Tables
from hbstan.arrays import evenly
from hbstan.engine.plain import PlainProgram, no_twin
from hbstan.errors import check_whole
from hbstan.mcmc.evidence import Evidence, no_evidence
from hbstan.models.base import Model, result
from hbstan.pooling.dirichlet import plain
from hbstan.pooling.dirichlet.options import CountPrior
from hbstan.pooling.kinds import partitions
from hbstan.pooling.kinds.curve import learning_curve
from hbstan.pooling.kinds.objects import ObjectsFit, fit_more_objects, fit_objects
from hbstan.pooling.kinds.options import KindOptions
from hbstan.reports import plot_sets, plots
from hbstan.reports.findings import Findings
from hbstan.reports.findings.counts import kind_tables, of_objects
from hbstan.reports.plot_sets import Plots
from hbstan.tables import labels


class Overhypothesis(Model[ObjectsFit]):
    """Learns which features are alike within categories (Kemp, Perfors and Tenenbaum 2007).

    Parameters
    ----------
    levels
        `{feature: possible values}`, for features with values that training may lack.
    base, concentration
        A prior or a fixed value that each feature has separately, or `{feature: its own}`. The defaults are the
        paper's: `Dirichlet(1)` and `Exponential(1)`.
    pseudocounts
        Instead, a fixed prior count for every level, or `{feature: its own}`.
    kinds, kind_concentration
        1, the most kinds of category that there may be, or `"learn"` for a Chinese restaurant process.
    category_concentration
        That of the Chinese restaurant process over objects, when categories are discovered.
    attention
        The most features that the learner notices. They are drawn at random, so each seed is another learner.
    method
        `"nuts"` or `"empirical_bayes"`. Nested categories, and learnt kinds and categories, use Gibbs sampling.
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
    >>> words = hb.Overhypothesis(random_state=1).fit(hb.example("shape_bias"), group="category")
    >>> words.summary()["median"].idxmin()
    'shape'
    """

    _fit_type = ObjectsFit

    def __init__(
        self,
        *,
        levels: dict[Any, Any] | None = None,
        base: Hyperparameter | Mapping[Any, Hyperparameter] | None = None,
        concentration: Hyperparameter | Mapping[Any, Hyperparameter] | None = None,
        pseudocounts: PerLabel | Mapping[Any, PerLabel] | None = None,
        kinds: int | str = 1,
        kind_concentration: float = 0.5,
        category_concentration: float = 1.0,
        attention: int | None = None,
        method: str = "nuts",
        n_chains: int = 4,
        n_draws: int = 4000,
        random_state: Seed | None = None,
    ) -> None:
        self.levels = levels
        self.base = base
        self.concentration = concentration
        self.pseudocounts = pseudocounts
        self.kinds = kinds
        self.kind_concentration = kind_concentration
        self.category_concentration = category_concentration
        self.attention = attention
        self.method = method
        self.n_chains = n_chains
        self.n_draws = n_draws
        self.random_state = random_state

    def fit(
        self,
        data: Tables | None,
        *,
        group: Labels | None = None,
        features: Labels | None = None,
        kind: Label | None = None,
    ) -> Self:
        """Fit to one row per object. Missing values are integrated out.

        Parameters
        ----------
        data
            The rows, in a table, a Dask DataFrame or an iterator of tables. None fits the prior alone, over `levels`.
        group
            The column of categories, or None to discover them all; a missing one is discovered. Several columns nest
            the categories, outermost first.
        features
            The columns to model; by default, all the others.
        kind
            The column of each category's known kind.

        Returns
        -------
        self
            This model, fitted.
        """
        return self._keep(fit_objects(data, group, features, kind, self._kind_options(), self._settings()))

    def partial_fit(self, data: Tables, **columns: Any) -> Self:
        """Add objects and fit again. Columns are remembered from `fit`.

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
        return self._keep(fit_more_objects(self._fit, data, columns, self._kind_options(), self._settings()))

    def learning_curve(
        self,
        trials: Table,
        *,
        group: Label,
        features: Labels | None = None,
        candidates: Table | None = None,
        exemplar: Table | None = None,
    ) -> pd.DataFrame:
        """What a learner with these priors predicts before each trial, having seen only the earlier ones.

        This needs no fit, and changes none. The learner knows the categories' names and the levels from the start.

        Parameters
        ----------
        trials
            One row per object, in the order shown.
        group
            The column of categories.
        features
            The columns to model; by default, all the others.
        candidates, exemplar
            A test to take before each trial, as in `choose`.

        Returns
        -------
        DataFrame
            A row per trial. `["probability"]` has each category's for that object, from even odds, and `["correct"]`
            that of its own. `["coherence"]` has each feature's, as in `summary`, and `["candidate"]` the test's
            probabilities. `["error"]` is the row's largest Monte Carlo error.

        Examples
        --------
        >>> import hbstan as hb
        >>> curve = hb.Overhypothesis(random_state=1).learning_curve(hb.example("shape_bias"), group="category")
        >>> float(curve["correct"].iloc[0])
        0.25
        """
        return learning_curve(trials, group, features, (candidates, exemplar), self._kind_options(), self._settings())

    @result
    def summary(self, *, interval: float = 0.95) -> pd.DataFrame:
        """Each feature's concentration (`median`, `lower`, `upper`) and `coherence`, for each kind.

        `coherence` is the mean of 1 / (1 + concentration): near 1, one example fixes the feature for its category.

        Parameters
        ----------
        interval
            The probability of each central interval.

        Returns
        -------
        DataFrame
            A row per feature, or per kind or tier and feature.
        """
        coherence = (1 / (1 + self._fit.variables()["concentration"].values)).mean(axis=0).ravel()
        return self._fit.concentrations(interval).assign(coherence=coherence)

    @result
    def distribution(
        self, feature: Label, groups: Groups | None = None, *, by: Label | None = None, interval: float = 0.95
    ) -> pd.DataFrame:
        """Each category's distribution over one feature's levels, with intervals.

        Parameters
        ----------
        feature
            The feature's name.
        groups
            One label, several, or a table with the group columns; by default, all.
        by
            For nested categories, an outer tier to list instead.
        interval
            The probability of each central interval.

        Returns
        -------
        DataFrame
            A row per category and level: `count`, `raw`, `mean`, `sd`, `lower` and `upper`.
        """
        return self._fit.level_summary(groups, interval, labels.position_of(self._fit.features, feature, "feature"), by)

    @result
    def choose(
        self, candidates: Table, *, group: Label | None = None, exemplar: Table | None = None, kind: Label | None = None
    ) -> pd.Series:
        """The probability that each candidate row is the one that belongs with a category.

        Give `group`, a fitted category, or `exemplar`, the rows of a new one (and its `kind`, if known). With
        neither, each row names its category in the group column, and competes with the others that name it.
        A feature that any candidate lacks is left out for all its rivals.

        Parameters
        ----------
        candidates
            One row per object.
        group
            A fitted category.
        exemplar
            Instead, the objects of a new category. If categories are nested, its outer columns say where it belongs.
        kind
            That new category's kind, if it is known.

        Returns
        -------
        Series
            By candidate; rivals sum to 1.
        """
        return self._fit.choose(candidates, group, exemplar, kind, self._kind_options())

    @result
    def categories(self) -> pd.Series:
        """Each unlabelled object's category, in the partition that best agrees with `same_category()`.

        Returns
        -------
        Series
            By object; categories are numbered from 1. If some objects have labels, it is the likeliest label, or
            `"(new 1)"` and so on.
        """
        return self._fit.discovery().representative()

    @result
    def category_probabilities(self) -> pd.DataFrame:
        """Where only some objects have labels, the probability that each of the others is in each category.

        Returns
        -------
        DataFrame
            Unlabelled objects x the labelled categories, and then `"(new)"` for any other.
        """
        return self._fit.discovery().probabilities()

    @result
    def same_category(self) -> pd.DataFrame:
        """The probability that each pair of unlabelled objects is in one category.

        Returns
        -------
        DataFrame
            Objects x objects.
        """
        return self._fit.discovery().together()

    @result
    def n_categories(self) -> pd.Series:
        """The probability of each number of categories, labelled and discovered.

        Returns
        -------
        Series
            By the number of categories.
        """
        return self._fit.discovery().numbers()

    @result
    def same_kind(self, groups: Groups | None = None) -> pd.DataFrame:
        """The probability that each pair of groups is of one kind, as groups x groups.

        Parameters
        ----------
        groups
            One label, several, or a table with the group columns; by default, all.

        Returns
        -------
        DataFrame
            Groups x groups.
        """
        return self._fit.same_kind(groups)

    @result
    def n_kinds(self, *, min_share: float | None = None) -> pd.Series:
        """The probability of each number of learnt kinds.

        By default a kind counts if it holds over 2% of the groups, or is one of `partition()`'s. The diagnostics cover
        the count of the former; that of fleeting small kinds mixes slowly.

        Parameters
        ----------
        min_share
            Instead, count only the kinds with more than this share of the groups.

        Returns
        -------
        Series
            By the number of kinds.
        """
        return self._fit.n_kinds(min_share)

    @result
    def partition(self) -> pd.Series:
        """Each group's kind, in the partition that best agrees with `same_kind()`.

        `population()` gives these kinds' profiles.

        Returns
        -------
        Series
            By group.
        """
        return self._fit.kind_of_each()

    @result
    def partitions(self, n: int = 10) -> pd.DataFrame:
        """The `n` most probable partitions, indexed by their probability. Useful for a few groups only.

        Parameters
        ----------
        n
            How many to list.

        Returns
        -------
        DataFrame
            A row per partition, and a column per group.
        """
        return partitions.most_probable(self._fit.kinds.assignment, self._fit.groups, check_whole("n", n))

    @result
    def check(self) -> pd.DataFrame:
        """Posterior predictive checks. A `p_value` near 0 or 1 is a feature of the data that the model misses.

        Returns
        -------
        DataFrame
            A row per statistic: `observed`, its replicates' `lower` and `upper`, and `p_value`.
        """
        return self._fit.check()

    @property
    def columns_(self) -> dict[str, Any]:
        return self._fit.columns

    def _kind_options(self) -> KindOptions:
        prior = CountPrior(
            self.base, self.concentration, self.pseudocounts, default_concentration=priors.Exponential(1)
        )
        kinds = self.kinds, self.kind_concentration
        options = KindOptions(prior, self.levels, *kinds, self.method, self.category_concentration, self.attention)
        return options.for_features(self._fit.features if self._fitted else [])

    def _evidence(self) -> Evidence:
        if self._fit.objects is not None:
            no_evidence("it is not worked out for discovered categories")
        return self._fit.evidence(self._kind_options().prior)

    def _plain_program(self) -> PlainProgram:
        if self._fit.objects is not None:
            no_twin("discovered categories")
        return plain.overhypothesis(*self._fit.of_one_kind(self._kind_options().prior))

    def _priors(self) -> dict[str, str]:
        discovered = self._fitted is not None and self._fit.objects is not None
        process = f"Chinese restaurant process ({self.category_concentration})"
        return self._kind_options().in_words() | ({"categories": process} if discovered else {})

    def _findings(self) -> Findings:
        return of_objects(self._fit, self.summary(), None if self._fit.objects is None else self.n_categories())

    def _tables(self) -> dict[str, pd.DataFrame]:
        found = {} if self._fit.objects is None else {"Discovered categories": self.categories().to_frame()}
        return {"Concentration of each feature": self.summary(), **kind_tables(self._fit), **found}

    def _plots(self) -> Plots:
        def same_category(ax: Any) -> Any:
            matrix = self.same_category()
            shown = evenly(len(matrix), budgets.PLOTTED_PAIRS)
            return plots.same_kind(matrix.iloc[shown, shown], "Object", "category", ax=ax)

        return plot_sets.of_kinds(self._fit, self._kind_options().prior) | (
            {} if self._fit.objects is None else {"same_category": same_category}
        )
