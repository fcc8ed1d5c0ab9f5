"""Write the rules of a corpus's usual rival grammars. Each gives every sentence one parse, so its fit is exact."""

from collections import Counter
from dataclasses import dataclass

import numpy as np

from hbstan.arrays import Array
from hbstan.errors import DataError
from hbstan.sequences.grammars import dirichlet
from hbstan.sequences.grammars.corpus import Corpus
from hbstan.sequences.grammars.prior import log_prior_of_sizes
from hbstan.sequences.grammars.rules import quoted

MOST_STATES = 500
_LONGEST_MEMORY = 3
_END = -1  # in place of a next state


def flat_rules(corpus: Corpus) -> str:
    return "\n".join(f"S -> {' '.join(map(quoted, sentence))}" for sentence in corpus.sentences)


def one_state_rules(corpus: Corpus) -> str:
    return "\n".join(f"S -> {token} S | {token}" for token in map(quoted, _vocabulary(corpus)))


def regular_rules(corpus: Corpus, counts: Array, pseudocount: float) -> str:
    """Start with a state for each of the last one, two or three tokens, and merge states while the posterior rises."""
    vocabulary = _vocabulary(corpus)
    starts = [_remembering(memory, corpus, counts, vocabulary) for memory in range(1, _LONGEST_MEMORY + 1)]
    if starts[0].n_states > MOST_STATES:
        raise DataError(
            f"The sentences have {len(vocabulary):,} distinct tokens, and the search for a regular grammar takes "
            f"fewer than {MOST_STATES}. Replace words by their parts of speech, or write the rules yourself."
        )
    found = [_merged_greedily(start, pseudocount) for start in starts if start.n_states <= MOST_STATES]
    return max(found, key=lambda automaton: automaton.score(pseudocount)).rules(vocabulary)


def _vocabulary(corpus: Corpus) -> list[str]:
    if () in corpus.sentences:
        raise DataError(
            f"{corpus.named(corpus.sentences.index(()))} is empty, which this grammar cannot be. Remove it."
        )
    return sorted({token for sentence in corpus.sentences for token in sentence})


@dataclass(frozen=True)
class _Automaton:
    """A rule for each entry: state -> token next. The start is state 0, and a token leads to at most one next state."""

    state: Array
    token: Array
    next: Array
    count: Array
    n_tokens: int

    @property
    def n_states(self) -> int:
        return int(self.state.max()) + 1

    def score(self, pseudocount: float) -> float:
        """The log of the prior times the evidence."""
        n_rules, shape = len(self.state), np.full(len(self.state), pseudocount)
        log_prior = log_prior_of_sizes(self.n_states, n_rules, n_rules + int((self.next != _END).sum()), self.n_tokens)
        return log_prior + dirichlet.log_beta(shape + self.count, self.state) - dirichlet.log_beta(shape, self.state)

    def merged(self, kept: int, other: int) -> _Automaton:
        """With two states as one, and likewise any states to which one token would then lead."""
        label = np.arange(self.n_states)
        label[other] = kept
        goes_on = self.next != _END
        source, token, target = self.state[goes_on], self.token[goes_on], self.next[goes_on]
        while True:
            key, reached = label[source] * self.n_tokens + token, label[target]
            order = np.argsort(key * len(label) + reached)
            key, reached = key[order], reached[order]
            clashes = np.flatnonzero((key[1:] == key[:-1]) & (reached[1:] != reached[:-1]))
            if not len(clashes):
                return self._relabelled(np.unique(label, return_inverse=True)[1])
            renamed = np.arange(len(label))
            renamed[reached[clashes + 1]] = reached[clashes]
            while (renamed[renamed] != renamed).any():
                renamed = renamed[renamed]
            label = renamed[label]

    def _relabelled(self, label: Array) -> _Automaton:
        state, after = label[self.state], np.append(label, _END)[self.next]
        key = (state * self.n_tokens + self.token) * 2 + (after != _END)
        _, first, rule = np.unique(key, return_index=True, return_inverse=True)
        return _Automaton(state[first], self.token[first], after[first], np.bincount(rule, self.count), self.n_tokens)

    def rules(self, vocabulary: list[str]) -> str:
        names = ["S", *(f"Q{state}" for state in range(1, self.n_states)), ""]
        rights: dict[int, list[str]] = {state: [] for state in range(self.n_states)}
        for state, token, after in zip(self.state.tolist(), self.token, self.next):
            rights[state].append(f"{quoted(vocabulary[token])} {names[after]}".rstrip())
        return "\n".join(f"{names[state]} -> {' | '.join(own)}" for state, own in rights.items())


def _remembering(memory: int, corpus: Corpus, counts: Array, vocabulary: list[str]) -> _Automaton:
    """A state for each string of the last `memory` tokens, with the most visited first after the start."""
    code = {token: position for position, token in enumerate(vocabulary)}
    uses: Counter[tuple[tuple[str, ...], str, bool]] = Counter()
    visits: Counter[tuple[str, ...]] = Counter()
    for sentence, count in zip(corpus.sentences, counts.tolist()):
        for place, token in enumerate(sentence):
            context = sentence[max(place - memory, 0) : place]
            uses[context, token, place + 1 < len(sentence)] += count
            visits[context] += count
    order = sorted(visits, key=lambda context: (context != (), -visits[context], context))
    number = {context: position for position, context in enumerate(order)}
    rows = [
        (number[context], code[token], number[(*context, token)[-memory:]] if goes_on else _END, count)
        for (context, token, goes_on), count in sorted(uses.items())
    ]
    states, tokens, nexts, totals = np.array(rows).T
    return _Automaton(states, tokens, nexts, totals, len(vocabulary))


def _merged_greedily(automaton: _Automaton, pseudocount: float) -> _Automaton:
    """Merge each state in turn with the earlier one that gains most, if any does, until a pass changes nothing."""
    score, n_before = automaton.score(pseudocount), 0
    while automaton.n_states != n_before:
        n_before, state = automaton.n_states, 1
        while state < automaton.n_states:
            candidates = [automaton.merged(earlier, state) for earlier in range(state)]
            scores = [candidate.score(pseudocount) for candidate in candidates]
            if max(scores) > score:
                automaton, score = candidates[np.argmax(scores)], max(scores)
            else:
                state += 1
    return automaton
