"""Reduce training data to distinct, weighted rows and their encoding, for a model of logits."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from hbstan.arrays import Array
from hbstan.classification.samples import (
    check_some_weight,
    class_codes,
    class_table,
    feature_frame,
    feature_names,
    training_data,
)
from hbstan.errors import DataError
from hbstan.tables import frames, labels, measurements
from hbstan.tables.features import Features


@dataclass(frozen=True)
class EncodedRows:
    frame: pd.DataFrame  # the distinct rows that have weight
    counts: Array  # (rows, classes)
    total: Array
    classes: Array
    many_labels: bool
    encoding: Features
    training_data: dict[str, Any]

    @staticmethod
    def of(X: Any, y: Any, sample_weight: Any, categorical: list[Any], tables_hold_labels: bool) -> EncodedRows:
        """A `y` with several columns holds counts of classes or, if `tables_hold_labels`, many labels of 0 or 1."""
        frame = feature_frame(X)
        given = training_data(frame, feature_names(frame, y, sample_weight), y, sample_weight)
        features, share, (target, classes) = given["X"], given["sample_weight"], class_counts(given["y"], frame)
        many_labels = tables_hold_labels and target.dtype != bool
        if many_labels:
            check_labels(target, classes, frame.index)
        weight = share if many_labels else share * target.sum(axis=1)
        check_some_weight(weight.sum())
        first, position = frames.distinct_rows(features)
        counts = np.column_stack([np.bincount(position, share * column) for column in target.T])
        total = np.bincount(position, weight)
        used = slice(None) if many_labels else used_classes(counts, target)
        rows, counts, total = features.iloc[first[total > 0]], counts[total > 0], total[total > 0]
        labels.locate(features.columns, pd.Index(categorical), "feature")
        numeric = measurements.numeric_columns(rows, counts, categorical)
        try:
            encoding = Features.of(rows, numeric, total, gaps=True)
        except DataError:
            # In the user's order, so that the error names their first bad row.
            Features.of(features[share > 0], numeric, gaps=True)
            raise
        return EncodedRows(rows, counts[:, used], total, classes[used].to_numpy(), many_labels, encoding, given)

    def fit_fields(self) -> dict[str, Any]:
        """What a `LogitFit` keeps of them."""
        return {
            "features": list(self.frame.columns),
            "classes": self.classes,
            "class_prior": self.counts.sum(axis=0) / self.total.sum(),
            "training_data": self.training_data,
            "encoding": self.encoding,
            "weight": float(self.total.sum()),
            "many_labels": self.many_labels,
        }


def class_counts(y: Any, frame: pd.DataFrame) -> tuple[Array, pd.Index]:
    """(rows, classes) of counts, from labels or from a column per class."""
    table = class_table(y)
    if table is None:
        codes, classes = class_codes(y, frame)
        order = labels.sort_order(classes)
        return codes[:, None] == order, classes[order]
    if len(table) != len(frame):
        raise DataError(f"y has {len(table)} rows, but X has {len(frame)}.")
    return np.column_stack([frames.weights(column) for _, column in table.items()]), table.columns


def used_classes(counts: Array, target: Array) -> Array:
    used = counts.sum(axis=0) > 0
    if used.sum() < 2:
        raise DataError("y has only one class with any weight. A classifier needs at least two.")
    if target.dtype != bool and not used.all():
        raise DataError(f"Column {np.argmin(used) + 1} of y has no counts. Leave that class out.")
    return used


def check_labels(target: Array, names: pd.Index, rows: pd.Index) -> None:
    for name, column in zip(names, target.T):
        if (column > 1).any():
            frames.refuse(
                pd.Series(column, rows, name=name), column > 1, "is not 0 or 1, as each of many labels must be."
            )
    if (np.ptp(target, axis=0) == 0).any():
        raise DataError(f"Column {np.argmin(np.ptp(target, axis=0)) + 1} of y never varies. Leave that label out.")
