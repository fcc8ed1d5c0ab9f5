"""Fit a network to a table, and answer from the fit."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from hbstan import budgets
from hbstan.arrays import Array, blocks, evenly, side_by_side, single_threaded_blas
from hbstan.classification.encoded import EncodedRows
from hbstan.classification.held_out import HeldOut
from hbstan.classification.logits import LogitFit
from hbstan.errors import OptionError, check_between, check_choice, check_whole
from hbstan.mcmc.draws import Variable
from hbstan.mcmc.sampling import Settings
from hbstan.networks.density import HYPERPRIORS, Density
from hbstan.networks.ensemble import ensemble
from hbstan.networks.last_layer import fit_last_layer
from hbstan.networks.network import Network, Task
from hbstan.networks.nuts import by_nuts
from hbstan.regression.design import Shared
from hbstan.saving.codec import Record
from hbstan.tables.features import Features

# An ensemble's draws are correlated, so more of them would add little.
_PREDICTIVE_DRAWS = {"ensemble": 128, "nuts": 1024, "last_layer": budgets.PREDICTIVE_DRAWS}
MOST_WEIGHTS = 400_000
UNSUITABLE_START = "start_from needs a fitted NeuralClassifier with the same features, levels and hidden=."


@dataclass(frozen=True, kw_only=True, eq=False)
class NetworkFit(LogitFit):
    draws: Network
    scales: Array  # (draws, the first of HYPERPRIORS or all)
    prediction: Array  # (draws, a few training rows, classes), as single weights mean nothing

    @cached_property
    def inputs(self) -> Shared:
        return Shared(self.encoding)

    @cached_property
    def predictive(self) -> Network:
        return self.draws.thinned(_PREDICTIVE_DRAWS[self.run.diagnostics.method])

    def logits(self, frame: pd.DataFrame, draws: Network, dtype: Any, joint: bool = False) -> Iterator[Array]:
        draws = draws.in_precision(dtype)
        width = max(len(draws.input) * draws.input.shape[2], len(draws.output) * len(self.classes))
        for piece in self.inputs.pieces(frame):
            matrix = self.inputs.matrix(piece, dtype)
            parts = (matrix[rows] for rows in blocks(len(matrix), width, budgets.NETWORK_LOGIT_CELLS))
            for several in itertools.batched(parts, 8 * budgets.MOST_THREADS, strict=False):
                with single_threaded_blas:
                    logits = side_by_side(draws.logits, several)
                yield from logits

    def plug_in(self) -> Network:
        if len(self.draws.input) > 1:
            raise OptionError('Sampled weights have no meaningful mean. For a plug-in, use method="last_layer".')
        return Network(self.draws.input, self.draws.output.mean(axis=0, keepdims=True))

    def strengths(self) -> Array:
        return np.sqrt((self.draws.input[:, 1:] ** 2).mean(axis=2))

    def first_layer_for(self, ours: Features, hidden: int) -> Array:
        """The hidden layer, for another standardisation of the same features."""
        if (self.inputs.names(), self.draws.input.shape[2]) != (Shared(ours).names(), hidden):
            raise OptionError(UNSUITABLE_START)
        layer, theirs = self.draws.input[-1].copy(), self.encoding
        numeric = slice(1, 1 + len(ours.numeric))
        layer[numeric] /= theirs.spread[:, None]
        layer[0] += (ours.centre - theirs.centre) @ layer[numeric]
        layer[numeric] *= np.nan_to_num(ours.spread, posinf=0)[:, None]
        return layer

    def variables(self) -> dict[str, Variable]:
        probes = {"probe": np.arange(1, 1 + self.prediction.shape[1]), "class": self.class_index}
        return {
            "prediction": Variable(self.prediction, probes),
            "strength": Variable(self.strengths(), {"input": self.inputs.names()}),
        }

    def population(self) -> dict[str, Variable]:
        return {name: Variable(values) for name, values in zip(HYPERPRIORS, self.scales.T)}

    def stored(self) -> Record:
        record = super().stored()
        record["posterior"] |= {"scales": self.scales, "prediction": self.prediction}
        return record

    @classmethod
    def _fields_from(cls, record: Record) -> dict[str, Any]:
        posterior = record["posterior"]
        draws = Network(posterior["input"], posterior["output"], posterior["direct"])
        return super()._fields_from(record) | {
            "draws": draws,
            "scales": posterior["scales"],
            "prediction": posterior["prediction"],
        }


def fit_network(
    rows: EncodedRows, hidden: int, scale: float | None, start_from: NetworkFit | None, method: str, settings: Settings
) -> NetworkFit:
    check_choice("method", method, ("auto", "nuts", "ensemble", "last_layer"))
    scale, inputs = None if scale is None else check_between("scale", scale), Shared(rows.encoding)
    weights = check_whole("hidden", hidden) * (inputs.width + len(rows.classes)) + inputs.width * len(rows.classes)
    if weights > MOST_WEIGHTS:
        raise rows.encoding.too_large(f"The network would have {weights:,} weights; the limit is {MOST_WEIGHTS:,}.")
    counts = np.ascontiguousarray(rows.counts)  # or taking each batch would copy them all
    task = Task(inputs.matrix(rows.frame), counts, rows.total, rows.many_labels, hidden, inputs.feature_of)
    start = None if start_from is None else start_from.first_layer_for(rows.encoding, hidden)
    held: tuple[Array, Array] | None
    if method == "last_layer":
        draws, run, chosen, held = fit_last_layer(task, scale, start, settings)
        scales = np.array([[chosen]])
    else:
        density = Density(task, scale)
        z, run, held = (
            (*by_nuts(density, start, settings), None) if method == "nuts" else ensemble(density, start, settings)
        )
        draws, scales = density.drawn(z)
    prediction = task.taken(evenly(len(task.x), 10)).probabilities(draws).transpose(2, 0, 1)
    fit = NetworkFit(
        run=run, settings=settings, draws=draws, scales=scales.astype(float), prediction=prediction, **rows.fit_fields()
    )
    return replace(fit, held_out=_held_out(fit, rows.frame, task, held))


def _held_out(fit: NetworkFit, frame: pd.DataFrame, task: Task, held: tuple[Array, Array] | None) -> HeldOut:
    """From the rows that were `held` out and their probabilities, or else by reweighting the draws."""
    some_draws = fit.draws.thinned(budgets.INTERVAL_DRAWS)
    if held is not None:
        task, chance, method = task.taken(held[0]), held[1], "a held-out tenth"
    elif fit.many_labels:
        task = task.taken(evenly(len(frame), budgets.MANY_LABELS_HELD_OUT_ROWS))
        chance, method = task.left_out(some_draws), "approximate leave-one-out"
    else:
        return fit.left_out(frame, task.counts, some_draws)
    if fit.many_labels:
        return HeldOut.of_labels(chance, task.counts, task.total, method)
    return HeldOut.of(chance, task.counts, fit.class_index, method)
