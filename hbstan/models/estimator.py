"""scikit-learn's conventions, for the models that take `X` and `y`."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.special import log_softmax
from sklearn import exceptions
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils import check_array, column_or_1d

import hbstan
from hbstan import archive
from hbstan.analysis.decisions import decide
from hbstan.analysis.held_out import HeldOut
from hbstan.arrays import Array
from hbstan.errors import DataError, NotFittedError
from hbstan.models.base import Model, Plots, result
from hbstan.paths import PathLike
from hbstan.reports import plots
from hbstan.tables import frames, labels
from hbstan.tables.chunks import is_dask

MOST_DENSE_CELLS = 1_000_000_000
MOST_CLASSES = 2000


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


def feature_frame(X: Any) -> pd.DataFrame:
    X = frames.to_pandas(X)
    records = isinstance(X, list) and X and isinstance(X[0], dict)
    if records or (isinstance(X, pd.DataFrame | dict) and not sparse.issparse(X)):  # a dok_array is a dict
        return frames.as_rows(X)
    if is_dask(X):
        raise DataError("This needs the rows in memory. Call .compute() on the Dask DataFrame, or on a sample of it.")
    if sparse.issparse(X):
        if np.prod(X.shape, dtype=float) > MOST_DENSE_CELLS:
            raise DataError(f"A sparse X of shape {X.shape} is past the limit of {MOST_DENSE_CELLS:,} cells.")
        X = X.toarray()
    try:
        # As objects, or NumPy would turn a list's numbers into text.
        values = check_array(
            np.array(X, dtype=object) if isinstance(X, list) else X, dtype=None, ensure_all_finite=False
        )
    except ValueError as error:
        raise DataError(str(error)) from error
    return pd.DataFrame(values).infer_objects()


def per_row(values: Any, frame: pd.DataFrame, name: str) -> pd.Series:
    """A value for each row, by position: from a column's name, or from an array."""
    if isinstance(values, str):
        return frames.column(frame, values)
    values = frames.to_pandas(values)
    if isinstance(values, list) and not any(map(pd.api.types.is_list_like, values)):
        values = pd.Series(values)
    if not isinstance(values, pd.Series):
        try:
            values = pd.Series(column_or_1d(values, input_name=name, warn=True))
        except ValueError as error:
            raise DataError(str(error)) from error
    if len(values) != len(frame):
        raise DataError(f"{name} has {len(values)} values, but X has {len(frame)} rows.")
    return values.set_axis(frame.index).rename(name if values.name is None else values.name)


def row_weights(sample_weight: Any, frame: pd.DataFrame) -> Array:
    if sample_weight is None:
        return np.ones(len(frame))
    return frames.weights(per_row(sample_weight, frame, "sample_weight"))


def class_codes(y: Any, frame: pd.DataFrame) -> tuple[Array, pd.Index]:
    if y is None:
        raise DataError("A classifier requires y to be passed, but the target y is None.")
    target = per_row(y, frame, "y")
    codes, classes = labels.required(target)
    if classes.dtype.kind == "f" and (continuous := ~np.isfinite(classes) | (classes != np.floor(classes))).any():
        frames.refuse(
            target, continuous[codes], "is not a class (Unknown label type: continuous). Bin it, or use text."
        )
    if len(classes) > MOST_CLASSES:
        raise DataError(f"Column {target.name!r} has {len(classes):,} classes; the limit is {MOST_CLASSES:,}.")
    return codes, classes


def class_table(y: Any) -> pd.DataFrame | None:
    """`y` as a table, if it has a column per class rather than one of labels."""
    y = frames.to_pandas(y)
    if y is None or isinstance(y, str | pd.Series):
        return None
    table = y if isinstance(y, pd.DataFrame) else np.asarray(y)
    return frames.as_frame(table) if table.ndim == 2 and table.shape[1] > 1 else None


def roles(*values: Any) -> list[str]:
    """The columns that `y` and `sample_weight` name, which are not features."""
    return [value for value in values if isinstance(value, str)]


