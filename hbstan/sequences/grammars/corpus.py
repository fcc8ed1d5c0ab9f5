"""Check sentences, and count the distinct ones."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from hbstan.arrays import Array, first_rows
from hbstan.errors import DataError, shortened
from hbstan.sequences.tokens import flattened, listed, spelt_out

type Sentence = tuple[str, ...]


@dataclass(frozen=True, eq=False)
class Corpus:
    sentences: list[Sentence]  # distinct, in order of first appearance
    position: Array  # of each sentence as given, among those

    def counts(self, types: bool) -> Array:
        return np.ones(len(self.sentences), dtype=int) if types else np.bincount(self.position)

    def as_given(self) -> list[Sentence]:
        return [self.sentences[each] for each in self.position]

    def named(self, which: int) -> str:
        """A distinct sentence, and where it first is among those given."""
        text = " ".join(self.sentences[which])
        shown = text if len(text) <= 120 else text[:117] + "..."
        return f"Sentence {first_rows(self.position, len(self.sentences))[which]}, {shown!r},"


def read_corpus(sentences: Any, characters: bool | None = None) -> Corpus:
    """With `characters`, a string is a sentence. By default it is one only if it cannot be a word."""
    given = listed(sentences)
    tokens, lengths = flattened(given, spelt_out(given) if characters is None else characters)
    words, ends = tokens.tolist(), np.cumsum(lengths).tolist()
    for place, word in enumerate(words):
        if not isinstance(word, str):
            raise DataError(
                f"Sentence {np.searchsorted(ends, place, 'right')} has the token {shortened(word)}, and a grammar's "
                "tokens are text. Convert it with str, or remove the sentence if the token is missing."
            )
    seen: dict[Sentence, int] = {}
    position = [seen.setdefault(tuple(words[start:end]), len(seen)) for start, end in zip([0, *ends], ends)]
    return Corpus(list(seen), np.array(position))


def encoded(sentences: list[Sentence], vocabulary: list[str]) -> tuple[Array, Array]:
    """All the tokens' codes, end to end, and each sentence's length. An unknown token follows the vocabulary."""
    tokens = pd.Index([token for sentence in sentences for token in sentence], dtype=object)
    codes = pd.Index(vocabulary, dtype=object).get_indexer(tokens)
    return np.where(codes < 0, len(vocabulary), codes), np.array([len(sentence) for sentence in sentences])
