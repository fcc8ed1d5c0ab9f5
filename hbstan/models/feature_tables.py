"""A table of counts per feature: the state of `NaiveBayes`, and of `ProductOfCategoricals` with one class."""

from typing import Any

import numpy as np
import pandas as pd

from hbstan.aliases import Label
from hbstan.analysis.distributions import Distributions
from hbstan.arrays import Array
from hbstan.models.base import Plots, result
from hbstan.models.categorical import CategoricalEstimator
from hbstan.models.counts import hyperparameter_variables
from hbstan.posterior.draws import Variable, medians
from hbstan.reports import plots
from hbstan.tables import bins, counts, labels
from hbstan.tables.samples import check_some_weight
from hbstan.tables.tally import Tally, add, add_each


class FeatureTables(CategoricalEstimator):
    tallies_: list[Tally]
    class_tally_: Tally
    tables_: list[Array]  # per feature: (classes, levels) of probabilities

    def _count(self, data: Any, y: Any, sample_weight: Any, first: bool, classes: Any = None) -> None:
        def count(frame: pd.DataFrame, classes: tuple[Array, pd.Index], weight: Array) -> list[Tally]:
            rows = np.zeros(len(frame), dtype=np.intp), pd.RangeIndex(1)
            uneven = None if (weight == 1).all() else weight
            return [Tally.of(classes, rows, uneven), *counts.count_features(frame, classes, self.features_, uneven)]

        by_class, *tallies = self._reduce(data, y, sample_weight, count, add_each)
        by_class = by_class if first else add([self.class_tally_, by_class])
        check_some_weight(by_class.counts.sum())
        classes = self._all_classes(by_class.groups, classes)
        self.tallies_ = [tally.over(classes) for tally in self._discretised(tallies, None if first else self.tallies_)]
        self.class_tally_ = by_class.over(classes)

    def _label_features(self) -> tuple[dict[Any, pd.Index], float]:
        return self._unbinned_levels(), self.class_tally_.counts.sum()

    def _learn_tables(self, estimate: str = "posterior") -> Distributions:
        matrix = counts.side_by_side(self.tallies_)
        self._learn(matrix, self.features_, self._levels(), skip=estimate == "ml")
        distributions = self._over(matrix, self._levels())
        self.tables_ = self._by_feature(distributions.estimates(estimate))
        return distributions

    def _levels(self) -> list[pd.Index]:
        return [tally.levels for tally in self.tallies_]

    def _distributions(self) -> Distributions:
        return self._over(counts.side_by_side(self.tallies_), self._levels())

    def _by_feature(self, values: Array) -> list[Array]:
        return np.split(values, np.cumsum([len(levels) for levels in self._levels()])[:-1], axis=-1)

    def _codes(self, frame: pd.DataFrame, missing: int = -1) -> Any:
        return (bins.level_codes(levels, frame[name], missing) for name, levels in zip(self.features_, self._levels()))

    def _rows_from(self, classes: Array, rng: np.random.Generator) -> pd.DataFrame:
        columns = {}
        for name, levels, table in zip(self.features_, self._levels(), self.tables_):
            # Each class's cumulative probabilities, laid end to end.
            edges = (np.cumsum(table, axis=1).clip(max=1) + np.arange(len(table))[:, None]).ravel()
            cells = np.searchsorted(edges, classes + rng.random(len(classes)), side="right")
            columns[name] = levels[(cells - classes * len(levels)).clip(0, len(levels) - 1)]
        return pd.DataFrame(columns)

    def _feature_summary(self, interval: float) -> pd.DataFrame:
        table = medians(self.hyperparameters_.concentration, pd.Index(self.features_, name="feature"), interval)
        table.insert(0, "binned", [bins.is_binned(levels) for levels in self._levels()])
        table.insert(0, "levels", [len(levels) for levels in self._levels()])
        return table.rename(columns={"median": "concentration"})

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
        position = labels.position_of(self.features_, feature, "feature")
        return pd.DataFrame(self.tables_[position], self.class_tally_.groups, self._levels()[position])

    def _variables(self) -> dict[str, Variable]:
        return hyperparameter_variables(self.hyperparameters_, self.features_, self._levels())

    def _fitted_to(self) -> str:
        rows = self.class_tally_.counts.sum()
        return f"{rows:,.0f} rows of {self.n_features_in_:,} features{self._binning_note(self._levels())}"

    def _findings(self) -> dict[str, pd.DataFrame]:
        return {"Features": self.summary()}

    def _plots(self) -> Plots:
        table = self._feature_summary(0.95).rename(columns={"concentration": "median"})
        return {"concentration": lambda ax: plots.intervals(table, "Concentration", log=True, ax=ax)}