class Classifier(ClassifierMixin, Estimator):
    classes_: Array
    class_prior_: Array
    held_out_: HeldOut
    training_data_: dict[str, Any] | None = None

    def _log_proba(self, frame: pd.DataFrame, plug_in: bool = False) -> Array:
        raise NotImplementedError

    def _bounds(self, frame: pd.DataFrame, interval: float) -> Array:
        """(2, rows, classes): each probability's interval."""
        raise NotImplementedError

    def _classes(self) -> pd.Index:
        return pd.Index(self.classes_, name="class")

    def _predicted(self, X: Any, class_prior: Any = None, plug_in: bool = False) -> pd.DataFrame:
        frame = self._matched(X)
        log_proba = self._log_proba(frame, plug_in) if len(frame) else np.empty((0, len(self.classes_)))
        if class_prior is not None:
            shift = np.log(labels.per_label("class_prior", class_prior, self._classes()) / self.class_prior_)
            log_proba = log_softmax(log_proba + shift, axis=1)
        return pd.DataFrame(log_proba, frame.index, self._classes(), copy=False)

    def _apply(self, X: Any, compute: Callable[[Any], Any], as_array: bool = True) -> Any:
        """`compute(X)`, or for Dask a lazy table of its result on each partition."""
        if is_dask(X):
            return X.map_partitions(compute, meta=compute(X._meta))
        return np.array(compute(X)) if as_array else compute(X)

    @result
    def predict_log_proba(self, X: Any, *, class_prior: Any = None) -> Array:
        """The logarithm of `predict_proba`."""
        return self._apply(X, lambda part: self._predicted(part, class_prior))

    @result
    def predict_proba(self, X: Any, *, class_prior: Any = None) -> Array:
        """Posterior predictive probabilities, as rows x `classes_`.

        `class_prior` gives the classes' proportions in deployment, where they differ from training's.
        """
        return self._apply(X, lambda part: np.exp(self._predicted(part, class_prior)))

    @result
    def predict(self, X: Any, *, class_prior: Any = None) -> Array:
        """The most probable class of each row."""

        def most_probable(part: Any) -> Any:
            log_proba = self._predicted(part, class_prior)
            chosen = self.classes_[log_proba.to_numpy().argmax(axis=1)]
            return pd.Series(chosen, log_proba.index, self._classes().dtype, name="class") if is_dask(X) else chosen

        return self._apply(X, most_probable)

    @result
    def predict_interval(self, X: Any, *, interval: float = 0.95) -> pd.DataFrame:
        """Credible intervals on the probabilities, with columns (`mean`, `lower` or `upper`; class)."""
        frame = self._matched(X)
        parts = dict(zip(("mean", "lower", "upper"), (np.exp(self._log_proba(frame)), *self._bounds(frame, interval))))
        return pd.concat(
            {name: pd.DataFrame(values, frame.index, self._classes()) for name, values in parts.items()}, axis=1
        )

    @result
    def decide(
        self, X: Any, costs: Any, *, all_actions: bool = False, class_prior: Any = None, plug_in: bool = False
    ) -> pd.DataFrame:
        """The `action` with the least `expected_cost`; see `hbstan.decide`.

        `plug_in` uses one estimate of the parameters in place of their posterior, for comparison.
        """

        def decided(part: Any) -> pd.DataFrame:
            return decide(np.exp(self._predicted(part, class_prior, plug_in)), costs, all_actions=all_actions)

        return self._apply(X, decided, as_array=False)

    def save(self, path: PathLike, *, include_data: bool = False) -> None:
        """Write the fitted model to one file. The training rows go in it only with `include_data`."""
        self._require_fit()
        if include_data and self.training_data_ is None:
            raise DataError("The model does not hold its training rows: it was loaded, or fitted in parts.")
        kept = object.__new__(type(self))
        kept.__dict__.update(vars(self), training_data_=self.training_data_ if include_data else None)
        archive.write(path, kept, hbstan.__version__)

    def __getstate__(self) -> dict[str, Any]:
        """Pickles, such as those sent to Dask's workers, leave the training rows out too."""
        return {name: value for name, value in super().__getstate__().items() if name != "training_data_"}

    def _keep_rows(self, frame: pd.DataFrame, y: Any, sample_weight: Any) -> None:
        target = class_table(y)
        target = per_row(y, frame, "y") if target is None else target
        self.training_data_ = {
            "X": self._matched(frame),
            "y": target,
            "sample_weight": row_weights(sample_weight, frame),
        }

    def _checks(self) -> dict[str, pd.DataFrame]:
        return {"Held-out predictions": self.held_out_.scores}

    def _held_out_plots(self) -> Plots:
        return {
            "reliability": lambda ax: plots.reliability(self.held_out_.reliability, ax=ax),
            "confusion": lambda ax: plots.confusion(self.held_out_.confusion, ax=ax),
        }
