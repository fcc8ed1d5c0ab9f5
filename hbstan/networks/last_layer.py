"""The quickest network: a hidden layer at its mode, with no direct part, under a softmax regression's posterior."""

import itertools
from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np
from scipy import sparse
from scipy.special import expit

from hbstan.arrays import Array
from hbstan.mcmc import sampling
from hbstan.mcmc.draws import Run
from hbstan.networks.network import BIAS_SD, Network, Task
from hbstan.regression.softmax.posterior import fit_softmax
from hbstan.regression.softmax.terms import Terms

_SCALES = (1.0, 2.0, 4.0, 8.0, 16.0)
_BATCH_ROWS = 256
# Trying a scale takes this many steps, or one pass over the rows if that is more.
_STEPS = 1500
_MOST_SAMPLED_CELLS = 200_000  # rows x hidden units x classes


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
    network, best = _first_guess(task, start, rng), None
    for tried in _SCALES if scale is None else (scale,):
        network = _descend(training, network, tried, steps, rng)
        chance = check.probabilities(network)[..., 0]
        loss = check.losses(chance).sum()
        if best is not None and loss > best[0] * 0.995 and tried > 2:
            break
        if best is None or loss < best[0]:
            best = loss, tried, network, chance
    assert best is not None
    _, chosen, network, chance = best
    network = _descend(task, network, chosen, 6 * steps, rng)
    output, result = _top(task, network.hidden(task.x)[0].T, _sds(task, chosen)[1][1], settings)
    return Network(network.input, output), result, chosen, (held, chance)


def _sds(task: Task, scale: float) -> tuple[Array, Array]:
    """Of the rows of each layer's weights. Dividing by the fan-in makes `scale` the size of a unit's input."""
    inputs = task.x.shape[1]
    return (
        np.append(scale, np.full(inputs, scale / np.sqrt(inputs))),
        np.append(BIAS_SD, np.full(task.hidden, 3 * scale / np.sqrt(task.hidden))),
    )


def _first_guess(task: Task, start: Array | None, rng: np.random.Generator) -> Network:
    input_sd, output_sd = _sds(task, 1)
    first = rng.normal(size=(len(input_sd), task.hidden)) * input_sd[:, None] * 0.7 if start is None else start
    return Network(first[None], rng.normal(size=(1, len(output_sd), task.counts.shape[1])) * 0.1)


def likelihood_gradient(task: Task, first: Array, second: Array) -> Array:
    """Of the negative log likelihood, for each layer's weights in turn."""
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
    sd = np.concatenate([np.repeat(rows, layer.shape[1]) for rows, layer in zip(_sds(task, scale), layers)])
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
    method = "auto" if hidden.size * task.counts.shape[1] < _MOST_SAMPLED_CELLS else "variational"
    coef, run = output_layer(hidden, task.counts, task.total if task.many_labels else None, sd, method, settings)
    notes = ["The hidden layer is a point estimate, so intervals on probabilities are too narrow."]
    return coef, Run(replace(run.diagnostics, method="last_layer", notes=[*notes, *run.diagnostics.notes]))


def output_layer(
    hidden: Array, counts: Array, total: Array | None, sd: float, method: str, settings: sampling.Settings
) -> tuple[Array, Run]:
    """Draws as (draws, 1 + units, classes). With each row's `total`, every class is a label with a sigmoid of its own.

    The run is then that of the first label that failed its checks, or else of the first.
    """
    names = ["bias", *(f"unit {unit + 1}" for unit in range(hidden.shape[1]))]
    terms = Terms(hidden, sparse.csr_array((len(hidden), 0)), [], names, [])

    def fitted(counts: Array, scale: float, contrast: Callable[[Array], Array]) -> tuple[Array, Run]:
        found = fit_softmax(terms, counts, range(counts.shape[1]), scale, method, settings)
        return contrast(found.draws.coef), found.run

    if total is None:
        return fitted(counts, sd, lambda coef: coef)
    pairs = (np.column_stack([total - yes, yes]).clip(0) for yes in counts.T)
    parts = [fitted(pair, sd / np.sqrt(2), lambda coef: coef[..., 1:] - coef[..., :1]) for pair in pairs]
    size = min(len(coef) for coef, _ in parts)
    worst = min((run for _, run in parts), key=lambda run: run.diagnostics.ok)
    return np.concatenate([coef[:size] for coef, _ in parts], axis=2), worst
