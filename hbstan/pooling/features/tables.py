"""A table of counts per feature, with a row per class, and what each is smoothed towards."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from hbstan.arrays import Array
from hbstan.classification.samples import check_some_weight
from hbstan.mcmc.draws import Run, Variable, medians
from hbstan.mcmc.sampling import Settings
from hbstan.pooling.dirichlet.distributions import Distributions
from hbstan.pooling.dirichlet.hyperparameters import Hyperparameters
from hbstan.pooling.dirichlet.hyperprior import Layout
from hbstan.pooling.dirichlet.names import hyperparameter_variables
from hbstan.pooling.features.rows import FeatureColumns, TableOptions, TrainingRows, all_classes
from hbstan.saving.codec import Record, record_of
from hbstan.tables import bins, counts, labels
from hbstan.tables.tally import Tally, add, add_each


@dataclass(frozen=True)
class FeatureTables:
    columns: FeatureColumns
    tallies: list[Tally]
    class_tally: Tally
    hyperparameters: Hyperparameters
    estimate: str

    @staticmethod
    def learnt(
        rows: TrainingRows,
        options: TableOptions,
        settings: Settings,
        before: FeatureTables | None,
        classes: Any = None,
    ) -> tuple[FeatureTables, Run]:
        """From these rows and those `before`. `classes` get a row even if they have not come yet."""
        by_class, *tallies = rows.reduce(_count, add_each)
        by_class = by_class if before is None else add([before.class_tally, by_class])
        check_some_weight(by_class.counts.sum())
        classes = all_classes(by_class.groups, classes)
        columns, tallies = rows.columns.discretised(tallies, None if before is None else before.tallies, options)
        tallies = [tally.over(classes) for tally in tallies]
        levels = [tally.levels for tally in tallies]
        values, run = options.learn(counts.side_by_side(tallies), columns.features, levels, settings)
        return FeatureTables(columns, tallies, by_class.over(classes), values, options.estimate), run

    @property
    def features(self) -> list[Any]:
        return self.columns.features

    @cached_property
    def distributions(self) -> Distributions:
        return Distributions.of_one_kind(
            Layout.of(self.levels), counts.side_by_side(self.tallies), self.hyperparameters
        )

    @cached_property
    def probabilities(self) -> list[Array]:
        """For each feature, (classes, levels)."""
        return self.by_feature(self.distributions.estimates(self.estimate))

    def label_features(self) -> tuple[dict[Any, pd.Index], float]:
        return self.columns.unbinned(self.levels), self.class_tally.counts.sum()

    @property
    def levels(self) -> list[pd.Index]:
        return [tally.levels for tally in self.tallies]

    def by_feature(self, values: Array) -> list[Array]:
        return np.split(values, np.cumsum([len(levels) for levels in self.levels])[:-1], axis=-1)

    def codes(self, frame: pd.DataFrame, missing: int = -1) -> Any:
        return (bins.level_codes(levels, frame[name], missing) for name, levels in zip(self.features, self.levels))

    def rows_from(self, classes: Array, rng: np.random.Generator) -> pd.DataFrame:
        columns = {}
        for name, levels, table in zip(self.features, self.levels, self.probabilities):
            # Each class's cumulative probabilities, laid end to end.
            edges = (np.cumsum(table, axis=1).clip(max=1) + np.arange(len(table))[:, None]).ravel()
            cells = np.searchsorted(edges, classes + rng.random(len(classes)), side="right")
            columns[name] = levels[(cells - classes * len(levels)).clip(0, len(levels) - 1)]
        return pd.DataFrame(columns)

    def feature_summary(self, interval: float) -> pd.DataFrame:
        table = medians(self.hyperparameters.concentration, pd.Index(self.features, name="feature"), interval)
        table.insert(0, "binned", [bins.is_binned(levels) for levels in self.levels])
        table.insert(0, "levels", [len(levels) for levels in self.levels])
        return table.rename(columns={"median": "concentration"})

    def variables(self) -> dict[str, Variable]:
        return hyperparameter_variables(self.hyperparameters, self.features, self.levels)

    def fitted_to(self) -> str:
        rows = self.class_tally.counts.sum()
        return f"{rows:,.0f} rows of {len(self.features):,} features{self.columns.binning_note(self.levels)}"

    def table(self, feature: Any) -> pd.DataFrame:
        position = labels.position_of(self.features, feature, "feature")
        return pd.DataFrame(self.probabilities[position], self.class_tally.groups, self.levels[position])

    def stored(self) -> Record:
        tallies = {"counts": list(map(record_of, self.tallies)), "class_counts": record_of(self.class_tally)}
        return {
            "data": self.columns.stored() | tallies | {"estimate": self.estimate},
            "posterior": record_of(self.hyperparameters),
        }

    @staticmethod
    def restored(record: Record) -> FeatureTables:
        data, values = record["data"], Hyperparameters.restored(record["posterior"])
        tallies = [Tally(**each) for each in data["counts"]]
        return FeatureTables(
            FeatureColumns.restored(data), tallies, Tally(**data["class_counts"]), values, data["estimate"]
        )


def _count(frame: pd.DataFrame, classes: tuple[Array, pd.Index], weight: Array) -> list[Tally]:
    """The rows by class, and then each feature's levels by class."""
    rows, uneven = (np.zeros(len(frame), dtype=np.intp), pd.RangeIndex(1)), None if (weight == 1).all() else weight
    return [Tally.of(classes, rows, uneven), *counts.count_features(frame, classes, list(frame.columns), uneven)]
