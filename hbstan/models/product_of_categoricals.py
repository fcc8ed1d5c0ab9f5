"""A density over rows of independent categorical features."""

from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import DensityMixin

from hbstan.aliases import Hyperparameter, PerLabel, PerRow, Seed, Table, Tables
from hbstan.analysis.mixtures import pooling
from hbstan.arrays import Array
from hbstan.errors import check_whole
from hbstan.models.base import fitting, result
from hbstan.models.feature_tables import FeatureTables
from hbstan.posterior.sampling import seed_of


class ProductOfCategoricals(DensityMixin, FeatureTables):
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

    _default_base = "uniform"
    _has_target = False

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

    @fitting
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
        return self._fit(X, sample_weight, first=True)

    @fitting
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
        return self._fit(X, sample_weight, first=not self._is_fitted())

    def _fit(self, X: Any, sample_weight: Any, first: bool) -> Self:
        self._count(*self._open(X, None, sample_weight, first), first)
        distributions = self._learn_tables()
        layout, values = distributions.layout, self.hyperparameters_
        totals = layout.sum(distributions.counts.toarray()[0])
        rarest = np.minimum.reduceat(values.base, layout.starts, axis=1)
        # A feature that never varied has no concentration to learn, so it gets the rule of succession.
        self.unseen_ = np.where(
            layout.sizes > 1, (rarest * pooling(values.concentration, totals)).mean(axis=0), 1 / (totals + 2)
        )
        return self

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
        frame = self._rows(X)
        total = np.zeros(len(frame))
        for codes, table, unseen in zip(self._codes(frame, missing=-2), self.tables_, self.unseen_):
            total += np.log(np.append(table[0], [1, unseen]).clip(1e-300))[codes]
        return total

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
        return self._rows_from(
            np.zeros(check_whole("n", n), dtype=np.intp), np.random.default_rng(seed_of(random_state))
        )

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
        cells = [(name, level) for name, levels in zip(self.features_, self._levels()) for level in levels]
        return (
            self._distributions()
            .summary(interval)
            .set_axis(pd.MultiIndex.from_tuples(cells, names=["feature", "level"]))
        )

    def _checks(self) -> dict[str, pd.DataFrame]:
        distributions = self._distributions()
        counts = distributions.counts.toarray()[0]
        elpd = counts @ np.log(distributions.means(min(1, counts[counts > 0].min(initial=1)))[0].clip(1e-300))
        return {
            "Leave-one-out": pd.DataFrame(
                {"elpd": elpd, "elpd per row": elpd / self.class_tally_.counts.sum()}, ["rows"]
            )
        }
