"""A network too large to sample: its hidden layer at the mode, under the posterior of a softmax regression."""

import itertools
from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np
from scipy.special import expit

from hbstan.arrays import Array
from hbstan.mcmc import sampling
from hbstan.mcmc.diagnostics import Diagnostics
from hbstan.mcmc.draws import Run
from hbstan.networks.network import Network, Task
from hbstan.regression.softmax.posterior import fit_softmax

_SCALES = (1.0, 2.0, 4.0, 8.0, 16.0)
_BATCH_ROWS = 256
# Trying a scale takes this many steps, or one pass over the rows if that is more.
_STEPS = 1500


def fit_last_layer(
    task: Task, scale: float | None, start: Array | None, settings: sampling.Settings
) -> tuple[Network, Run, float, tuple[Array, Array]]:
    """Fit the hidden layer at its mode, then the posterior of the layer above it.

    A tenth of the rows are held out at first, to choose the scale. Also returns that scale, and those rows with
    their held-out probabilities.
    """
    rng, steps = settings.rng(), max(_STEPS, len(task.x) // _BATCH_ROWS)
    held, kept = np.split(rng.permutation(len(task.x)), [max(1, len(task.x) // 10)])
    # Too few distinct rows to spare any: the checks are then on the training rows.
    training, check = task.taken(kept if len(kept) >= 30 else np.append(held, kept)), task.taken(held)
    network, best = task.first_guess(start, rng), None
    for tried in _SCALES if scale is None else (scale,):
        network = _descend(training, network, tried, steps, rng)
        chance = check.probabilities(network)[..., 0].clip(1e-12, 1 - 1e-12)
        others = (check.total[:, None] - check.counts) * np.log1p(-chance) * task.many_labels
        loss = -(check.counts * np.log(chance) + others).sum() / check.total.sum()
        if best is not None and loss > best[0] * 0.995 and tried > 2:
            break
        if best is None or loss < best[0]:
            best = loss, tried, network, chance
    assert best is not None
    _, chosen, network, chance = best
    network = _descend(task, network, chosen, 6 * steps, rng)
    output, result = _top(task, network.hidden(task.x)[0], task.sds(chosen)[1][1], settings)
    return Network(network.input, output), result, chosen, (held, chance)


def likelihood_gradient(task: Task, first: Array, second: Array) -> Array:
    """Of the negative log likelihood in `neural.stan`, for each layer's weights in turn."""
    hidden = np.tanh(task.x @ first[1:] + first[0])
    logits = second[1:].T @ hidden.T + second[0][:, None]
    if task.many_labels:
        expected = expit(logits) * task.total
    else:
        odds = np.exp(logits - logits.max(axis=0))
        expected = odds * (task.total / odds.sum(axis=0))
    residual, ones = expected.T - task.counts, np.ones_like(task.total)
    back = residual @ second[1:].T * (1 - hidden * hidden)
    return np.concatenate([ones @ back, task.x.T @ back, ones @ residual, hidden.T @ residual], axis=None)


def _descend(task: Task, network: Network, scale: float, steps: int, rng: np.random.Generator) -> Network:
    """Adam on batches of rows, with a step that falls to zero. It needs far fewer passes than L-BFGS does."""
    task = replace(task, **{name: getattr(task, name).astype(np.float32, "C") for name in ("x", "counts", "total")})
    layers = network.input[0], network.output[0]
    weights = np.concatenate(layers, axis=None, dtype=np.float32)
    first, second = (part.reshape(layer.shape) for part, layer in zip(np.split(weights, [layers[0].size]), layers))
    sd = np.concatenate([np.repeat(rows, layer.shape[1]) for rows, layer in zip(task.sds(scale), layers)])
    batches = max(1, len(task.x) // _BATCH_ROWS)
    precision = (sd**-2 / batches).astype(np.float32)
    rate = 0.1 / max(1, len(first) / 16) ** 0.5  # many inputs move a unit together
    mean, square = np.zeros_like(weights), np.zeros_like(weights)
    for step, batch in enumerate(itertools.islice(_batches(task, batches, rng), steps), start=1):
        gradient = likelihood_gradient(batch, first, second) + precision * weights
        mean += 0.1 * (gradient - mean)
        square += 0.01 * (gradient * gradient - square)
        length = rate * (1 - step / steps) * (1 - 0.99**step) ** 0.5 / (1 - 0.9**step)
        weights -= length * mean / (np.sqrt(square) + 1e-8)
    return Network(first[None].astype(float), second[None].astype(float))


def _batches(task: Task, batches: int, rng: np.random.Generator) -> Iterator[Task]:
    while True:
        yield from map(task.taken, np.array_split(rng.permutation(len(task.x)), batches))


def _top(task: Task, hidden: Array, sd: float, settings: sampling.Settings) -> tuple[Array, Run]:
    unindexed = np.zeros((0, len(hidden)), dtype=int), np.zeros((0, len(hidden))), list[int]()
    rows = ["bias", *(f"unit {unit + 1}" for unit in range(task.hidden))]

    def fitted(counts: Array, scale: float, contrast: Callable[[Array], Array]) -> tuple[Array, Diagnostics]:
        names = rows, list[str](), range(counts.shape[1])
        fits = (
            fit_softmax(hidden, counts, unindexed, scale, method, settings, names, is_reported=False)
            for method in ("laplace", "auto")
        )
        draws, result = sampling.first_to_pass((draws, run) for draws, _, run in fits)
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
