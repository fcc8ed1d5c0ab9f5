"""A class distribution for every combination of feature values."""

from typing import Any, Self

import numpy as np
import pandas as pd
from scipy import sparse

from hbstan import budgets
from hbstan.aliases import Hyperparameter, Labels, PerLabel, PerRow, Seed, Tables
from hbstan.analysis.distributions import Distributions
from hbstan.analysis.held_out import HeldOut
from hbstan.arrays import Array, distinct, evenly
from hbstan.errors import OptionError, check_choice
from hbstan.models.base import Plots, fitting, result
from hbstan.models.categorical import CategoricalEstimator
from hbstan.models.classifier import Classifier
from hbstan.models.counts import hyperparameter_variables
from hbstan.posterior.draws import Variable
from hbstan.tables import bins, labels
from hbstan.tables.combinations import Combinations, added_by_position
from hbstan.tables.features import MISSING
from hbstan.tables.samples import check_some_weight
from hbstan.tables.tally import Tally

_MISSING_CODE = -2


class TabularClassifier(Classifier, CategoricalEstimator):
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

    estimate: str
    levels_: list[pd.Index]
    codes_: pd.MultiIndex  # of each combination
    counts_: sparse.csr_array
    table_: Array  # a row per combination, and a last for any other
    _can_split_bins = False  # a combination does not record where in its bins its rows lay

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

    @fitting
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
        return self._fit(X, y, sample_weight, first=True)

    @fitting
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
        return self._fit(X, y, sample_weight, not self._is_fitted(), classes)

    def _fit(self, X: Any, y: Any, sample_weight: Any, first: bool, classes: Any = None) -> Self:
        check_choice("estimate", self.estimate, ("posterior", "map", "ml"))
        data, y, sample_weight = self._open(X, y, sample_weight, first)
        parts = [self._reduce(data, y, sample_weight, Combinations.of, Combinations.added)]
        new, known = parts[0].by_feature(), None
        if not first:
            tally = Tally(pd.RangeIndex(len(self.codes_)), self._classes(), self.counts_)
            parts.insert(0, Combinations(self._decoded(as_values=True), tally))
            known = [
                bins.into_bins(each, levels) if bins.is_binned(levels) else each
                for each, levels in zip(parts[0].by_feature(), self.levels_)
            ]
        check_some_weight(sum(part.tally.counts.sum() for part in parts))
        self.levels_ = [tally.levels for tally in self._discretised(new, known)]
        codes = list(np.hstack([self._encoded(part.rows) for part in parts]))
        rows, position = distinct(*codes)
        tally = added_by_position([part.tally for part in parts], position, len(rows))
        classes = self._all_classes(tally.levels, classes)
        tally = tally.relevelled(labels.find(classes, tally.levels), classes)
        self.codes_, self.counts_ = pd.MultiIndex.from_arrays([each[rows] for each in codes]), tally.counts
        self.classes_ = tally.levels.to_numpy()
        self.class_prior_ = tally.counts.sum(axis=0) / tally.counts.sum()
        self._learn(self.counts_, [None], [self._classes()], skip=self.estimate == "ml")
        self.table_ = self._distributions().estimates(self.estimate)
        self.held_out_, self.training_data_ = self._left_out(), None
        if first and isinstance(data, pd.DataFrame):
            self._keep_rows(data, y, sample_weight)
        return self

    def _levels(self) -> list[pd.Index]:
        return self.levels_

    def _label_features(self) -> tuple[dict[Any, pd.Index], float]:
        return self._unbinned_levels(), self.counts_.sum()

    def _encoded(self, frame: pd.DataFrame) -> list[Array]:
        return [
            bins.level_codes(levels, frame[name], _MISSING_CODE) for name, levels in zip(self.features_, self.levels_)
        ]

    def _decoded(self, as_values: bool) -> pd.DataFrame:
        """The combinations, as labels to show, or as values that would be encoded the same way again."""
        columns = {}
        for position, (name, levels) in enumerate(zip(self.features_, self.levels_)):
            codes = self.codes_.get_level_values(position).to_numpy()
            if as_values and bins.is_binned(levels):
                levels = bins.upper_values(levels, self.sketches_.get(name))
            values = pd.Series(levels).reindex(codes)
            columns[name] = (values if as_values else values.astype(object).fillna(MISSING)).array
        return pd.DataFrame(columns)

    def _distributions(self) -> Distributions:
        """The combinations seen, and last an empty one."""
        return self._over(
            sparse.vstack([self.counts_, sparse.csr_array((1, len(self.classes_)))], format="csr"), [self._classes()]
        )

    def _positions(self, frame: pd.DataFrame) -> Array:
        return self.codes_.get_indexer(pd.MultiIndex.from_arrays(self._encoded(frame)))

    def _left_out(self) -> HeldOut:
        cells = self.counts_.tocoo()
        chosen = evenly(cells.nnz, budgets.TABULAR_HELD_OUT_ROWS.count_for(len(self.classes_)))
        truth = sparse.csr_array(
            (cells.data[chosen], (np.arange(len(chosen)), cells.col[chosen])), (len(chosen), len(self.classes_))
        )
        probability = self._over(self.counts_[cells.row[chosen]] - truth.minimum(1), [self._classes()]).estimates(
            self.estimate
        )
        return HeldOut.of(probability, truth.toarray(), self._classes(), "leave-one-out")

    def _log_proba(self, frame: pd.DataFrame, plug_in: bool = False) -> Array:
        table = self._distributions().estimates("ml") if plug_in else self.table_
        return np.log(table[self._positions(frame)].clip(1e-300))

    def _bounds(self, frame: pd.DataFrame, interval: float) -> Array:
        if self.estimate != "posterior":
            raise OptionError('Intervals need estimate="posterior".')
        rows, position = np.unique(self._positions(frame), return_inverse=True)
        table = self._distributions().taken(rows).summary(interval)
        return table[["lower", "upper"]].to_numpy().T.reshape(2, len(rows), -1)[:, position]

    @result
    def summary(self) -> pd.DataFrame:
        """For each combination seen, commonest first: its `count` and each class's probability.

        Returns
        -------
        DataFrame
            A row per combination.
        """
        table = pd.DataFrame(
            self.table_[:-1],
            pd.MultiIndex.from_frame(self._decoded(as_values=False)),
            [f"p[{name}]" for name in self.classes_],
        )
        table.insert(0, "count", self.counts_.sum(axis=1))
        return table.sort_values("count", ascending=False, kind="stable")

    def _variables(self) -> dict[str, Variable]:
        return hyperparameter_variables(self.hyperparameters_, [None], [self._classes()])

    def _priors(self) -> dict[str, str]:
        return {"table": "maximum likelihood"} if self.estimate == "ml" else super()._priors()

    def _fitted_to(self) -> str:
        return f"{self.counts_.sum():,.0f} rows in {len(self.codes_):,} combinations{self._binning_note(self.levels_)}"

    def _plots(self) -> Plots:
        return self._held_out_plots() | self._prior_plot(
            [self._classes()], self.hyperparameters_.log_concentration[:, 0]
        )
