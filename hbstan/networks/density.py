"""The posterior of a network's weights and of their scales, as a density of a vector that is standard normal a priori.

`neural.stan` is the same density.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from hbstan.arrays import Array, evenly, shares, side_by_side, spans
from hbstan.networks.network import BIAS_SD, Network, Task
from hbstan.regression.likelihoods import Softmax, lightest_type, softmax_loss

# Each is half-normal with this scale. A heavier tail would let separable classes make cliffs that NUTS cannot follow.
HYPERPRIORS = {
    "scale": 3.0,  # the sd of a hidden unit's input
    "direct scale": 3.0,  # of the linear part of a logit
    "output scale": 3.0,  # of the hidden units' part, were they all saturated
    "unevenness": 1.2,  # the sd of the logs of the features' relevances to the hidden units
    "direct unevenness": 0.7,
}


@dataclass(frozen=True)
class Rows:
    x: Array  # centred, after a column of ones
    counts: Array  # (labels, classes - 1, rows): a single label, or else many of two classes
    total: Array


@dataclass(frozen=True)
class _Weights:
    """Each has walkers along its first axis."""

    scales: Array
    standard_relevance: Array
    relevance: Array  # (2, features), to the hidden units and then directly, which gives their inputs a variance of 1
    first_sd: Array
    first: Array  # (hidden + outputs, 1 + inputs): into the hidden units, and then directly into the outputs
    second_sd: Array
    second: Array  # (outputs, hidden)


class Density:
    """One label's outputs are its logits in a basis of zero-sum vectors. Many labels have an output each."""

    def __init__(self, task: Task, scale: float | None) -> None:
        self.task, self.hidden, self.kind = task, task.hidden, lightest_type(task.total)
        likelihood, labels = Softmax(task.counts), np.eye(task.counts.shape[1])
        self.basis = labels if task.many_labels else likelihood.basis
        self.contrast = (labels if task.many_labels else likelihood.contrast).astype(self.kind)
        self.centre = task.total @ task.x / task.total.sum()
        self.members = (task.feature_of == np.arange(task.feature_of.max() + 1)[:, None]).astype(self.kind)
        variance = np.einsum("r,ri,ri->i", task.total, task.x, task.x) / task.total.sum() - self.centre**2
        self.variance = (self.members @ variance).clip(1e-6).astype(self.kind)
        self.scale_sd, self.fixed_scale = (
            np.array(list(HYPERPRIORS.values()), self.kind),
            np.zeros(len(HYPERPRIORS), self.kind),
        )
        if scale is not None:
            self.scale_sd[0], self.fixed_scale[0] = 0, scale
        outputs, inputs = len(self.contrast), 1 + task.x.shape[1]
        self.parts = spans(
            [len(HYPERPRIORS), len(self.members), (self.hidden + outputs) * inputs, outputs * self.hidden]
        )
        self.size = self.parts[-1].stop
        self.row_cost = self.size + 40 * (self.hidden + outputs)  # of a gradient, in multiply-adds

    def rows(self, which: Array, weight: float = 1) -> Rows:
        task = self.task.taken(which)
        counts = task.counts.T[:, None] if task.many_labels else task.counts.T[None, :-1]
        x = np.column_stack([np.ones(len(which)), task.x - self.centre])
        return Rows(*(np.ascontiguousarray(each, self.kind) for each in (x, counts * weight, task.total * weight)))

    def starts(self, walkers: int, layer: Array | None, rng: np.random.Generator) -> Array:
        """Small random weights, or else this hidden `layer`."""
        z = 0.3 * rng.standard_normal((walkers, self.size), self.kind)
        z[:, self.parts[0]] = 0.5
        if layer is not None:
            weights, centred = self._weights(z), np.vstack([layer[0] + self.centre @ layer[1:], layer[1:]])
            weights.first[:, : self.hidden] = centred.T
            z[:, self.parts[2]] = (weights.first / weights.first_sd).reshape(walkers, -1)
        return z

    def _weights(self, z: Array) -> _Weights:
        standard_scales, standard_relevance, first, second = (z[:, part] for part in self.parts)
        scales, hidden = (self.fixed_scale + self.scale_sd * np.abs(standard_scales)).clip(1e-12), self.hidden
        logs = scales[:, 3:, None] * standard_relevance[:, None]
        relevance = np.exp(logs - logs.max(axis=2, keepdims=True))
        relevance /= np.sqrt(relevance**2 @ self.variance)[..., None]
        first = first.reshape(len(z), hidden + len(self.contrast), -1)
        by_input, first_sd = (relevance * scales[:, :2, None]) @ self.members, np.empty_like(first)
        first_sd[:, :hidden, 0], first_sd[:, :hidden, 1:] = scales[:, :1], by_input[:, :1]
        first_sd[:, hidden:, 0], first_sd[:, hidden:, 1:] = BIAS_SD, by_input[:, 1:]
        second_sd = scales[:, 2, None, None] / hidden**0.5
        second = second.reshape(len(z), -1, hidden) * second_sd
        return _Weights(scales, standard_relevance, relevance, first_sd, first * first_sd, second_sd, second)

    def drawn(self, z: Array) -> tuple[Network, Array]:
        """The networks, and their scales in the order of `HYPERPRIORS`."""
        weights = self._weights(z)
        first = weights.first.swapaxes(1, 2)
        first[:, 0] -= self.centre @ first[:, 1:]
        basis = self.basis.T.astype(z.dtype)
        direct, output = first[..., self.hidden :] @ basis, weights.second.swapaxes(1, 2) @ basis
        layer = np.ascontiguousarray(first[..., : self.hidden])
        return Network(layer, np.concatenate([direct[:, :1], output], axis=1), direct[:, 1:]), weights.scales

    def watched(self, z: Array) -> tuple[list[str], Array]:
        """Names and (draws, names) of some rows' probabilities. Single weights mean nothing, as units can swap."""
        probe = self.task.taken(evenly(len(self.task.x), max(1, 60 // self.task.counts.shape[1])))
        names = [f"prediction[{row + 1}, {column + 1}]" for row, column in np.ndindex(probe.counts.shape)]
        return names, probe.probabilities(self.drawn(z)[0]).reshape(len(names), -1).T

    def __call__(self, z: Array, rows: Rows) -> tuple[Array, Array]:
        """The negative log density, but for a constant, and its gradient."""
        weights, hidden = self._weights(z), self.hidden
        loss, for_first, for_second = self._likelihood(weights.first, weights.second, rows)
        # For the log of a factor on some weights, the gradient is the sum of each times its own.
        stretch = for_first * weights.first
        into_hidden, direct = stretch[:, :hidden].sum(axis=1), stretch[:, hidden:].sum(axis=1)
        by_feature = np.stack([into_hidden[:, 1:], direct[:, 1:]], axis=1) @ self.members.T
        whole = by_feature.sum(axis=2, keepdims=True)
        for_logs = (by_feature - whole * weights.relevance**2 * self.variance) * weights.scales[:, 3:, None]
        for_scales = [
            into_hidden.sum(axis=1),
            whole[:, 1],
            (for_second * weights.second).sum(axis=(1, 2)),
            (for_logs * weights.standard_relevance[:, None]).sum(axis=2),
        ]
        parts = [
            np.column_stack(for_scales) * np.copysign(self.scale_sd, z[:, self.parts[0]]) / weights.scales,
            for_logs.sum(axis=1),
            (for_first * weights.first_sd).reshape(len(z), -1),
            (for_second * weights.second_sd).reshape(len(z), -1),
        ]
        return loss + np.einsum("wp,wp->w", z, z) / 2, np.concatenate(parts, axis=1) + z

    def _likelihood(self, first: Array, second: Array, rows: Rows) -> tuple[Array, Array, Array]:
        """The loss, and its gradients for the two layers."""
        walkers, units = len(first), slice(self.hidden)
        outputs, is_single = slice(self.hidden, None), len(self.contrast) == 1
        first, second = (
            np.concatenate([first[:, units], self.contrast @ first[:, outputs]], axis=1),
            self.contrast @ second,
        )
        flat = first.reshape(-1, first.shape[2])

        def part(which: slice) -> tuple[Array, Array, Array]:
            totals = (flat @ rows.x[which].T).reshape(*first.shape[:2], -1)
            hidden = np.tanh(totals[:, units])
            logits = second @ hidden + totals[:, outputs]
            counts = rows.counts[..., which]
            losses, residual = softmax_loss(logits.reshape(walkers, *counts.shape), counts, rows.total[which])
            totals[:, outputs] = residual = residual.reshape(logits.shape)
            for_second = residual @ hidden.swapaxes(1, 2)
            slope = np.subtract(1, np.square(hidden, out=hidden), out=hidden)
            # A single output's weights multiply the sums over rows instead, which saves a pass.
            np.multiply(slope, residual if is_single else second.swapaxes(1, 2) @ residual, out=totals[:, units])
            return losses.sum(axis=1, dtype=float), totals.reshape(len(flat), -1) @ rows.x[which], for_second

        parts = side_by_side(part, shares(len(rows.x), len(flat)))
        loss, for_first, for_second = (sum(each[1:], each[0]) for each in zip(*parts))
        for_first = for_first.reshape(first.shape)
        if is_single:
            for_first[:, units] *= second.swapaxes(1, 2)
        for_first[:, outputs] = self.contrast.T @ for_first[:, outputs]
        return loss, for_first, self.contrast.T @ for_second

    def stan_data(self) -> dict[str, Any]:
        task = self.task
        return {
            "N": len(task.x),
            "D": task.x.shape[1],
            "F": len(self.members),
            "H": self.hidden,
            "C": len(self.contrast),
            "many_labels": int(task.many_labels),
            "x": np.column_stack([np.ones(len(task.x)), task.x - self.centre]),
            "feature_of": task.feature_of + 1,
            "feature_variance": self.variance,
            "count": task.counts[:, : len(self.contrast)],
            "total": task.total,
            "contrast": self.contrast,
            "fixed_scale": self.fixed_scale,
            "scale_sd": self.scale_sd,
            "bias_sd": BIAS_SD,
        }
