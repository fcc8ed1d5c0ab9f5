"""What every classifier offers, given its log probabilities."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, ClassifierMixin

from hbstan.aliases import PerLabel, PerRow, Table, Tables
from hbstan.arrays import Array
from hbstan.classification.decisions import decide
from hbstan.classification.estimator import EstimatorMixin
from hbstan.classification.fit import ClassifierFit
from hbstan.classification.held_out import HeldOut
from hbstan.classification.samples import feature_frame, roles
from hbstan.errors import DataError, OptionError
from hbstan.models.base import Model, result
from hbstan.paths import PathLike
from hbstan.saving import codec
from hbstan.tables import frames
from hbstan.tables.chunks import is_dask


class Classifier[C: ClassifierFit](EstimatorMixin, ClassifierMixin, Model[C], BaseEstimator):
    @property
    def classes_(self) -> Array:
        return self._fit.classes

    @property
    def class_prior_(self) -> Array:
        return self._fit.class_prior

    @property
    def held_out_(self) -> HeldOut:
        return self._fit.held_out

    @property
    def training_data_(self) -> dict[str, Any] | None:
        return self._fit.training_data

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
        return _apply(X, lambda part: self._fit.predicted(part, class_prior))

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
        return _apply(X, lambda part: np.exp(self._fit.predicted(part, class_prior)))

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
            log_proba = self._fit.predicted(part, class_prior)
            chosen = self.classes_[log_proba.to_numpy().argmax(axis=1)]
            return pd.Series(chosen, log_proba.index, log_proba.columns.dtype, name="class") if is_dask(X) else chosen

        return _apply(X, most_probable)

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
        fit, frame = self._fit, self._fit.rows(X)
        parts = dict(zip(("mean", "lower", "upper"), (np.exp(fit.log_proba(frame)), *fit.bounds(frame, interval))))
        return pd.concat(
            {name: pd.DataFrame(values, frame.index, fit.class_index) for name, values in parts.items()}, axis=1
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
            Actions x true classes: labelled, or an array in the order of `classes_`. They may vary by row.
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
        if getattr(self, "many_labels_", False):
            raise OptionError("With many labels, pass each label's yes and no probabilities to hbstan.decide.")

        def decided(part: Any) -> pd.DataFrame:
            return decide(np.exp(self._fit.predicted(part, class_prior, plug_in)), costs, all_actions=all_actions)

        return _apply(X, decided, as_array=False)

    def save(self, path: PathLike, *, include_data: bool = False) -> None:
        """Write the fitted model to one file, without its training rows unless asked.

        Parameters
        ----------
        path
            The file to write.
        include_data
            Save the training rows too.
        """
        stored = self._stored()
        if include_data and self.training_data_ is None:
            raise DataError(
                "The model does not hold its training rows: it was loaded, or fitted to parts or documents."
            )
        if include_data:
            stored.fields["training_data"] = self.training_data_
        codec.write(path, stored)


def _apply(X: Any, compute: Callable[[Any], Any], as_array: bool = True) -> Any:
    """`compute(X)`, or for Dask a lazy table of its result on each partition."""
    if is_dask(X):
        return X.map_partitions(compute, meta=compute(X._meta))
    return np.array(compute(X)) if as_array else compute(X)
