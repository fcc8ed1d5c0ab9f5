"""What `SoftmaxRegression` and `NeuralClassifier` share: weighted distinct rows in, draws of logits out."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from scipy.special import softmax

from hbstan import budgets
from hbstan.aliases import Table
from hbstan.analysis.held_out import HeldOut
from hbstan.arrays import Array, blocks, evenly, quantiles
from hbstan.errors import DataError, OptionError, check_between
from hbstan.models.base import result
from hbstan.models.classifier import Classifier
from hbstan.posterior.draws import Variable, tails
from hbstan.priors import PositivePrior, Prior, check_scale_prior
from hbstan.tables import frames, labels, measurements
from hbstan.tables.features import Features
from hbstan.tables.samples import check_some_weight, class_codes, class_table, feature_frame, roles, row_weights

if TYPE_CHECKING:
    from xarray import DataTree


class LogitClassifier(Classifier):
    categorical: Any
    encoding_: Features
    draws_: Any
    predictive_: Any
    weight_: float

    def _logits(self, frame: pd.DataFrame, draws: Any, dtype: Any) -> Iterator[Array]:
        """Successive blocks of rows, as (rows, classes, draws)."""
        raise NotImplementedError

    def _plug_in(self) -> Any:
        """One draw that stands for them all."""
        raise NotImplementedError

    def _link(self, logits: Array) -> Array:
        """Probabilities, made in place."""
        odds = _odds(logits)
        odds /= odds.sum(axis=1, keepdims=True)
        return odds

    def _mean_link(self, logits: Array) -> Array:
        """The mean of `_link` over the draws, in fewer passes."""
        odds = _odds(logits)
        return (odds @ (1 / odds.shape[2] / odds.sum(axis=1))[..., None])[..., 0]

    def _target(self, y: Any, frame: pd.DataFrame) -> tuple[Array, pd.Index]:
        """(rows, classes) of counts, from labels or from a column per class."""
        table = class_table(y)
        if table is None:
            codes, classes = class_codes(y, frame)
            order = labels.sort_order(classes)
            return codes[:, None] == order, classes[order]
        if len(table) != len(frame):
            raise DataError(f"y has {len(table)} rows, but X has {len(frame)}.")
        return np.column_stack([frames.weights(column) for _, column in table.items()]), table.columns

    def _read(self, X: Any, y: Any, sample_weight: Any, categorical: list[Any]) -> tuple[pd.DataFrame, Array, Array]:
        """The distinct rows that have weight, their counts by class, and their weights."""
        frame = feature_frame(X)
        self._name_features([name for name in frame.columns if name not in roles(y, sample_weight)])
        target, classes = self._target(y, frame)
        share = row_weights(sample_weight, frame)
        weight = share * self._row_sizes(target)
        check_some_weight(weight.sum())
        self._keep_rows(frame, y, sample_weight)
        features = self._matched(frame)
        first, position = frames.distinct_rows(features)
        counts = np.column_stack([np.bincount(position, share * column) for column in target.T])
        weight = np.bincount(position, weight)
        used = self._used_classes(counts, target)
        features, self.weight_ = features.iloc[first[weight > 0]], float(weight.sum())
        self.classes_ = classes[used].to_numpy()
        self.class_prior_ = counts.sum(axis=0)[used] / weight.sum()
        forced = [*frames.names_of(self.categorical), *categorical]
        labels.locate(pd.Index(self.features_), pd.Index(forced), "feature")
        numeric = measurements.numeric_columns(features, counts[weight > 0], forced)
        try:
            self.encoding_ = Features.of(features, numeric, weight[weight > 0])
        except DataError:
            # Again in the user's order, so that the error names their first bad row.
            Features.of(self._matched(frame)[share > 0], numeric)
            raise
        return features, counts[weight > 0][:, used], weight[weight > 0]

    def _label_features(self) -> tuple[dict[Any, pd.Index], float]:
        return self.encoding_.levels, self.weight_

    def _row_sizes(self, target: Array) -> Array:
        return target.sum(axis=1)

    def _used_classes(self, counts: Array, target: Array) -> Array:
        used = counts.sum(axis=0) > 0
        if used.sum() < 2:
            raise DataError("y has only one class with any weight. A classifier needs at least two.")
        if target.dtype != bool and not used.all():
            raise DataError(f"Column {np.argmin(used) + 1} of y has no counts. Leave that class out.")
        return used

    def _precision(self, frame: pd.DataFrame) -> Any:
        return (
            np.float32
            if len(frame) * len(self.classes_) * budgets.PREDICTIVE_DRAWS > budgets.SINGLE_PRECISION_LOGITS
            else float
        )

    def _probabilities(self, frame: pd.DataFrame, draws: Any) -> Iterator[Array]:
        return map(self._link, self._logits(frame, draws, self._precision(frame)))

    def _distinct(self, frame: pd.DataFrame) -> tuple[pd.DataFrame, Array]:
        first, position = frames.distinct_rows(frame) if len(frame) > 100 else (np.arange(len(frame)),) * 2
        return (frame, np.arange(len(frame))) if len(first) > len(frame) / 2 else (frame.iloc[first], position)

    def _mean_probability(self, frame: pd.DataFrame, plug_in: bool) -> Array:
        rows, position = self._distinct(frame)
        draws = self._plug_in() if plug_in else self.predictive_
        parts = list(map(self._mean_link, self._logits(rows, draws, self._precision(rows))))
        return np.vstack(parts).astype(float).clip(1e-300)[position]

    def _log_proba(self, frame: pd.DataFrame, plug_in: bool = False) -> Array:
        probability = self._mean_probability(frame, plug_in)
        return np.log(probability / probability.sum(axis=1, keepdims=True))

    def _bounds(self, frame: pd.DataFrame, interval: float) -> Array:
        if self.run_.diagnostics.method == "map":
            raise OptionError('Intervals need a posterior. Use method="laplace" or "nuts".')
        rows, position = self._distinct(frame)
        parts = [
            quantiles(each, tails(interval))
            for each in self._probabilities(rows, self.draws_.thinned(budgets.INTERVAL_DRAWS))
        ]
        return np.concatenate(parts, axis=1)[:, position]

    def _left_out(self, frame: pd.DataFrame, counts: Array, draws: Any) -> HeldOut:
        """Leave-one-out by truncated importance sampling, on a sample of the rows' observed classes."""
        row, label = (each[evenly(len(each), budgets.LOGIT_HELD_OUT_ROWS)] for each in np.nonzero(counts))
        parts, start = [], 0
        for probability in self._probabilities(frame.iloc[row], draws):
            cells = slice(start, start + len(probability))
            own = probability[np.arange(len(probability)), label[cells]].astype(float).clip(1e-300)
            weight = self._loo_weights(np.minimum(counts[row[cells], label[cells]], 1)[:, None] * np.log(own))
            parts.append(np.einsum("nks,ns->nk", probability, weight))
            start = cells.stop
        truth = (label[:, None] == np.arange(counts.shape[1])) * counts[row, label][:, None]
        return HeldOut.of(np.vstack(parts), truth, self._classes(), "approximate leave-one-out")

    def _loo_weights(self, log_likelihood: Array) -> Array:
        weight = softmax(-log_likelihood, axis=1).clip(max=log_likelihood.shape[1] ** -0.5)
        return weight / weight.sum(axis=1, keepdims=True)

    def _pointwise(self, probability: Array, target: Array) -> Array:
        return np.einsum("nks,nk->sn", np.log(probability.clip(1e-300)), target)

    @result
    def draws(self, X: Table) -> pd.DataFrame:
        """Posterior draws of each row's probabilities, as draws x (row, class).

        Parameters
        ----------
        X
            Rows x features. Named columns are matched by name.

        Returns
        -------
        DataFrame
            A row per draw.
        """
        frame = self._rows(X)
        self._check_draws_fit(len(frame) * len(self.classes_))
        drawn = np.vstack([self._link(logits) for logits in self._logits(frame, self.draws_, float)])
        columns = labels.crossed(frame.index, self._classes())
        return pd.DataFrame(drawn.reshape(len(columns), -1).T, columns=columns).rename_axis("draw")

    @result
    def to_arviz(self, *, log_likelihood: bool = False) -> "DataTree":
        """An ArviZ DataTree. `log_likelihood` adds a value for each training row, times its weight.

        Parameters
        ----------
        log_likelihood
            Add the pointwise log likelihood, for ArviZ's `loo`.

        Returns
        -------
        DataTree
            As for every model, with `log_likelihood` if asked for.
        """
        if not log_likelihood:
            return self._export({})
        frame, target, weight, rows = self._training_rows("The log likelihood")
        self._check_draws_fit(len(frame))
        parts, start = [], 0
        for probability in map(self._link, self._logits(frame, self.draws_, float)):
            parts.append(self._pointwise(probability, target[start : start + len(probability)]))
            start += len(probability)
        return self._export({"log_likelihood": {"y": Variable(np.hstack(parts) * weight, {"row": rows})}})

    def _training_rows(self, purpose: str) -> tuple[pd.DataFrame, Array, Array, Array]:
        """Of the rows that have weight: their features, targets, weights and positions."""
        if self.training_data_ is None:
            raise DataError(f"{purpose} needs the training rows. Save the model with include_data=True.")
        frame, weight = self.training_data_["X"], self.training_data_["sample_weight"]
        target, classes = self._target(self.training_data_["y"], frame)
        rows = np.flatnonzero(weight * self._row_sizes(target))
        return (
            frame.iloc[rows],
            target[rows][:, labels.find(classes, self._classes())].astype(float),
            weight[rows],
            rows,
        )

    def _fitted_to(self) -> str:
        return f"{self.weight_:,.0f} rows of {self.n_features_in_:,} features, with {len(self.classes_):,} classes"


def _odds(logits: Array) -> Array:
    """In place, and in proportion to the probabilities. Only extreme logits need shifting to stay in range."""
    if logits.max() > 40 or logits.min() < -40:
        logits -= logits.max(axis=1, keepdims=True)
    return np.exp(logits, out=logits)


def scale_option(scale: Any, default: PositivePrior) -> PositivePrior | float:
    if scale is None:
        return default
    return check_scale_prior("scale", scale) if isinstance(scale, Prior) else check_between("scale", scale)


def row_blocks(frame: pd.DataFrame, columns: int) -> Iterator[pd.DataFrame]:
    """Pieces whose designs take a bounded amount of memory."""
    return (frame.iloc[block] for block in blocks(len(frame), columns, budgets.DESIGN_CELLS))
