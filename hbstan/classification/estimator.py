"""scikit-learn's conventions, for the models that take `X` and `y`."""

from typing import Any

import numpy as np
from sklearn import exceptions

from hbstan.arrays import Array
from hbstan.errors import NotFittedError


class EstimatorNotFittedError(NotFittedError, exceptions.NotFittedError):
    """Both hbstan's error and scikit-learn's."""


class EstimatorMixin:
    _fit: Any
    _fitted: Any
    _fit_type: Any
    _not_fitted: type[Exception] = EstimatorNotFittedError
    _repr_mimebundle_ = None  # scikit-learn's would hide the verdict

    def __sklearn_is_fitted__(self) -> bool:
        return self._fitted is not None

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()  # type: ignore[misc]
        tags.input_tags.string = tags.input_tags.sparse = True
        tags.input_tags.allow_nan = self._fit_type.takes_missing_numbers
        return tags

    @property
    def features_(self) -> list[Any]:
        return self._fit.features

    @property
    def n_features_in_(self) -> int:
        return len(self.features_)

    @property
    def feature_names_in_(self) -> Array:
        if not all(isinstance(name, str) for name in self.features_):
            raise AttributeError("feature_names_in_ needs columns that are named with text.")
        return np.array(self.features_, dtype=object)
