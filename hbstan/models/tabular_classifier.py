"""A class distribution for every combination of feature values."""

from typing import Any, Self

import pandas as pd

from hbstan.aliases import Hyperparameter, Labels, PerLabel, PerRow, Seed, Tables
from hbstan.models.base import result
from hbstan.models.classifier import Classifier
from hbstan.pooling.dirichlet.options import CountPrior
from hbstan.pooling.features.rows import TableOptions, TrainingRows
from hbstan.pooling.features.tabular import TabularFit, fit_tabular
from hbstan.reports import plot_sets
from hbstan.reports.findings import Findings
from hbstan.reports.findings.classifiers import of_classifier
from hbstan.reports.plot_sets import Plots


class TabularClassifier(Classifier[TabularFit]):
    """A conditional probability table whose rows share a learnt Dirichlet prior.

    Only the combinations seen are stored; any other gets the prior. A missing value is a level of its own.

    Parameters
    ----------
    base, concentration, pseudocounts
        The prior on each combination's class distribution; as for `DirichletMultinomial`.
    estimate
        `"posterior"`, or for comparison `"map"` or `"ml"`.
    levels, bins, method, n_chains, n_draws, random_state
        As for `NaiveBayes`.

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
    seed_
        The seed that was used, with which an unseeded fit can be repeated.

    Examples
    --------
    >>> import hbstan as hb
    >>> model = hb.TabularClassifier(pseudocounts=1).fit([[0, 0], [0, 1], [1, 0], [1, 1]], [0, 1, 1, 0])
    >>> model.predict([[1, 0], [1, 1]]).tolist()
    [1, 0]
    """

    _fit_type = TabularFit

    def __init__(
        self,
        *,
        base: Hyperparameter | None = None,
        concentration: Hyperparameter | None = None,
        pseudocounts: PerLabel | None = None,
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
        """Add rows and learn the prior again; as `NaiveBayes.partial_fit`.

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
    def summary(self) -> pd.DataFrame:
        """For each combination seen, commonest first: its `count` and each class's probability.

        Returns
        -------
        DataFrame
            A row per combination.
        """
        return self._fit.summary()

    def _count_prior(self) -> CountPrior:
        return CountPrior(self.base, self.concentration, self.pseudocounts)

    def _learn(self, X: Any, y: Any, sample_weight: Any, before: TabularFit | None, classes: Any = None) -> Self:
        rows = TrainingRows.of(X, y, sample_weight, None if before is None else before.columns)
        options = TableOptions(self._count_prior(), self.levels, self.bins, self.method, self.estimate)
        return self._keep(fit_tabular(rows, options, self._settings(), before, classes))

    def _priors(self) -> dict[str, str]:
        return {"table": "maximum likelihood"} if self.estimate == "ml" else self._count_prior().in_words()

    def _findings(self) -> Findings:
        return of_classifier(self._fit, [])

    def _tables(self) -> dict[str, pd.DataFrame]:
        return {"Probabilities for each combination of features": self.summary(), "Population": self.population()}

    def _plots(self) -> Plots:
        fit = self._fit
        prior, drawn = self._count_prior().over([fit.class_index]), fit.hyperparameters.log_concentration[:, 0]
        return plot_sets.of_held_out(fit) | plot_sets.of_concentration(prior, drawn, fit.settings)
