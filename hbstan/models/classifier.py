"""What every classifier offers, given its log probabilities."""

import copy
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import log_softmax
from sklearn.base import ClassifierMixin

from hbstan import archive
from hbstan.aliases import PerLabel, PerRow, Table, Tables
from hbstan.analysis.decisions import decide
from hbstan.analysis.held_out import HeldOut
from hbstan.arrays import Array
from hbstan.errors import DataError
from hbstan.models.base import Plots, result
from hbstan.models.estimator import Estimator
from hbstan.paths import PathLike
from hbstan.reports import plots
from hbstan.tables import frames, labels
from hbstan.tables.chunks import is_dask
from hbstan.tables.samples import class_table, feature_frame, per_row, roles, row_weights


class Classifier(ClassifierMixin, Estimator):
    classes_: Array
    class_prior_: Array
    held_out_: HeldOut
    training_data_: dict[str, Any] | None = None
    _rows_to_save: dict[str, Any] | None = None

    def _log_proba(self, frame: pd.DataFrame, plug_in: bool = False) -> Array:
        raise NotImplementedError

    def _bounds(self, frame: pd.DataFrame, interval: float) -> Array:
        """(2, rows, classes): each probability's interval."""
        raise NotImplementedError

    def _classes(self) -> pd.Index:
        return pd.Index(self.classes_, name="class")

    def _predicted(self, X: Any, class_prior: Any = None, plug_in: bool = False) -> pd.DataFrame:
        frame = self._rows(X)
        log_proba = self._log_proba(frame, plug_in) if len(frame) else np.empty((0, len(self.classes_)))
        if class_prior is not None:
            shift = np.log(labels.per_label("class_prior", class_prior, self._classes()))
            shift -= np.log(np.where(self.class_prior_ > 0, self.class_prior_, 1))
            log_proba = log_softmax(log_proba + shift, axis=1)
        return pd.DataFrame(log_proba, frame.index, self._classes(), copy=False)

    def _apply(self, X: Any, compute: Callable[[Any], Any], as_array: bool = True) -> Any:
        """`compute(X)`, or for Dask a lazy table of its result on each partition."""
        if is_dask(X):
            return X.map_partitions(compute, meta=compute(X._meta))
        return np.array(compute(X)) if as_array else compute(X)

    @result
    def predict_log_proba(self, X: Tables, *, class_prior: PerLabel | None = None) -> Array:
        """The logarithm of `predict_proba`.

        Parameters
        ----------
        X
            Rows x features. Named columns are matched by name.
        class_prior
            The classes' proportions in deployment, where they differ from training's.

        Returns
        -------
        ndarray
            Rows x `classes_`.
        """
        return self._apply(X, lambda part: self._predicted(part, class_prior))

    @result
    def predict_proba(self, X: Tables, *, class_prior: PerLabel | None = None) -> Array:
        """Posterior predictive probabilities.

        Parameters
        ----------
        X
            Rows x features. Named columns are matched by name.
        class_prior
            The classes' proportions in deployment, where they differ from training's.

        Returns
        -------
        ndarray
            Rows x `classes_`; for Dask, a lazy table.
        """
        return self._apply(X, lambda part: np.exp(self._predicted(part, class_prior)))

    @result
    def predict(self, X: Tables, *, class_prior: PerLabel | None = None) -> Array:
        """The most probable class of each row.

        Parameters
        ----------
        X
            Rows x features. Named columns are matched by name.
        class_prior
            The classes' proportions in deployment, where they differ from training's.

        Returns
        -------
        ndarray
            One label per row.
        """

        def most_probable(part: Any) -> Any:
            log_proba = self._predicted(part, class_prior)
            chosen = self.classes_[log_proba.to_numpy().argmax(axis=1)]
            return pd.Series(chosen, log_proba.index, self._classes().dtype, name="class") if is_dask(X) else chosen

        return self._apply(X, most_probable)

    def score(self, X: Table, y: PerRow, sample_weight: PerRow | None = None) -> float:
        """The share of rows predicted rightly.

        Parameters
        ----------
        X
            Rows x features. Named columns are matched by name.
        y
            Each row's class, or the name of that column of `X`.
        sample_weight
            How many rows each stands for, or the name of that column of `X`.

        Returns
        -------
        float
            From 0 to 1.
        """
        if named := roles(y, sample_weight):
            frame = feature_frame(X)
            y, sample_weight = (frames.column(frame, each) if roles(each) else each for each in (y, sample_weight))
            X = frame.drop(columns=named, errors="ignore")
        return super().score(X, y, sample_weight)

    @result
    def predict_interval(self, X: Table, *, interval: float = 0.95) -> pd.DataFrame:
        """Credible intervals on the probabilities, with columns (`mean`, `lower` or `upper`; class).

        Parameters
        ----------
        X
            Rows x features. Named columns are matched by name.
        interval
            The probability of each central interval.

        Returns
        -------
        DataFrame
            A row per row of `X`.
        """
        frame = self._rows(X)
        parts = dict(zip(("mean", "lower", "upper"), (np.exp(self._log_proba(frame)), *self._bounds(frame, interval))))
        return pd.concat(
            {name: pd.DataFrame(values, frame.index, self._classes()) for name, values in parts.items()}, axis=1
        )

    @result
    def decide(
        self,
        X: Tables,
        costs: Table,
        *,
        all_actions: bool = False,
        class_prior: PerLabel | None = None,
        plug_in: bool = False,
    ) -> pd.DataFrame:
        """The `action` with the least `expected_cost`; see `hbstan.decide`.

        Parameters
        ----------
        X
            Rows x features. Named columns are matched by name.
        costs
            Actions x true classes.
        all_actions
            Add every action's expected cost.
        class_prior
            The classes' proportions in deployment, where they differ from training's.
        plug_in
            Use one estimate of the parameters in place of their posterior, for comparison.

        Returns
        -------
        DataFrame
            A row per row of `X`.
        """

        def decided(part: Any) -> pd.DataFrame:
            return self._decided(np.exp(self._predicted(part, class_prior, plug_in)), costs, all_actions)

        return self._apply(X, decided, as_array=False)

    def _decided(self, probabilities: pd.DataFrame, costs: Any, all_actions: bool) -> pd.DataFrame:
        return decide(probabilities, costs, all_actions=all_actions)

    def save(self, path: PathLike, *, include_data: bool = False) -> None:
        """Write the fitted model to one file, without its training rows unless asked.

        Parameters
        ----------
        path
            The file to write.
        include_data
            Save the training rows too.
        """
        self._require_fit()
        if include_data and self.training_data_ is None:
            raise DataError("The model does not hold its training rows: it was loaded, or fitted in parts.")
        kept = copy.copy(self)
        kept._rows_to_save = self.training_data_ if include_data else None
        archive.write(path, kept)

    def _state(self) -> dict[str, Any]:
        """A classifier that is saved as another's option, such as `start_from`, never takes its rows along."""
        return super()._state() | {"training_data_": self._rows_to_save}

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
