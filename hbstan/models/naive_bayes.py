"""Categorical naive Bayes, with its smoothing and its temperature learnt."""

from typing import Any, Self

import numpy as np
import pandas as pd

from hbstan.aliases import Hyperparameter, Label, Labels, PerLabel, PerRow, Seed, Table, Tables
from hbstan.arrays import Array
from hbstan.engine.plain import PlainProgram
from hbstan.mcmc.evidence import Evidence, no_evidence
from hbstan.mcmc.sampling import seed_of
from hbstan.models.base import result
from hbstan.models.classifier import Classifier
from hbstan.pooling.dirichlet import plain
from hbstan.pooling.dirichlet.options import CountPrior
from hbstan.pooling.features.naive_bayes import NaiveBayesFit, NaiveBayesOptions, fit_naive_bayes, log_tables
from hbstan.pooling.features.rows import TrainingRows
from hbstan.reports import plot_sets
from hbstan.reports.findings import Findings
from hbstan.reports.findings.classifiers import of_classifier, telling_features
from hbstan.reports.plot_sets import Plots


class NaiveBayes(Classifier[NaiveBayesFit]):
    """Naive Bayes on a table as it is: text, categories, booleans, integers, missing values.

    Each class's distribution over a feature's levels is drawn from that feature's Dirichlet(concentration x base).
    A missing value, or a level that training did not see, leaves its feature out for that row.

    Parameters
    ----------
    base, concentration
        Priors or fixed values, for each feature separately; as for `DirichletMultinomial`.
    pseudocounts
        Instead, fixed smoothing: 1 is add-one. Nothing is then sampled.
    class_pseudocounts
        Added to each class's count.
    temperature
        Divides the log likelihood. `"learn"` fits it to leave-one-out predictions; 1 is the pure model.
    estimate
        `"posterior"`, or for comparison `"map"` or `"ml"` tables, for which no temperature is learnt.
    levels
        `{feature: possible values}`, for features with values that training may lack.
    bins
        How many quantile bins a column of measurements is cut into. None keeps every value as a level.
    method
        `"nuts"`, `"empirical_bayes"`, or `"auto"`: a sampler for each feature, or a short cut for many levels.
    n_chains, n_draws, random_state
        Chains, draws over all chains, and the seed.

    Attributes
    ----------
    classes_
        The classes, in the order of `predict_proba`'s columns.
    class_prior_
        Their proportions in training.
    features_, n_features_in_
        The features' names, and their number.
    held_out_
        The `scores`, `reliability` and `confusion` of held-out predictions.
    class_count_
        Each class's weight in training.
    temperature_
        What the log likelihood is divided by.
    feature_log_prob_
        For each feature, classes x levels of log probabilities.
    seed_
        The seed that was used, with which an unseeded fit can be repeated.

    Examples
    --------
    >>> import hbstan as hb
    >>> votes = hb.example("house_votes")
    >>> model = hb.NaiveBayes(random_state=1).fit(votes, "party")
    >>> model.predict(votes.head(3)).tolist()
    ['republican', 'republican', 'republican']
    """

    _fit_type = NaiveBayesFit

    def __init__(
        self,
        *,
        base: Hyperparameter | None = None,
        concentration: Hyperparameter | None = None,
        pseudocounts: PerLabel | None = None,
        class_pseudocounts: float = 1.0,
        temperature: float | str = "learn",
        estimate: str = "posterior",
        levels: dict[Any, Any] | None = None,
        bins: int | None = 10,
        method: str = "auto",
        n_chains: int = 4,
        n_draws: int = 4000,
        random_state: Seed | None = None,
    ) -> None:
        self.base = base
        self.concentration = concentration
        self.pseudocounts = pseudocounts
        self.class_pseudocounts = class_pseudocounts
        self.temperature = temperature
        self.estimate = estimate
        self.levels = levels
        self.bins = bins
        self.method = method
        self.n_chains = n_chains
        self.n_draws = n_draws
        self.random_state = random_state

    def fit(self, X: Tables, y: PerRow, sample_weight: PerRow | None = None) -> Self:
        """Fit to a table, an array, a Dask DataFrame or an iterator of tables.

        Parameters
        ----------
        X
            Rows x features.
        y
            Each row's class, or the name of that column of `X`.
        sample_weight
            How many rows each stands for, or the name of that column of `X`.

        Returns
        -------
        self
            This model, fitted.
        """
        return self._learn(X, y, sample_weight, None)

    def partial_fit(
        self, X: Tables, y: PerRow, classes: Labels | None = None, sample_weight: PerRow | None = None
    ) -> Self:
        """Add rows and learn the smoothing again, keeping the temperature.

        Bins are cut again only if the new rows are spread unlike the old. New classes and levels are taken as they
        come.

        Parameters
        ----------
        X
            Rows x features. Named columns are matched by name.
        y
            Each row's class, or the name of that column of `X`.
        classes
            Classes to give a column to, even if they have not come yet.
        sample_weight
            How many rows each stands for, or the name of that column of `X`.

        Returns
        -------
        self
            This model, fitted.
        """
        return self._learn(X, y, sample_weight, self._fitted, classes)

    @result
    def contributions(self, X: Table) -> pd.DataFrame:
        """Each feature's evidence for each class, with columns (feature, class), after `(class prior)`.

        Terms are centred over the classes, and the softmax of their sum is `predict_proba`.

        Parameters
        ----------
        X
            Rows x features. Named columns are matched by name.

        Returns
        -------
        DataFrame
            A row per row of `X`.
        """
        return self._fit.contributions(X)

    @result
    def sample(self, n: int = 1, *, label: Label | None = None, random_state: Seed | None = None) -> pd.DataFrame:
        """Generate `n` rows from the class `label`, or from random classes. The index holds each row's class.

        Parameters
        ----------
        n
            How many to generate.
        label
            The class of them all.
        random_state
            The seed.

        Returns
        -------
        DataFrame
            Rows x features. A binned feature's values are its bins.
        """
        return self._fit.sample(n, label, np.random.default_rng(seed_of(random_state)))

    @result
    def summary(self, *, interval: float = 0.95) -> pd.DataFrame:
        """For each feature: its `levels`, whether it is `binned`, its `concentration`, and its `information`.

        `information` is how many bits the feature alone gives about the class.

        Parameters
        ----------
        interval
            The probability of each central interval.

        Returns
        -------
        DataFrame
            A row per feature.
        """
        return self._fit.summary(interval)

    @result
    def table(self, feature: Label) -> pd.DataFrame:
        """The probability of each of a feature's levels, with a row per class.

        Parameters
        ----------
        feature
            The feature's name.

        Returns
        -------
        DataFrame
            Classes x levels; each row sums to 1.
        """
        return self._fit.tables.table(feature)

    @property
    def class_count_(self) -> Array:
        return self._fit.class_count

    @property
    def temperature_(self) -> float:
        return self._fit.temperature

    @property
    def feature_log_prob_(self) -> list[Array]:
        """For each feature, classes x levels of log probabilities, as in scikit-learn's `CategoricalNB`."""
        return [table[:-1].T for table in log_tables(self._fit.tables.probabilities)]

    def _count_prior(self) -> CountPrior:
        return CountPrior(self.base, self.concentration, self.pseudocounts)

    def _learn(self, X: Any, y: Any, sample_weight: Any, before: NaiveBayesFit | None, classes: Any = None) -> Self:
        rows = TrainingRows.of(X, y, sample_weight, None if before is None else before.tables.columns)
        shared = self._count_prior(), self.levels, self.bins, self.method, self.estimate
        options = NaiveBayesOptions(*shared, class_pseudocounts=self.class_pseudocounts, temperature=self.temperature)
        return self._keep(fit_naive_bayes(rows, options, self._settings(), before, classes))

    def _evidence(self) -> Evidence:
        if self.estimate != "posterior":
            no_evidence('it needs estimate="posterior"')
        return self._fit.evidence(self._count_prior())

    def _plain_program(self) -> PlainProgram:
        tables, prior = self._fit.tables, self._count_prior()
        return plain.naive_bayes(
            tables.distributions.counts, prior.over(tables.levels), self.class_count_, self.class_pseudocounts
        )

    def _priors(self) -> dict[str, str]:
        tables = {"tables": "maximum likelihood"} if self.estimate == "ml" else self._count_prior().in_words()
        return tables | {"temperature": str(self.temperature) if self._fitted is None else f"{self.temperature_:.3g}"}

    def _findings(self) -> Findings:
        return of_classifier(self._fit, telling_features(self.summary()))

    def _tables(self) -> dict[str, pd.DataFrame]:
        return {"Features, most telling first": self.summary().sort_values("information", ascending=False)}

    def _plots(self) -> Plots:
        return plot_sets.of_features(self._fit.tables) | plot_sets.of_held_out(self._fit)
