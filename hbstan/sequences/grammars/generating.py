"""Derive sentences at random, and find how likely a derivation is to end."""

import bisect

import numpy as np
from scipy import sparse

from hbstan.arrays import Array
from hbstan.sequences.grammars import dirichlet
from hbstan.sequences.grammars.corpus import Sentence
from hbstan.sequences.grammars.rules import Rules

_EXPANSIONS_PER_TOKEN = 50  # unary and empty rules add no token, so length alone would not stop a derivation
_MOST_DEPTH = 2000
_SETTLED = 1e-7


class Generator:
    """For one set of rule probabilities."""

    def __init__(self, rules: Rules, probability: Array, rng: np.random.Generator) -> None:
        self.rules, self.rng = rules, rng
        order = np.argsort(rules.left, kind="stable")
        # Each non-terminal's rules sum to 1, so those of the nth lie between n and n + 1.
        self.order, self.cumulative = order.tolist(), np.cumsum(probability[order]).tolist()
        self.start = np.cumsum([0, *np.bincount(rules.left)]).tolist()

    def sentence(self, max_length: int) -> Sentence | None:
        """None, if the derivation outgrows `max_length`."""
        rules, stack, tokens = self.rules, [0], list[str]()
        for _ in range(_EXPANSIONS_PER_TOKEN * max_length + len(rules)):
            symbol = stack.pop()
            first, last = self.start[symbol], self.start[symbol + 1] - 1
            place = bisect.bisect(self.cumulative, symbol + self.rng.random(), first, last)
            stack += reversed(rules.right[self.order[place]])
            while stack and stack[-1] >= len(rules.nonterminals):
                tokens.append(rules.terminals[stack.pop() - len(rules.nonterminals)])
            if len(tokens) > max_length:
                break
            if not stack:
                return tuple(tokens)
        return None


def chance_of_ending(rules: Rules, log_p: Array) -> Array:
    """For each point of (rules, points): the chance that a derivation ends, found by allowing it ever more depth."""
    rows = np.repeat(np.arange(len(rules)), list(map(len, rules.children)))
    columns = np.array([child for children in rules.children for child in children], dtype=int)
    children = sparse.csr_array((np.ones(len(rows)), (rows, columns)), shape=(len(rules), len(rules.nonterminals)))
    sums, ends = dirichlet.membership(rules.left).T, np.zeros((len(rules.nonterminals), log_p.shape[1]))
    for _ in range(_MOST_DEPTH):
        before, ends = ends, sums @ np.exp(log_p + children @ np.log(ends.clip(1e-300)))
        if (ends - before).max() < _SETTLED:
            break
    return ends[0].clip(max=1)
