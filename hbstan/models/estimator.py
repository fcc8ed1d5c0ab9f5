"""scikit-learn's conventions, for the models that take `X` and `y`."""

from typing import Any

import numpy as np
import pandas as pd
from sklearn import exceptions
from sklearn.base import BaseEstimator

from hbstan.errors import DataError, NotFittedError
from hbstan.models.base import Model
from hbstan.tables import frames, labels
from hbstan.tables.samples import feature_frame

# Training has seen most of a feature's levels if it had this many rows for each. An identifier has fewer.
_ROWS_PER_KNOWN_LEVEL = 5


class EstimatorNotFittedError(NotFittedError, exceptions.NotFittedError):
    """Both hbstan's error and scikit-learn's."""


class Estimator(Model, BaseEstimator):
    features_: list[Any]
    n_features_in_: int
    _not_fitted = EstimatorNotFittedError
    _repr_mimebundle_ = None  # scikit-learn's would hide the verdict

    def __sklearn_is_fitted__(self) -> bool:
        return self._is_fitted()

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.string = tags.input_tags.sparse = True
        return tags

    def _columns(self) -> dict[str, Any]:
        return {"features": self.features_}

    def _name_features(self, names: list[Any]) -> None:
        if not names:
            raise DataError("There are no feature columns.")
        self.features_, self.n_features_in_ = names, len(names)
        self.__dict__.pop("feature_names_in_", None)
        if all(isinstance(name, str) for name in names):
            self.feature_names_in_ = np.array(names, dtype=object)

    def _label_features(self) -> tuple[dict[Any, pd.Index], float]:
        """The levels of each feature that holds labels, and the number of training rows."""
        raise NotImplementedError

    def _rows(self, X: Any) -> pd.DataFrame:
        """The features to predict from."""
        frame, (features, rows) = self._matched(X), self._label_features()
        for name, levels in features.items():
            if 1 < len(levels) <= rows / _ROWS_PER_KNOWN_LEVEL:
                labels.check_some_known(levels, frame[name])
        return frame

    def _matched(self, X: Any) -> pd.DataFrame:
        """The training columns, by name. Only unnamed columns are taken by position."""
        frame = feature_frame(X)
        if list(frame.columns) == self.features_:
            return frame
        if self.features_ == list(range(self.n_features_in_)) and set(frame.columns) != set(self.features_):
            if frame.shape[1] != self.n_features_in_:
                raise DataError(
                    f"X has {frame.shape[1]} features, but {type(self).__name__} is expecting "
                    f"{self.n_features_in_} features as input."
                )
            return frame.set_axis(self.features_, axis=1)
        if isinstance(frame.columns, pd.RangeIndex) and self.features_[0] not in frame:
            raise DataError(f"The model was fitted to named columns, so pass a DataFrame with {self.features_[:12]}.")
        return pd.DataFrame({name: frames.column(frame, name).array for name in self.features_}, frame.index)
