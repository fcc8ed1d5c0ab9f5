"""A network with one hidden layer, and the rows that it is fitted to."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.special import expit, softmax

from hbstan.arrays import Array, FloatType, evenly
from hbstan.mcmc.importance import truncated_weights

BIAS_SD = 5.0


@dataclass(frozen=True)
class Network:
    input: Array  # (draws or 1, 1 + inputs, hidden); biases first
    output: Array  # (draws, 1 + hidden, classes)
    direct: Array | None = None  # (draws, inputs, classes), which bypass the hidden layer

    def thinned(self, most: int) -> Network:
        draws = evenly(len(self.output), most)
        direct = None if self.direct is None else self.direct[draws]
        return Network(self.input[draws % len(self.input)][: len(self.input)], self.output[draws], direct)

    def in_precision(self, kind: FloatType) -> Network:
        direct = None if self.direct is None else self.direct.astype(kind)
        return Network(self.input.astype(kind), self.output.astype(kind), direct)

    def hidden(self, x: Array) -> Array:
        """(draws or 1, hidden, rows)."""
        weights = self.input.astype(x.dtype, copy=False).swapaxes(1, 2).reshape(-1, 1 + x.shape[1])
        total = weights @ np.vstack([np.ones(len(x), x.dtype), x.T])
        return np.tanh(total, out=total).reshape(len(self.input), self.input.shape[2], len(x))

    def logits(self, x: Array) -> Array:
        """(rows, classes, draws)."""
        hidden, output = self.hidden(x), self.output.astype(x.dtype, copy=False)
        if len(hidden) == 1:
            output, with_bias = output.transpose(1, 2, 0), np.column_stack([np.ones(len(x), x.dtype), hidden[0].T])
            logits = (with_bias @ output.reshape(len(output), -1)).reshape(len(x), *output.shape[1:])
        else:
            logits = (output[:, 1:].swapaxes(1, 2) @ hidden + output[:, 0, :, None]).T
        return logits if self.direct is None else logits + np.tensordot(x, self.direct.transpose(1, 2, 0), 1)


@dataclass(frozen=True)
class Task:
    x: Array
    counts: Array
    total: Array
    many_labels: bool
    hidden: int
    feature_of: Array  # for each input, as a column's levels are several inputs

    def taken(self, rows: Array) -> Task:
        x, counts, total = (each.take(rows, axis=0) for each in (self.x, self.counts, self.total))
        return replace(self, x=x, counts=counts, total=total)

    def probabilities(self, network: Network) -> Array:
        logits = network.logits(self.x)
        return expit(logits) if self.many_labels else softmax(logits, axis=1)

    def losses(self, chance: Array, counts: Array | None = None) -> Array:
        """Each row's negative log likelihood under (rows, classes) of probabilities, for its own counts or others."""
        chance, counts = chance.astype(float).clip(1e-12, 1 - 1e-12), self.counts if counts is None else counts
        others = (self.total[:, None] - counts) * np.log1p(-chance) * self.many_labels
        return -(counts * np.log(chance) + others).sum(axis=1)

    def left_out(self, network: Network) -> Array:
        """(rows, classes) of probabilities, with the draws reweighted as if one of each row's repeats were absent."""
        probability = self.probabilities(network)
        losses = np.column_stack([self.losses(chance) for chance in probability.transpose(2, 0, 1)])
        return np.einsum("nks,ns->nk", probability, truncated_weights(-losses / self.total.clip(1)[:, None]))
