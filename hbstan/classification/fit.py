"""The fit of any model of rows of features, and of any classifier."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, ClassVar, cast

import numpy as np
import pandas as pd
from scipy.special import log_softmax

from hbstan.arrays import Array
from hbstan.classification.held_out import HeldOut
from hbstan.classification.samples import matched
from hbstan.mcmc.fit import Fit
from hbstan.saving.codec import Record, record_of
from hbstan.tables import labels

# Training has seen most of a feature's levels if it had this many rows for each. An identifier has fewer.
_ROWS_PER_KNOWN_LEVEL = 5


@dataclass(frozen=True, kw_only=True, eq=False)
class RowsFit(Fit):
    features: list[Any]
    takes_missing_numbers: ClassVar[bool] = True

    def label_features(self) -> tuple[dict[Any, pd.Index], float]:
        """The levels of each feature that holds labels, and the number of training rows."""
        raise NotImplementedError

    def rows(self, X: Any) -> pd.DataFrame:
        """The features to predict from."""
        frame, (features, rows) = matched(X, self.features), self.label_features()
        for name, levels in features.items():
            if 1 < len(levels) <= rows / _ROWS_PER_KNOWN_LEVEL:
                labels.check_some_known(levels, frame[name])
        return frame


@dataclass(frozen=True, kw_only=True, eq=False)
class ClassifierFit(RowsFit):
    classes: Array
    class_prior: Array
    held_out: HeldOut = field(default_factory=HeldOut)
    training_data: dict[str, Any] | None = None

    @cached_property
    def class_index(self) -> pd.Index:
        return pd.Index(self.classes, name="class")

    def log_proba(self, frame: pd.DataFrame, plug_in: bool = False) -> Array:
        raise NotImplementedError

    def bounds(self, frame: pd.DataFrame, interval: float) -> Array:
        """(2, rows, classes): each probability's interval."""
        raise NotImplementedError

    def predicted(self, X: Any, class_prior: Any = None, plug_in: bool = False) -> pd.DataFrame:
        frame = self.rows(X)
        log_proba = self.log_proba(frame, plug_in) if len(frame) else np.empty((0, len(self.classes)))
        if class_prior is not None:
            shift = np.log(labels.per_label("class_prior", class_prior, self.class_index))
            shift -= np.log(np.where(self.class_prior > 0, self.class_prior, 1))
            log_proba = log_softmax(log_proba + shift, axis=1)
        return pd.DataFrame(log_proba, frame.index, self.class_index, copy=False)

    def checks(self) -> dict[str, pd.DataFrame]:
        return {"Held-out predictions": self.held_out.scores}

    def stored(self) -> Record:
        """Without the training rows."""
        classes = {"labels": self.classes, "prior": self.class_prior, "held_out": record_of(self.held_out)}
        return super().stored() | {"classes": classes, "training_data": None}

    @classmethod
    def _fields_from(cls, record: Record) -> dict[str, Any]:
        classes = record["classes"]
        return {
            "features": record["data"]["features"],
            "classes": classes["labels"],
            "class_prior": classes["prior"],
            "held_out": HeldOut(**classes["held_out"]),
            "training_data": record["training_data"],
        }

    def __getstate__(self) -> dict[str, Any]:
        """Pickles, such as those sent to Dask's workers, leave the training rows out too."""
        return cast(dict[str, Any], super().__getstate__()) | {"training_data": None}
