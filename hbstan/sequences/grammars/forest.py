"""Every parse of many sentences, packed so that a shared constituent is held once."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from hbstan.arrays import Array
from hbstan.sequences.grammars.rules import Rules
from hbstan.sequences.grammars.steps import NONE


@dataclass(frozen=True, eq=False)
class Forest:
    """A node is a symbol over a span, and an edge is one way to build it. Edges are sorted by their nodes."""

    node: Array
    rule: Array  # NONE, if the node is only the prefix of some rules
    left: Array  # a node; or NONE, for a terminal or for nothing
    right: Array
    stages: Array  # the nodes between two of these are built only from earlier ones
    roots: Array  # each sentence's node, or NONE if it has no parse

    @property
    def n_nodes(self) -> int:
        return int(self.stages[-1])

    def edges_by_stage(self) -> list[slice]:
        return [slice(*ends) for ends in itertools.pairwise(np.searchsorted(self.node, self.stages).tolist())]

    def pruned(self) -> Forest:
        """Without the constituents that are in no parse of a whole sentence."""
        is_used = np.zeros(self.n_nodes + 1, dtype=bool)  # here and below, the last entry serves for NONE
        is_used[self.roots] = True
        for edges in reversed(self.edges_by_stage()):
            kept = is_used[self.node[edges]]
            is_used[self.left[edges][kept]] = is_used[self.right[edges][kept]] = True
        used_before = np.append(0, np.cumsum(is_used[:-1]))
        new, kept = np.append(used_before[:-1], NONE), is_used[self.node]
        node, left, right = (new[each[kept]] for each in (self.node, self.left, self.right))
        return Forest(node, self.rule[kept], left, right, np.unique(used_before[self.stages]), new[self.roots])

    def best_edges(self, log_p: Array) -> tuple[Array, Array]:
        """By Viterbi's algorithm: each node's edge in its most probable parse, and that parse's log probability."""
        log_p, log_best = np.append(log_p, 0), np.append(np.full(self.n_nodes, -np.inf), 0)
        best = np.zeros(self.n_nodes, dtype=int)
        for edges in self.edges_by_stage():
            node = self.node[edges]
            score = log_p[self.rule[edges]] + log_best[self.left[edges]] + log_best[self.right[edges]]
            np.maximum.at(log_best, node, score)
            winners = np.flatnonzero(score == log_best[node])
            best[node[winners]] = edges.start + winners
        return best, log_best[:-1]

    def trees(self, rules: Rules, chosen: Array) -> Iterator[str]:
        """Each sentence's parse along the chosen edge of each node, in the Penn Treebank's brackets."""
        rule, left, right = (each[chosen].tolist() for each in (self.rule, self.left, self.right))
        n_nonterminals = len(rules.nonterminals)
        words = [{"(": "-LRB-", ")": "-RRB-"}.get(word, word) for word in rules.terminals]

        def children(node: int) -> list[int]:
            """The nodes of its rule's non-terminals, last first."""
            found = [right[node]]
            while left[node] != NONE and rule[left[node]] == NONE:
                node = left[node]
                found.append(right[node])
            return [child for child in [*found, left[node]] if child != NONE]

        # A stack in place of recursion, as a long sentence's tree may be deeper than Python allows.
        for root in self.roots.tolist():
            pieces, stack = [], [root]
            while stack:
                if isinstance(top := stack.pop(), str):
                    pieces.append(top)
                    continue
                pieces.append(f" ({rules.nonterminals[rules.left[rule[top]]]}")
                stack.append(")")
                below = iter(children(top))
                for symbol in reversed(rules.right[rule[top]]):
                    stack.append(next(below) if symbol < n_nonterminals else f" {words[symbol - n_nonterminals]}")
            yield "".join(pieces).lstrip()
