"""Right answers for grammars, by listing every parse. NLTK reads the rules, and nothing is shared with hbstan."""

import functools
import itertools
import math
from collections import Counter

import nltk
import numpy as np
from scipy.special import gammaln, logsumexp


class Enumerated:
    def __init__(self, text, pseudocounts=1):
        self.grammar = nltk.CFG.fromstring(text)
        self.rules = self.grammar.productions()
        self.pseudocounts = np.broadcast_to(pseudocounts, len(self.rules)).astype(float)
        lefts = list(dict.fromkeys(rule.lhs() for rule in self.rules))
        self.membership = np.array([[rule.lhs() == left for left in lefts] for rule in self.rules])
        self._shortest = dict.fromkeys(lefts, math.inf)
        for rule in self.rules * len(lefts):
            self._shortest[rule.lhs()] = min(self._shortest[rule.lhs()], self._fewest_tokens(rule.rhs()))
        self._derivations = functools.cache(self._derivations)

    def _fewest_tokens(self, symbols):
        return sum(self._shortest.get(symbol, 1) for symbol in symbols)

    def _derivations(self, symbols, tokens):
        """Every leftmost derivation of the tokens from the symbols, as the positions of its rules."""
        if self._fewest_tokens(symbols) > len(tokens):
            return []
        if not symbols:
            return [] if tokens else [()]
        if isinstance(symbols[0], str):
            return self._derivations(symbols[1:], tokens[1:]) if symbols[0] == tokens[0] else []
        return [
            (position, *rest)
            for position, rule in enumerate(self.rules)
            if rule.lhs() == symbols[0]
            for rest in self._derivations(rule.rhs() + symbols[1:], tokens)
        ]

    def uses(self, sentence):
        """(parses, rules)."""
        derivations = self._derivations((self.grammar.start(),), tuple(sentence))
        counts = [np.bincount(each, minlength=len(self.rules)) for each in derivations]
        return np.array(counts, dtype=int).reshape(-1, len(self.rules))

    def mixture(self, sentences):
        """The posterior is a mixture of Dirichlets, over joint parses. Their shapes, and their logs of evidence."""
        ways = Counter({(0,) * len(self.rules): 1})
        for sentence in sentences:
            before, ways = ways, Counter()
            for (counts, n), own in itertools.product(before.items(), self.uses(sentence)):
                ways[tuple((counts + own).tolist())] += n
        shapes = self.pseudocounts + np.array(list(ways)).reshape(-1, len(self.rules))
        log_ways = np.array([math.log(n) for n in ways.values()])
        return shapes, log_ways + self._log_beta(shapes) - self._log_beta(self.pseudocounts)

    def _log_beta(self, shapes):
        return gammaln(shapes).sum(axis=-1) - gammaln(shapes @ self.membership).sum(axis=-1)

    def log_evidence(self, sentences):
        return logsumexp(self.mixture(sentences)[1])

    def moments(self, sentences):
        """Each rule's posterior mean, mean square and expected uses."""
        shapes, logs = self.mixture(sentences)
        weights, totals = np.exp(logs - logsumexp(logs)), shapes @ self.membership @ self.membership.T
        squares = shapes * (shapes + 1) / (totals * (totals + 1))
        return weights @ (shapes / totals), weights @ squares, weights @ shapes - self.pseudocounts


def random_rules(rng, lengths=(0, 1, 1, 2, 2, 2, 3, 4)):
    """Some have cycles, or derivations that cannot end."""
    symbols = ["S", "A", "B", "'a'", "'b'", "'a'", "'b'"]
    lines = []
    for left in "SAB":
        rights = {" ".join(rng.choice(symbols, rng.choice(lengths))) for _ in range(rng.integers(1, 5))}
        lines.append(f"{left} -> {' | '.join(sorted(rights))}")
    return "\n".join(lines)
