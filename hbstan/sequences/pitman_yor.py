"""Count n-grams into a tree of contexts, run the Pitman-Yor sampler on it, and look probabilities up."""

import itertools
from dataclasses import dataclass
from typing import Any

import numpy as np

from hbstan import budgets
from hbstan.arrays import Array
from hbstan.engine.run import GENERATE_ONCE, run
from hbstan.mcmc.diagnostics import FOR_PREDICTIONS, diagnose, jittered
from hbstan.mcmc.draws import Run
from hbstan.mcmc.sampling import Output, Settings, first_to_pass
from hbstan.priors import Beta, PositivePrior, stan_prior


@dataclass(frozen=True)
class Tree:
    """Sorted keys for each order, from the unigrams up. `width` exceeds every token's code.

    A context's key is its shorter context's position times `width`, plus its oldest token. A cell's key is its
    context's position times `width`, plus the token that followed.
    """

    width: int
    contexts: list[Array]
    cells: list[Array]

    def walk(self, grams: Array) -> tuple[list[Array], list[Array]]:
        """Each n-gram's context and cell at every order, or -1 where it was never seen."""
        contexts, cells = [np.zeros(len(grams), dtype=np.int64)], []
        for order, keys in enumerate(self.cells):
            if order:
                contexts.append(_position(self.contexts[order], contexts[-1] * self.width + grams[:, -1 - order]))
            cells.append(_position(keys, contexts[-1] * self.width + grams[:, -1]))
        return contexts, cells


def _position(keys: Array, wanted: Array) -> Array:
    found = np.searchsorted(keys, wanted).clip(max=len(keys) - 1)
    return np.where(keys[found] == wanted, found, -1)


@dataclass(frozen=True)
class Restaurants:
    tree: Tree
    own: list[Array]  # by order and cell, with a last 0 for unseen cells
    backoff: list[Array]  # by order and context, with a last 1 for unseen contexts
    tokens: int
    vocabulary: int
    discount: Array  # (draws, orders)
    concentration: Array

    def probability(self, grams: Array) -> Array:
        """Of each row's last token, after the others."""
        probability = np.full(len(grams), 1 / self.vocabulary)
        for own, backoff, context, cell in zip(self.own, self.backoff, *self.tree.walk(grams)):
            probability = own[cell] + backoff[context] * probability
        return probability

    def distribution(self, context: Array) -> Array:
        """Of every token, after one context."""
        probability, width = np.full(self.vocabulary, 1 / self.vocabulary), self.tree.width
        for order, found in enumerate(self.tree.walk(np.append(context, 0)[None])[0]):
            keys = self.tree.cells[order]
            cells = slice(*np.searchsorted(keys, [found[0] * width, (found[0] + 1) * width]))
            probability *= self.backoff[order][found[0]]
            probability[keys[cells] % width] += self.own[order][cells]
        return probability


def fit_restaurants(
    grams: Array, vocabulary: int, discount: Beta | Array, concentration: PositivePrior | Array, settings: Settings
) -> tuple[Restaurants, Run]:
    """`grams` is (tokens, order) of codes; a context may also hold the start marker, `vocabulary`."""
    tree, data = _count(grams, vocabulary + 1)
    orders, learnt = grams.shape[1], (isinstance(discount, Beta), isinstance(concentration, PositivePrior))
    family, parameters = stan_prior(concentration)
    data |= {
        "O": orders,
        "V": vocabulary,
        "prior": [*((discount.a, discount.b) if isinstance(discount, Beta) else (0, 0)), *parameters],
        "family": family,
        "first_discount": np.full(orders, 0.7) if isinstance(discount, Beta) else discount,
        "first_concentration": np.ones(orders) if isinstance(concentration, PositivePrior) else concentration,
    }
    kept = -(-min(settings.total, budgets.PITMAN_YOR_SWEEPS.count_for(len(grams))) // settings.chains)
    # Only a small corpus can afford a much longer last attempt.
    can_afford_more = 15 * kept * settings.chains * len(grams) <= 3 * budgets.PITMAN_YOR_SWEEPS.work
    lengths = [kept, 3 * kept, 15 * kept] if can_afford_more else [kept, 3 * kept]

    def tried(attempt: int, sweeps: int) -> tuple[tuple[Output, dict[str, Array]], Run]:
        seed = int(settings.rng(attempt).integers(2**31))
        output = run(
            "pitman_yor",
            GENERATE_ONCE,
            data | {"warmup": max(50, sweeps // 6), "kept": sweeps},
            [{}] * settings.chains,
            seed,
        )
        drawn = {
            name: output[name].reshape(settings.chains, orders, sweeps).swapaxes(1, 2)
            for name in ("discount", "concentration")
        }
        names = [f"{name}[{order + 1}]" for name, watch in zip(drawn, learnt) if watch for order in range(orders)]
        watched = [values for values, watch in zip(drawn.values(), learnt) if watch]
        fit = output["log_predictive"][:, 0]
        varying = np.dstack([*watched, jittered(1e9 * fit, settings.rng(9))])
        diagnostics = diagnose("gibbs", [*names, "log predictive"], varying, limits=FOR_PREDICTIONS)
        return (output, drawn), Run(diagnostics, {"lp": fit})

    (output, drawn), result = first_to_pass(
        itertools.starmap(tried, enumerate(lengths)), settings.can_pass(FOR_PREDICTIONS)
    )
    own, backoff = (
        [np.append(part, unseen) for part in np.split(output[name].mean(axis=(0, 1)), data[starts][1:-1] - 1)]
        for name, starts, unseen in (("own", "cell_start", 0), ("backoff", "context_start", 1))
    )
    draws = (values.reshape(-1, orders) for values in drawn.values())
    return Restaurants(tree, own, backoff, len(grams), vocabulary, *draws), result


def _count(grams: Array, width: int) -> tuple[Tree, dict[str, Any]]:
    tree, parents, tokens = Tree(width, [], []), [], []
    context, cell = np.zeros(len(grams), dtype=np.int64), np.full(len(grams), -1)
    for order in range(grams.shape[1]):
        keys, context = np.unique(context * width + (grams[:, -1 - order] if order else 0), return_inverse=True)
        cells, position, count = np.unique(context * width + grams[:, -1], return_inverse=True, return_counts=True)
        parents.append(np.empty(len(cells), dtype=int))
        parents[-1][position] = cell
        cell = position + sum(map(len, tree.cells))
        tree.contexts.append(keys)
        tree.cells.append(cells)
        tokens.append(count)
    context_start = np.cumsum([1, *map(len, tree.contexts)])
    data = {
        "cell_start": np.cumsum([1, *map(len, tree.cells)]),
        "context_start": context_start,
        "parent": np.concatenate(parents) + 1,
        "context": np.concatenate([cells // width + start for cells, start in zip(tree.cells, context_start)]),
        "tokens": np.concatenate(tokens),
    }
    return tree, data
