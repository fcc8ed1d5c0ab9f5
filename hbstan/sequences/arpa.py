"""Write the n-gram model in the ARPA text format, which KenLM, SRILM and most decoders read.

An ARPA file lists `P(token | context)` for the n-grams that were seen, and a back-off weight for each context, by which
the shorter context's probability is multiplied for any other token. The model predicts `own + backoff * P(token |
shorter context)`, with `own` zero for those other tokens, so the file holds it exactly.

The model pads a sequence with `order - 1` start markers, and ARPA with one. So an n-gram that begins with a marker gets
the probability after the padded context, and such a context the product of the weights of all its paddings.
"""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from hbstan.arrays import Array, blocks
from hbstan.errors import DataError
from hbstan.paths import PathLike, replacing
from hbstan.sequences.restaurants import Restaurants
from hbstan.sequences.tokens import END, START

_NEVER = -99.0  # the customary log probability of the start marker, which is never predicted


def write_arpa(path: PathLike, restaurants: Restaurants, vocabulary: pd.Index) -> None:
    if any((keys % restaurants.tree.width == 0).any() for keys in restaurants.tree.contexts[1:]):
        # Only a model saved by the first release can have learnt the end marker as a token.
        raise DataError(f"An ARPA file cannot hold tokens after {END!r}. Fit the model again.")
    words = np.array([*_words(vocabulary), START], dtype=object)
    sections = [_listed(restaurants, length) for length in range(1, len(restaurants.own) + 1)]
    with replacing(path) as scratch, open(scratch, "w", encoding="utf-8", newline="\n") as file:
        file.write("\\data\\\n")
        file.writelines(f"ngram {grams.shape[1]}={len(grams)}\n" for grams in sections)
        for grams in sections:
            file.write(f"\n\\{grams.shape[1]}-grams:\n")
            for block in blocks(*grams.shape):
                file.writelines(_lines(restaurants, grams[block], words))
        file.write("\n\\end\\\n")


def _words(vocabulary: pd.Index) -> list[str]:
    """Each token as the file spells it."""
    tokens: dict[str, object] = {}
    for token in vocabulary:
        word = str(token)
        if word.split() != [word] or "\0" in word or word.encode(errors="replace").decode() != word:
            raise DataError(
                f"An ARPA file cannot hold the token {token!r}: it must be UTF-8 text with no white space, and not "
                "empty. Replace such tokens before fitting, for instance a space by '_'."
            )
        if word in tokens or word == START:
            other = repr(tokens[word]) if word in tokens else "its own start marker"
            raise DataError(f"An ARPA file cannot tell the token {token!r} from {other}. Rename it, and fit again.")
        tokens[word] = token
    return list(tokens)


def _listed(restaurants: Restaurants, length: int) -> Array:
    """The n-grams of one section, as rows of codes."""
    start = restaurants.vocabulary
    if length == 1:
        return np.arange(start + 1)[:, None]
    grams = restaurants.tree.grams(length - 1)
    return grams[grams[:, 1] != start]


def _lines(restaurants: Restaurants, grams: Array, words: Array) -> Iterator[str]:
    orders, length, start = len(restaurants.own), grams.shape[1], restaurants.vocabulary
    texts = map(" ".join, words[grams].tolist())
    # Other n-grams are padded with the end marker. No context holds that, so they are scored at their own length.
    padding = np.where(grams[:, :1] == start, start, 0).repeat(orders - length, axis=1)
    padded = np.hstack([padding, grams])
    logs = np.where(grams[:, -1] == start, _NEVER, np.log10(restaurants.probability(padded)))
    if length == orders:
        return (f"{log:.7f}\t{text}\n" for log, text in zip(logs.tolist(), texts))
    contexts = restaurants.tree.walk(np.roll(padded, -1, axis=1))[0]
    weights = np.log10([restaurants.backoff[order][contexts[order]] for order in range(length, orders)]).sum(axis=0)
    return (f"{log:.7f}\t{text}\t{weight:.7f}\n" for log, text, weight in zip(logs.tolist(), texts, weights.tolist()))
