"""Parse many sentences at once, from the shortest spans to the longest.

A span is a distinct string of tokens, wherever it occurs, so a phrase that sentences share is parsed once. Each
length is a few array operations over all of its spans.
"""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from hbstan.arrays import Array, first_rows
from hbstan.errors import DataError
from hbstan.sequences.grammars.corpus import Sentence, encoded
from hbstan.sequences.grammars.forest import Forest
from hbstan.sequences.grammars.rules import Rules
from hbstan.sequences.grammars.steps import NONE, Steps

MOST_TOKENS_TIMES_LENGTH = 100_000_000
MOST_PAIRS = 200_000_000  # of neighbouring constituents, tried against the rules
MOST_EDGES = 10_000_000
_SPAN, _PARENT, _RULE = range(3)  # the first columns of a table of edges; the left and right nodes follow


@dataclass(frozen=True)
class _Items:
    """Constituents of one length, sorted by span. A terminal has no node."""

    start: Array  # of each span's items
    symbol: Array
    node: Array

    @staticmethod
    def of(table: Array, n_spans: int) -> _Items:
        span, symbol, node = table[np.argsort(table[:, 0], kind="stable")].T
        return _Items(np.searchsorted(span, np.arange(n_spans + 1)), symbol, node)


def parse(rules: Rules, steps: Steps, sentences: list[Sentence]) -> Forest:
    tokens, lengths = encoded(sentences, rules.terminals)
    if len(tokens) * lengths.max() > MOST_TOKENS_TIMES_LENGTH:
        raise DataError(
            f"{len(tokens):,} tokens times the longest sentence's {lengths.max():,} is past the limit of "
            f"{MOST_TOKENS_TIMES_LENGTH:,}. Split the longest sentences, or use fewer."
        )
    chart, starts = _Chart(rules, steps, tokens, lengths), np.cumsum(lengths) - lengths
    roots = np.full(len(sentences), chart.empty_node[0])
    for length in range(1, lengths.max() + 1):
        root_of_span = chart.fill(length)
        roots[lengths == length] = root_of_span[chart.span_at[length][starts[lengths == length]]]
    return chart.forest(roots)


def _expanded(starts: Array, stops: Array) -> tuple[Array, Array]:
    """Every position in each of these ranges, and before that which range it is in."""
    sizes = stops - starts
    owner = np.repeat(np.arange(len(sizes)), sizes)
    return owner, np.arange(len(owner)) + (starts - np.cumsum(sizes) + sizes)[owner]


def _matches(sorted_keys: Array, keys: Array) -> tuple[Array, Array]:
    return _expanded(np.searchsorted(sorted_keys, keys), np.searchsorted(sorted_keys, keys, "right"))


