"""A density over rows of independent categorical features."""

from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, DensityMixin

from hbstan.aliases import Hyperparameter, Label, PerLabel, PerRow, Seed, Table, Tables
from hbstan.arrays import Array
from hbstan.classification.estimator import EstimatorMixin
from hbstan.errors import check_whole
from hbstan.mcmc.sampling import seed_of
from hbstan.models.base import Model, result
from hbstan.pooling.dirichlet.options import CountPrior
from hbstan.pooling.features.density import DensityFit, fit_density
from hbstan.pooling.features.rows import TableOptions
from hbstan.reports import plot_sets
from hbstan.reports.findings import Findings
from hbstan.reports.findings.counts import of_features
from hbstan.reports.plot_sets import Plots


class ProductOfCategoricals(EstimatorMixin, DensityMixin, Model[DensityFit], BaseEstimator):
    """Naive Bayes without the label: each feature has one distribution, and features are independent.

    A missing value is left out. A level that training did not see scores as a known level with no counts.

    Parameters
    ----------
    base
        What each feature is smoothed towards. One group cannot identify it, so it is `"uniform"` by default.
    concentration, pseudocounts, levels, bins, method, n_chains, n_draws, random_state
        As for `NaiveBayes`.

    Attributes
    ----------
    features_, n_features_in_
        The features' names, and their number.
    seed_
        The seed that was used, with which an unseeded fit can be repeated.

    Examples
    --------
    >>> import hbstan as hb
    >>> model = hb.ProductOfCategoricals(pseudocounts=1).fit({"coin": ["heads", "heads", "tails"]})
    >>> model.table("coin").iloc[0].round(2).tolist()
    [0.6, 0.4]
    """

    _fit_type = DensityFit

    def __init__(
        self,
        *,
        base: Hyperparameter | None = None,
        concentration: Hyperparameter | None = None,
        pseudocounts: PerLabel | None = None,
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
        self.levels = levels
        self.bins = bins
        self.method = method
        self.n_chains = n_chains
        self.n_draws = n_draws
        self.random_state = random_state

    def fit(self, X: Tables, y: object = None, sample_weight: PerRow | None = None) -> Self:
        """Fit to a table, an array, a Dask DataFrame or an iterator of tables.

        Parameters
        ----------
        X
            Rows x features.
        y
            Ignored.
        sample_weight
            How many rows each stands for, or the name of that column of `X`.

        Returns
        -------
        self
            This model, fitted.
        """
        return self._keep(fit_density(X, sample_weight, self._table_options(), self._settings(), None))

    def partial_fit(self, X: Tables, y: object = None, sample_weight: PerRow | None = None) -> Self:
        """Add rows and learn the smoothing again.

        Parameters
        ----------
        X
            Rows x features. Named columns are matched by name.
        y
            Ignored.
        sample_weight
            How many rows each stands for, or the name of that column of `X`.

        Returns
        -------
        self
            This model, fitted.
        """
        return self._keep(fit_density(X, sample_weight, self._table_options(), self._settings(), self._fitted))

    @result
    def score_samples(self, X: Table) -> Array:
        """The log probability of each row.

        Parameters
        ----------
        X
            Rows x features. Named columns are matched by name.

        Returns
        -------
        ndarray
            One value per row.
        """
        return self._fit.log_probability(X)

    def score(self, X: Table, y: object = None) -> float:
        """The mean log probability of the rows.

        Parameters
        ----------
        X
            Rows x features. Named columns are matched by name.
        y
            Ignored.

        Returns
        -------
        float
            A natural logarithm.
        """
        return float(self.score_samples(X).mean())

    @result
    def sample(self, n: int = 1, *, random_state: Seed | None = None) -> pd.DataFrame:
        """Generate `n` rows.

        Parameters
        ----------
        n
            How many to generate.
        random_state
            The seed.

        Returns
        -------
        DataFrame
            Rows x features. A binned feature's values are its bins.
        """
        one_class = np.zeros(check_whole("n", n), dtype=np.intp)
        return self._fit.tables.rows_from(one_class, np.random.default_rng(seed_of(random_state)))

    @result
    def summary(self, *, interval: float = 0.95) -> pd.DataFrame:
        """For each feature and level: `count`, `raw` share, posterior `mean`, `sd`, `lower` and `upper`.

        Parameters
        ----------
        interval
            The probability of each central interval.

        Returns
        -------
        DataFrame
            A row per feature and level.
        """
        tables = self._fit.tables
        cells = [(name, level) for name, levels in zip(tables.features, tables.levels) for level in levels]
        return tables.distributions.summary(interval).set_axis(
            pd.MultiIndex.from_tuples(cells, names=["feature", "level"])
        )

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

    def _table_options(self) -> TableOptions:
        prior = CountPrior(self.base, self.concentration, self.pseudocounts, default_base="uniform")
        return TableOptions(prior, self.levels, self.bins, self.method)

    def _priors(self) -> dict[str, str]:
        return self._table_options().prior.in_words()

    def _findings(self) -> Findings:
        return of_features(self.summary(), self.features_)

    def _tables(self) -> dict[str, pd.DataFrame]:
        return {"Features": self.summary()}

    def _plots(self) -> Plots:
        return plot_sets.of_features(self._fit.tables)
