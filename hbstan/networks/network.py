"""A network with one hidden layer, and the posterior of all its weights."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import expit, softmax

from hbstan.arrays import Array, evenly
from hbstan.mcmc import sampling
from hbstan.mcmc.diagnostics import FOR_PREDICTIONS
from hbstan.mcmc.draws import Run

BIAS_SD = 5.0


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
        with_bias = np.column_stack([np.ones(len(x), x.dtype), hidden[0]])
        return (with_bias @ output.reshape(len(output), -1)).reshape(len(x), *output.shape[1:])


@dataclass(frozen=True)
class Task:
    x: Array
    counts: Array
    total: Array
    many_labels: bool
    hidden: int

    def taken(self, rows: Array) -> "Task":
        x, counts, total = (each.take(rows, axis=0) for each in (self.x, self.counts, self.total))
        return Task(x, counts, total, self.many_labels, self.hidden)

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
