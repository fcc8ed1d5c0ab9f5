"""The fit of a classifier that gives draws of logits: softmax regression, or a network."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import expit

from hbstan import budgets
from hbstan.arrays import Array, evenly, fingerprints, quantiles
from hbstan.classification.encoded import class_counts
from hbstan.classification.fit import ClassifierFit
from hbstan.classification.held_out import HeldOut, one_row
from hbstan.errors import DataError, OptionError
from hbstan.mcmc.draws import Variable, tails
from hbstan.mcmc.importance import truncated_weights
from hbstan.saving.codec import Record, record_of
from hbstan.tables import frames, labels
from hbstan.tables.features import Features
from hbstan.tables.schema import Schema


@dataclass(frozen=True, kw_only=True, eq=False)
class LogitFit(ClassifierFit):
    encoding: Features
    weight: float
    many_labels: bool  # each class is then a label with a sigmoid of its own
    draws: Any

    def logits(self, frame: pd.DataFrame, draws: Any, dtype: Any, joint: bool = False) -> Iterator[Array]:
        """Successive blocks of rows, as (rows, classes, draws). Only `joint` draws keep unseen levels apart."""
        raise NotImplementedError

    def plug_in(self) -> Any:
        """One draw that stands for them all."""
        raise NotImplementedError

    @cached_property
    def predictive(self) -> Any:
        """The draws that predictions average over."""
        return self.draws.thinned(budgets.PREDICTIVE_DRAWS)

    def label_features(self) -> tuple[dict[Any, pd.Index], float]:
        return self.encoding.levels, self.weight

    def _link(self, logits: Array) -> Array:
        return link(logits, self.many_labels)

    def _precision(self, frame: pd.DataFrame) -> Any:
        return (
            np.float32
            if len(frame) * len(self.classes) * budgets.PREDICTIVE_DRAWS > budgets.SINGLE_PRECISION_LOGITS
            else float
        )

    def _probabilities(self, frame: pd.DataFrame, draws: Any) -> Iterator[Array]:
        return map(self._link, self.logits(frame, draws, self._precision(frame)))

    def _distinct(self, frame: pd.DataFrame) -> tuple[pd.DataFrame, Array]:
        first, position = frames.distinct_rows(frame) if len(frame) > 100 else (np.arange(len(frame)),) * 2
        return (frame, np.arange(len(frame))) if len(first) > len(frame) / 2 else (frame.iloc[first], position)

    def bounds(self, frame: pd.DataFrame, interval: float) -> Array:
        if self.run.diagnostics.method == "map":
            raise OptionError('Intervals need a posterior. Use method="laplace" or "nuts".')
        rows, position = self._distinct(frame)
        parts = [
            quantiles(each, tails(interval))
            for each in self._probabilities(rows, self.draws.thinned(budgets.INTERVAL_DRAWS))
        ]
        return np.concatenate(parts, axis=1)[:, position]

    def left_out(self, frame: pd.DataFrame, counts: Array, draws: Any) -> HeldOut:
        """Leave-one-out by truncated importance sampling, on a sample of the rows' observed classes."""
        row, label = (each[evenly(len(each), budgets.LOGIT_HELD_OUT_ROWS)] for each in np.nonzero(counts))
        parts, start, unit = [], 0, one_row(counts[counts > 0])
        for probability in self._probabilities(frame.iloc[row], draws):
            cells = slice(start, start + len(probability))
            own = probability[np.arange(len(probability)), label[cells]].astype(float).clip(1e-300)
            weight = truncated_weights(np.minimum(counts[row[cells], label[cells]], unit)[:, None] * np.log(own))
            parts.append(np.einsum("nks,ns->nk", probability, weight))
            start = cells.stop
        truth = (label[:, None] == np.arange(counts.shape[1])) * counts[row, label][:, None]
        return HeldOut.of(np.vstack(parts), truth, self.class_index, "approximate leave-one-out")

    def log_proba(self, frame: pd.DataFrame, plug_in: bool = False) -> Array:
        rows, position = self._distinct(frame)
        draws = self.plug_in() if plug_in else self.predictive
        parts = [mean_link(each, self.many_labels) for each in self.logits(rows, draws, self._precision(rows))]
        probability = np.vstack(parts).astype(float).clip(1e-300)[position]
        return np.log(probability if self.many_labels else probability / probability.sum(axis=1, keepdims=True))

    def predicted(self, X: Any, class_prior: Any = None, plug_in: bool = False) -> pd.DataFrame:
        if self.many_labels and class_prior is not None:
            raise OptionError("class_prior applies to one label per row, not to many.")
        return super().predicted(X, class_prior, plug_in)

    def pointwise(self, probability: Array, target: Array) -> Array:
        """(draws, rows) of log likelihoods."""
        present = np.einsum("nks,nk->sn", np.log(probability.clip(1e-300)), target)
        if not self.many_labels:
            return present
        return present + np.einsum("nks,nk->sn", np.log((1 - probability).clip(1e-300)), 1 - target)

    def probability_draws(self, X: Any) -> pd.DataFrame:
        frame = self.rows(X)
        self.check_draws_fit(len(frame) * len(self.classes))
        drawn = np.vstack([self._link(logits) for logits in self.logits(frame, self.draws, float, joint=True)])
        columns = labels.crossed(frame.index, self.class_index)
        return pd.DataFrame(drawn.reshape(len(columns), -1).T, columns=columns).rename_axis("draw")

    def log_likelihood(self) -> dict[str, Variable]:
        frame, target, weight, rows = self.training_rows("The log likelihood")
        self.check_draws_fit(len(frame))
        parts, start = [], 0
        for probability in map(self._link, self.logits(frame, self.draws, float)):
            parts.append(self.pointwise(probability, target[start : start + len(probability)]))
            start += len(probability)
        return {"y": Variable(np.hstack(parts) * weight, {"row": rows})}

    def outcomes(self) -> pd.Series:
        _, target, weight, rows = self.training_rows("A comparison")
        return fingerprints(pd.Index(rows), *(target * weight[:, None]).T)

    def training_rows(self, purpose: str) -> tuple[pd.DataFrame, Array, Array, Array]:
        """Of the rows that have weight: their features, targets, weights and positions."""
        if self.training_data is None:
            raise DataError(f"{purpose} needs the training rows. Save the model with include_data=True.")
        frame, weight = self.training_data["X"], self.training_data["sample_weight"]
        target, classes = class_counts(self.training_data["y"], frame)
        rows = np.flatnonzero(weight if self.many_labels else weight * target.sum(axis=1))
        return (
            frame.iloc[rows],
            target[rows][:, labels.find(classes, self.class_index)].astype(float),
            weight[rows],
            rows,
        )

    def fitted_to(self) -> str:
        return f"{self.weight:,.0f} rows of {len(self.features):,} features, with {len(self.classes):,} classes"

    def schema(self) -> Schema:
        return Schema("classes", {"features": self.features}, self.encoding.levels, self.encoding.numeric)

    def stored(self) -> Record:
        data = {
            "features": self.features,
            "encoding": record_of(self.encoding),
            "weight": self.weight,
            "many_labels": self.many_labels,
        }
        return super().stored() | {"data": data, "posterior": record_of(self.draws)}

    @classmethod
    def _fields_from(cls, record: Record) -> dict[str, Any]:
        data = record["data"]
        return super()._fields_from(record) | {
            "encoding": Features(**{"gaps": []} | data["encoding"]),
            "weight": data["weight"],
            "many_labels": data["many_labels"],
        }


def link(logits: Array, many_labels: bool) -> Array:
    """Probabilities, made in place from (rows, classes, draws)."""
    if many_labels:
        return expit(logits)
    odds = _odds(logits)
    odds /= odds.sum(axis=1, keepdims=True)
    return odds


def mean_link(logits: Array, many_labels: bool) -> Array:
    """The mean of `link` over the draws, in fewer passes."""
    if many_labels:
        return expit(logits).mean(axis=2)
    odds = _odds(logits)
    return (odds @ (1 / odds.shape[2] / odds.sum(axis=1))[..., None])[..., 0]


def _odds(logits: Array) -> Array:
    """In place, and in proportion to the probabilities. Only extreme logits need shifting to stay in range."""
    if logits.max() > 40 or logits.min() < -40:
        logits -= logits.max(axis=1, keepdims=True)
    return np.exp(logits, out=logits)