class _Chart:
    def __init__(self, rules: Rules, steps: Steps, tokens: Array, lengths: Array) -> None:
        self.rules, self.steps, self.tokens, self.n_symbols = rules, steps, tokens, len(steps.rank)
        self.tokens_before = _expanded(np.zeros_like(lengths), lengths)[1]  # in the sentence, at each position
        self.tokens_left = np.repeat(lengths, lengths) - self.tokens_before
        self.pair_keys = steps.binary[:, 2] * self.n_symbols + steps.binary[:, 3]
        self.is_left = np.isin(np.arange(self.n_symbols), steps.binary[:, 2])
        self.is_right = np.isin(np.arange(self.n_symbols), steps.binary[:, 3])

        # By length: the span that starts at each position, and the items that can be a step's left or right.
        self.span_at = {0: np.zeros(len(tokens), dtype=np.int32)}
        self.lefts: dict[int, _Items] = {}
        self.rights: dict[int, _Items] = {}

        self.edges = [np.empty((0, 4), dtype=np.int32)]  # node, rule, left and right
        self.stages, self.n_pairs, self.n_edges = [0], 0, 0
        self.empty_node = np.full(self.n_symbols + 1, NONE)  # the last entry serves for the symbol NONE
        self._fill_empty()

    def forest(self, roots: Array) -> Forest:
        node, rule, left, right = np.concatenate(self.edges).T
        return Forest(node, rule, left, right, np.array(self.stages), roots).pruned()

    def fill(self, length: int) -> Array:
        """Find every constituent of this length. Returns each span's node for the start symbol."""
        position, is_inner_start, is_inner_end = self._number_spans(length)
        found = [self._terminals(position) if length == 1 else np.empty((0, 3), dtype=int)]
        splits = [size for size in self.lefts if length - size in self.rights]
        pending = np.concatenate([self._lifted(found[0]), *(self._joined(position, size, length) for size in splits)])
        while len(pending):
            # A symbol that only ever opens or closes a sentence is of no use elsewhere.
            span, parent = pending[:, _SPAN], pending[:, _PARENT]
            is_misplaced = is_inner_start[span] & ~self.steps.can_be_preceded[parent]
            is_misplaced |= is_inner_end[span] & ~self.steps.can_be_followed[parent]
            is_ready = self.steps.rank[parent] == self.steps.rank[parent].min()
            found.append(self._add_nodes(pending[is_ready & ~is_misplaced]))
            pending = np.concatenate([pending[~is_ready & ~is_misplaced], self._lifted(found[-1])])
        items = np.concatenate(found)
        for side, can_be in ((self.lefts, self.is_left), (self.rights, self.is_right)):
            if len(usable := items[can_be[items[:, 1]]]):
                side[length] = _Items.of(usable, len(position))
        span, _, node = items[items[:, 1] == 0].T
        roots = np.full(len(position), NONE)
        roots[span] = node
        return roots

    def _number_spans(self, length: int) -> tuple[Array, Array, Array]:
        """For each span: one position of it, whether it never opens a sentence, and whether it never closes one."""
        fits = np.flatnonzero(self.tokens_left >= length)
        shorter = self.span_at[length - 1][fits].astype(np.int64)
        span, seen = pd.factorize(shorter * (len(self.rules.terminals) + 1) + self.tokens[fits + length - 1])
        self.span_at[length] = np.zeros(len(self.tokens), dtype=np.int32)
        self.span_at[length][fits] = span
        opens = np.bincount(span[self.tokens_before[fits] == 0], minlength=len(seen))
        closes = np.bincount(span[self.tokens_left[fits] == length], minlength=len(seen))
        return fits[first_rows(span, len(seen))], opens == 0, closes == 0

    def _terminals(self, position: Array) -> Array:
        span = np.flatnonzero(self.tokens[position] < len(self.rules.terminals))
        symbol = len(self.rules.nonterminals) + self.tokens[position[span]]
        return np.column_stack([span, symbol, np.full(len(span), NONE)])

    def _joined(self, position: Array, size: int, length: int) -> Array:
        """The edges that join a span's first `size` tokens to its others."""
        lefts, rights = self.lefts[size], self.rights[length - size]
        first, second = self.span_at[size][position], self.span_at[length - size][position + size]
        n_rights = rights.start[second + 1] - rights.start[second]
        self._spend(pairs=len(position) + int((lefts.start[first + 1] - lefts.start[first]) @ n_rights))
        span = np.flatnonzero(n_rights)
        owner, left = _expanded(lefts.start[first[span]], lefts.start[first[span] + 1])
        span = span[owner]
        owner, right = _expanded(rights.start[second[span]], rights.start[second[span] + 1])
        span, left = span[owner], left[owner]
        keys = lefts.symbol[left] * self.n_symbols + rights.symbol[right]
        low, high = np.searchsorted(self.pair_keys, keys), np.searchsorted(self.pair_keys, keys, "right")
        self._spend(edges=int((high - low).sum()))
        pair, step = _expanded(low, high)
        parent_and_rule = self.steps.binary[step, :2]
        return np.column_stack([span[pair], parent_and_rule, lefts.node[left[pair]], rights.node[right[pair]]])

    def _lifted(self, items: Array) -> Array:
        """The edges that take an item to another symbol over the same span."""
        item, step = _matches(self.steps.unary[:, 4], items[:, 1])
        self._spend(edges=len(item))
        parent, rule, left, right, _ = self.steps.unary[step].T
        is_left, node = self.steps.unary_is_left[step], items[item, 2]
        left, right = np.where(is_left, node, self.empty_node[left]), np.where(is_left, self.empty_node[right], node)
        return np.column_stack([items[item, 0], parent, rule, left, right])

    def _fill_empty(self) -> None:
        rank = self.steps.rank[self.steps.empty[:, 0]]
        for each in np.unique(rank):
            parent, rule, left, right = self.steps.empty[rank == each].T
            edges = [np.zeros_like(parent), parent, rule, self.empty_node[left], self.empty_node[right]]
            _, symbol, node = self._add_nodes(np.column_stack(edges)).T
            self.empty_node[symbol] = node

    def _add_nodes(self, edges: Array) -> Array:
        """Make these edges' parents the next stage of the forest. Returns their spans, symbols and nodes."""
        keys, node = np.unique(edges[:, _SPAN] * self.n_symbols + edges[:, _PARENT], return_inverse=True)
        table = np.column_stack([self.stages[-1] + node, edges[:, _RULE:]]).astype(np.int32)
        self.edges.append(table[np.argsort(node, kind="stable")])
        self.stages.append(self.stages[-1] + len(keys))
        span, symbol = keys // self.n_symbols, keys % self.n_symbols
        return np.column_stack([span, symbol, np.arange(self.stages[-2], self.stages[-1])])

    def _spend(self, pairs: int = 0, edges: int = 0) -> None:
        self.n_pairs, self.n_edges = self.n_pairs + pairs, self.n_edges + edges
        if self.n_pairs > MOST_PAIRS or self.n_edges > MOST_EDGES:
            raise DataError(
                f"Parsing is past the limit of {MOST_EDGES:,} ways to build a constituent, or {MOST_PAIRS:,} tries. "
                "Use fewer or shorter sentences, or less ambiguous rules."
            )
