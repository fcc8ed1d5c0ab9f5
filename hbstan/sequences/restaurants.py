"""Count n-grams into a tree of contexts, and look probabilities up in it."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from hbstan.arrays import Array

_TINY = 1e-8  # a remainder below this is lost in the rounding of Stan's output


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

    def grams(self, order: int) -> Array:
        """The tokens of each cell at one order, counted from 0, as (cells, order + 1)."""
        context, token = np.divmod(self.cells[order], self.width)
        columns = []
        for keys in self.contexts[order:0:-1]:
            context, oldest = np.divmod(keys[context], self.width)
            columns.append(oldest)
        return np.column_stack([*columns, token])


def _position(keys: Array, wanted: Array) -> Array:
    found = np.searchsorted(keys, wanted).clip(max=len(keys) - 1)
    return np.where(keys[found] == wanted, found, -1)


@dataclass(frozen=True)
class Restaurants:
    """P(token | context) = own[cell] + backoff[context] * P(token | shorter context)."""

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


@dataclass(frozen=True)
class Counts:
    """The cells of a tree, numbered from 0 through all the orders, as are its contexts."""

    tree: Tree
    tokens: Array  # through each cell
    parent: Array  # the cell of the same token after the shorter context, or -1
    context: Array

    @property
    def orders(self) -> int:
        return len(self.tree.cells)

    @property
    def vocabulary(self) -> int:
        return self.tree.width - 1

    @property
    def cell_starts(self) -> Array:
        return np.cumsum([0, *map(len, self.tree.cells)])

    @property
    def context_starts(self) -> Array:
        return np.cumsum([0, *map(len, self.tree.contexts)])

    def cells_of(self, order: int) -> slice:
        return slice(*self.cell_starts[order : order + 2])

    def paths(self, top: Array) -> Array:
        """For cells of the highest order, their cells at every order, as (cells, orders)."""
        path = [top]
        for _ in range(self.orders - 1):
            path.append(self.parent[path[-1]])
        return np.column_stack(path[::-1])

    def weights(self, probability: Array, backoff: Array) -> tuple[list[Array], list[Array]]:
        """`own` and `backoff` for `Restaurants`, from the posterior means of cells' probabilities and back-off weights.

        A mean of back-off models is not one itself. This one keeps every seen n-gram's mean, and shares what is left
        among the other tokens as the shorter context does.
        """
        shorter = np.where(self.parent < 0, 1 / self.vocabulary, probability[self.parent])
        left, left_in_shorter = (1 - np.bincount(self.context, each) for each in (probability, shorter))
        backoff = np.divide(left, left_in_shorter, out=backoff.copy(), where=np.minimum(left, left_in_shorter) > _TINY)
        own = probability - backoff[self.context] * shorter
        return (
            [np.append(weights, 0) for weights in np.split(own, self.cell_starts[1:-1])],
            [np.append(weights, 1) for weights in np.split(backoff, self.context_starts[1:-1])],
        )


def count(grams: Array, vocabulary: int) -> Counts:
    """`grams` is (tokens, order) of codes; a context may also hold the start marker, `vocabulary`."""
    width = vocabulary + 1
    tree, parents, tokens, contexts = Tree(width, [], []), [], [], []
    context, cell = np.zeros(len(grams), dtype=np.int64), np.full(len(grams), -1)
    for order in range(grams.shape[1]):
        context, keys = pd.factorize(context * width + (grams[:, -1 - order] if order else 0), sort=True)
        position, cells = pd.factorize(context * width + grams[:, -1], sort=True)
        parents.append(np.empty(len(cells), dtype=int))
        parents[-1][position] = cell
        cell = position + sum(map(len, tree.cells))
        contexts.append(cells // width + sum(map(len, tree.contexts)))
        tokens.append(np.bincount(position))
        tree.contexts.append(keys)
        tree.cells.append(cells)
    return Counts(tree, np.concatenate(tokens), np.concatenate(parents), np.concatenate(contexts))
