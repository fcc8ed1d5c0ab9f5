"""The fit of independent categorical features with no classes."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from hbstan.arrays import Array
from hbstan.classification.fit import RowsFit
from hbstan.mcmc.draws import Variable
from hbstan.mcmc.sampling import Settings
from hbstan.pooling.family import pooling
from hbstan.pooling.features.rows import TableOptions, TrainingRows
from hbstan.pooling.features.tables import FeatureTables
from hbstan.saving.codec import Record
from hbstan.tables.schema import Schema


@dataclass(frozen=True, kw_only=True, eq=False)
class DensityFit(RowsFit):
    tables: FeatureTables

    @cached_property
    def unseen(self) -> Array:
        """For each feature, the probability of a level that training did not see."""
        layout, values = self.tables.distributions.layout, self.tables.hyperparameters
        totals = layout.sum(self.tables.distributions.counts.toarray()[0])
        rarest = np.minimum.reduceat(values.base, layout.starts, axis=1)
        # A feature that never varied has no concentration to learn, so it gets the rule of succession.
        return np.where(
            layout.sizes > 1, (rarest * pooling(values.concentration, totals)).mean(axis=0), 1 / (totals + 2)
        )

    def log_probability(self, X: Any) -> Array:
        frame = self.rows(X)
        total = np.zeros(len(frame))
        for codes, table, unseen in zip(self.tables.codes(frame, missing=-2), self.tables.probabilities, self.unseen):
            total += np.log(np.append(table[0], [1, unseen]).clip(1e-300))[codes]
        return total

    def checks(self) -> dict[str, pd.DataFrame]:
        distributions = self.tables.distributions
        counts = distributions.counts.toarray()[0]
        elpd = counts @ np.log(distributions.means(min(1, counts[counts > 0].min(initial=1)))[0].clip(1e-300))
        return {
            "Leave-one-out": pd.DataFrame(
                {"elpd": elpd, "elpd per row": elpd / self.tables.class_tally.counts.sum()}, ["rows"]
            )
        }

    def label_features(self) -> tuple[dict[Any, pd.Index], float]:
        return self.tables.label_features()

    def variables(self) -> dict[str, Variable]:
        return self.tables.variables()

    def fitted_to(self) -> str:
        return self.tables.fitted_to()

    def schema(self) -> Schema:
        return self.tables.columns.schema("density", self.tables.levels)

    def stored(self) -> Record:
        return super().stored() | self.tables.stored()

    @classmethod
    def _fields_from(cls, record: Record) -> dict[str, Any]:
        return {"features": record["data"]["features"], "tables": FeatureTables.restored(record)}


def fit_density(
    X: Any, sample_weight: Any, options: TableOptions, settings: Settings, before: DensityFit | None
) -> DensityFit:
    known = None if before is None else before.tables
    rows = TrainingRows.of(X, None, sample_weight, known.columns if known else None, has_classes=False)
    tables, run = FeatureTables.learnt(rows, options, settings, known)
    return DensityFit(run=run, settings=settings, features=tables.features, tables=tables)
