"""The posterior of a network with one hidden layer: NUTS throughout, or a fitted hidden layer under a softmax."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy.special import expit, softmax

from hbstan.archive import saved
from hbstan.arrays import Array, evenly
from hbstan.engine.run import run
from hbstan.inference.softmax import fit_softmax
from hbstan.posterior import sampling
from hbstan.posterior.diagnostics import FOR_PREDICTIONS, Diagnostics
from hbstan.posterior.draws import Run

BIAS_SD = 5.0
_SCALES = (1.0, 2.0, 4.0, 8.0, 16.0)
_STEPS = 250


@saved
@dataclass(frozen=True)
class Network:
    input: Array  # (draws or 1, 1 + inputs, hidden); biases first
    output: Array  # (draws, 1 + hidden, classes)

    def thinned(self, most: int) -> "Network":
        draws = evenly(len(self.output), most)
        return Network(self.input[draws % len(self.input)][: len(self.input)], self.output[draws])

    def hidden(self, x: Array) -> Array:
        """(draws or 1, rows, hidden)."""
        weights = self.input.astype(x.dtype, copy=False)
        return np.tanh(x @ weights[:, 1:] + weights[:, :1])

    def logits(self, x: Array) -> Array:
        """(rows, classes, draws)."""
        hidden, output = self.hidden(x), self.output.astype(x.dtype, copy=False)
        if len(hidden) > 1:
            return (hidden @ output[:, 1:] + output[:, :1]).transpose(1, 2, 0)
        output = output.transpose(1, 2, 0)
        return (hidden[0] @ output[1:].reshape(len(output) - 1, -1)).reshape(len(x), *output.shape[1:]) + output[0]


@dataclass(frozen=True)
class Task:
    x: Array
    counts: Array
    total: Array
    many_labels: bool
    hidden: int

    def taken(self, rows: Array) -> "Task":
        return replace(self, x=self.x[rows], counts=self.counts[rows], total=self.total[rows])

    def probabilities(self, network: Network) -> Array:
        logits = network.logits(self.x)
        return expit(logits) if self.many_labels else softmax(logits, axis=1)

    def sds(self, scale: float) -> tuple[Array, Array]:
        """Of the rows of each layer's weights. Dividing by the fan-in makes `scale` the size of a unit's input."""
        inputs = self.x.shape[1]
        return (
            np.append(scale, np.full(inputs, scale / np.sqrt(inputs))),
            np.append(BIAS_SD, np.full(self.hidden, 3 * scale / np.sqrt(self.hidden))),
        )

    def stan_data(self, scale: float) -> dict[str, Any]:
        input_sd, output_sd = self.sds(scale)
        return {
            "N": len(self.x),
            "D": 1 + self.x.shape[1],
            "H": self.hidden,
            "K": self.counts.shape[1],
            "many_labels": int(self.many_labels),
            "x": np.column_stack([np.ones(len(self.x)), self.x]),
            "count": self.counts,
            "total": self.total,
            "input_sd": input_sd,
            "output_sd": output_sd[1],
            "bias_sd": BIAS_SD,
        }

    def standardised(self, network: Network, scale: float) -> dict[str, Array]:
        input_sd, output_sd = self.sds(scale)
        output = network.output[0] / output_sd[:, None]
        return {"input": network.input[0] / input_sd[:, None], "output": output[1:], "bias": output[0]}

    def network(self, output: sampling.Output, scale: float) -> Network:
        input_sd, output_sd = self.sds(scale)
        bias = output["bias"].reshape(-1, 1, self.counts.shape[1])
        first = output["input"].reshape(len(bias), self.hidden, -1).swapaxes(1, 2)
        second = output["output"].reshape(len(bias), -1, self.hidden).swapaxes(1, 2)
        return Network(first * input_sd[:, None], np.concatenate([bias, second], axis=1) * output_sd[:, None])

    def first_guess(self, start: Array | None, rng: np.random.Generator) -> Network:
        input_sd, output_sd = self.sds(1)
        first = rng.normal(size=(len(input_sd), self.hidden)) * input_sd[:, None] * 0.7 if start is None else start
        return Network(first[None], rng.normal(size=(1, len(output_sd), self.counts.shape[1])) * 0.1)


def sample_network(task: Task, scale: float, start: Array | None, settings: sampling.Settings) -> tuple[Network, Run]:
    probe = task.taken(evenly(len(task.x), max(1, 60 // task.counts.shape[1])))

    def monitor(output: sampling.Output) -> tuple[list[str], Array]:
        values = probe.probabilities(task.network(output, scale))
        names = [f"prediction[{row + 1}, {column + 1}]" for row, column in np.ndindex(values.shape[:2])]
        return names, values.reshape(len(names), -1).T

    attempts = (sampling.Attempt(200, 0.85, "unit_e", depth=6), sampling.Attempt(400, 0.97, "unit_e", depth=8))
    output, result = sampling.sample(
        "neural",
        task.stan_data(scale),
        lambda rng: task.standardised(task.first_guess(start, rng), scale),
        monitor,
        settings,
        attempts,
        FOR_PREDICTIONS,
    )
    return task.network(output, scale), result


def _optimised(task: Task, network: Network, scale: float, steps: int, seed: int) -> Network:
    method = f"method=optimize algorithm=lbfgs history_size=20 iter={steps}"
    output = run(
        "neural", method, task.stan_data(scale), [task.standardised(network, scale)], seed, "fitting the hidden layer"
    )
    return task.network(output, scale)


def fit_last_layer(
    task: Task, scale: float | None, start: Array | None, settings: sampling.Settings
) -> tuple[Network, Run, float, tuple[Array, Array]]:
    """Fit the hidden layer at its mode, then the posterior of the layer above it.

    A tenth of the rows are held out at first, to choose the scale. Also returns that scale, and those rows with
    their held-out probabilities.
    """
    rng = settings.rng()
    held, kept = np.split(rng.permutation(len(task.x)), [max(1, len(task.x) // 10)])
    # Too few distinct rows to spare any: the checks are then on the training rows.
    training, check = task.taken(kept if len(kept) >= 30 else np.append(held, kept)), task.taken(held)
    network, best = task.first_guess(start, rng), None
    for tried in _SCALES if scale is None else (scale,):
        network = _optimised(training, network, tried, _STEPS, settings.seed)
        chance = check.probabilities(network)[..., 0].clip(1e-12, 1 - 1e-12)
        others = (check.total[:, None] - check.counts) * np.log1p(-chance) * task.many_labels
        loss = -(check.counts * np.log(chance) + others).sum() / check.total.sum()
        if best is not None and loss > best[0] * 0.995 and tried > 2:
            break
        if best is None or loss < best[0]:
            best = loss, tried, network, chance
    assert best is not None
    _, chosen, network, chance = best
    network = _optimised(task, network, chosen, _STEPS, settings.seed)
    output, result = _top(task, network.hidden(task.x)[0], task.sds(chosen)[1][1], settings)
    return Network(network.input, output), result, chosen, (held, chance)


def _top(task: Task, hidden: Array, sd: float, settings: sampling.Settings) -> tuple[Array, Run]:
    unindexed = np.zeros((0, len(hidden)), dtype=int), np.zeros((0, len(hidden))), list[int]()
    rows = ["bias", *(f"unit {unit + 1}" for unit in range(task.hidden))]

    def fitted(counts: Array, scale: float, contrast: Callable[[Array], Array]) -> tuple[Array, Diagnostics]:
        for method in ("laplace", "auto"):
            draws, _, result = fit_softmax(
                hidden, counts, unindexed, scale, method, settings, (rows, [], range(counts.shape[1]))
            )
            if result.diagnostics.ok:
                break
        return contrast(draws.coef), result.diagnostics

    if task.many_labels:
        pairs = (np.column_stack([task.total - yes, yes]).clip(0) for yes in task.counts.T)
        parts = [fitted(counts, sd / np.sqrt(2), lambda coef: coef[..., 1:] - coef[..., :1]) for counts in pairs]
    else:
        parts = [fitted(task.counts, sd, lambda coef: coef)]
    size = min(len(coef) for coef, _ in parts)
    worst = min((diagnostics for _, diagnostics in parts), key=lambda diagnostics: diagnostics.ok)
    notes = ["The hidden layer is a point estimate; only the last layer has a posterior.", *worst.notes]
    return np.concatenate([coef[:size] for coef, _ in parts], axis=2), Run(
        replace(worst, method="last_layer", notes=notes)
    )
