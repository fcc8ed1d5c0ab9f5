"""Fit a class distribution for every combination of feature values, and answer from the fit."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from hbstan import budgets
from hbstan.arrays import Array, distinct, evenly
from hbstan.classification.fit import ClassifierFit
from hbstan.classification.held_out import HeldOut, one_row
from hbstan.classification.samples import check_some_weight
from hbstan.errors import OptionError
from hbstan.mcmc.draws import Variable
from hbstan.mcmc.sampling import Settings
from hbstan.pooling.dirichlet.distributions import Distributions
from hbstan.pooling.dirichlet.hyperparameters import Hyperparameters
from hbstan.pooling.dirichlet.hyperprior import Layout
from hbstan.pooling.dirichlet.names import hyperparameter_variables
from hbstan.pooling.features.combinations import Combinations, added_by_position
from hbstan.pooling.features.rows import FeatureColumns, TableOptions, TrainingRows, all_classes
from hbstan.saving.codec import Record, record_of
from hbstan.tables import bins, labels
from hbstan.tables.features import MISSING
from hbstan.tables.schema import Schema
from hbstan.tables.tally import Tally

_MISSING_CODE = -2


@dataclass(frozen=True, kw_only=True, eq=False)
class TabularFit(ClassifierFit):
    columns: FeatureColumns
    levels: list[pd.Index]
    combinations: pd.MultiIndex  # of the levels' codes
    counts: sparse.csr_array  # combinations x classes
    hyperparameters: Hyperparameters
    estimate: str

    def _over(self, matrix: sparse.csr_array) -> Distributions:
        return Distributions.of_one_kind(Layout.of([self.class_index]), matrix, self.hyperparameters)

    @cached_property
    def distributions(self) -> Distributions:
        """The combinations seen, and last an empty one that stands for any other."""
        return self._over(sparse.vstack([self.counts, sparse.csr_array((1, len(self.classes)))], format="csr"))

    @cached_property
    def table(self) -> Array:
        return self.distributions.estimates(self.estimate)

    def label_features(self) -> tuple[dict[Any, pd.Index], float]:
        return self.columns.unbinned(self.levels), self.counts.sum()

    def decoded(self, as_values: bool) -> pd.DataFrame:
        """The combinations, as labels to show, or as values that would be encoded the same way again."""
        columns = {}
        for position, (name, levels) in enumerate(zip(self.features, self.levels)):
            codes = self.combinations.get_level_values(position).to_numpy()
            if as_values and bins.is_binned(levels):
                levels = bins.upper_values(levels, self.columns.sketches.get(name))
            values = pd.Series(levels).reindex(codes)
            columns[name] = (values if as_values else values.astype(object).fillna(MISSING)).array
        return pd.DataFrame(columns)

    def _positions(self, frame: pd.DataFrame) -> Array:
        return self.combinations.get_indexer(pd.MultiIndex.from_arrays(_encoded(frame, self.levels)))

    def left_out(self) -> HeldOut:
        cells = self.counts.tocoo()
        chosen = evenly(cells.nnz, budgets.TABULAR_HELD_OUT_ROWS.count_for(len(self.classes)))
        truth = sparse.csr_array(
            (cells.data[chosen], (np.arange(len(chosen)), cells.col[chosen])), (len(chosen), len(self.classes))
        )
        probability = self._over(self.counts[cells.row[chosen]] - truth.minimum(one_row(cells.data))).estimates(
            self.estimate
        )
        return HeldOut.of(probability, truth.toarray(), self.class_index, "leave-one-out")

    def log_proba(self, frame: pd.DataFrame, plug_in: bool = False) -> Array:
        table = self.distributions.estimates("ml") if plug_in else self.table
        return np.log(table[self._positions(frame)].clip(1e-300))

    def bounds(self, frame: pd.DataFrame, interval: float) -> Array:
        if self.estimate != "posterior":
            raise OptionError('Intervals need estimate="posterior".')
        rows, position = np.unique(self._positions(frame), return_inverse=True)
        table = self.distributions.taken(rows).summary(interval)
        return table[["lower", "upper"]].to_numpy().T.reshape(2, len(rows), -1)[:, position]

    def summary(self) -> pd.DataFrame:
        table = pd.DataFrame(
            self.table[:-1],
            pd.MultiIndex.from_frame(self.decoded(as_values=False)),
            [f"p[{name}]" for name in self.classes],
        )
        table.insert(0, "count", self.counts.sum(axis=1))
        return table.sort_values("count", ascending=False, kind="stable")

    def variables(self) -> dict[str, Variable]:
        return hyperparameter_variables(self.hyperparameters, [None], [self.class_index])

    def fitted_to(self) -> str:
        size = f"{self.counts.sum():,.0f} rows in {len(self.combinations):,} combinations"
        return size + self.columns.binning_note(self.levels)

    def schema(self) -> Schema:
        return self.columns.schema("classes", self.levels)

    def stored(self) -> Record:
        data = {
            "levels": self.levels,
            "combinations": self.combinations,
            "counts": self.counts,
            "estimate": self.estimate,
        }
        return super().stored() | {"data": self.columns.stored() | data, "posterior": record_of(self.hyperparameters)}

    @classmethod
    def _fields_from(cls, record: Record) -> dict[str, Any]:
        data, values = record["data"], Hyperparameters.restored(record["posterior"])
        as_stored = {name: data[name] for name in ("levels", "combinations", "counts", "estimate")}
        return (
            super()._fields_from(record)
            | as_stored
            | {"columns": FeatureColumns.restored(data), "hyperparameters": values}
        )


def fit_tabular(
    rows: TrainingRows, options: TableOptions, settings: Settings, before: TabularFit | None, classes: Any
) -> TabularFit:
    """To these rows and those `before`. `classes` get a column even if they have not come yet."""
    parts = [rows.reduce(Combinations.of, Combinations.added)]
    new, known = parts[0].by_feature(), None
    if before is not None:
        tally = Tally(pd.RangeIndex(len(before.combinations)), before.class_index, before.counts)
        parts.insert(0, Combinations(before.decoded(as_values=True), tally))
        known = [
            bins.into_bins(each, levels) if bins.is_binned(levels) else each
            for each, levels in zip(parts[0].by_feature(), before.levels)
        ]
    check_some_weight(sum(part.tally.counts.sum() for part in parts))
    # A combination does not record where in its bins its rows lay.
    columns, tallies = rows.columns.discretised(new, known, options, can_split_bins=False)
    levels = [tally.levels for tally in tallies]
    codes = list(np.hstack([_encoded(part.rows, levels) for part in parts]))
    first, position = distinct(*codes)
    tally = added_by_position([part.tally for part in parts], position, len(first))
    classes = all_classes(tally.levels, classes)
    tally = tally.relevelled(labels.find(classes, tally.levels), classes)
    values, run = options.learn(tally.counts, [None], [classes], settings)
    fit = TabularFit(
        run=run,
        settings=settings,
        features=columns.features,
        classes=classes.to_numpy(),
        class_prior=tally.counts.sum(axis=0) / tally.counts.sum(),
        training_data=rows.to_keep() if before is None else None,
        columns=columns,
        levels=levels,
        combinations=pd.MultiIndex.from_arrays([each[first] for each in codes]),
        counts=tally.counts,
        hyperparameters=values,
        estimate=options.estimate,
    )
    return replace(fit, held_out=fit.left_out())


def _encoded(frame: pd.DataFrame, levels: list[pd.Index]) -> list[Array]:
    return [bins.level_codes(each, column, _MISSING_CODE) for (_, column), each in zip(frame.items(), levels)]
