"""Check sequences of tokens and lay them end to end."""

import itertools
import re
from typing import Any

import numpy as np
import pandas as pd

from hbstan.arrays import Array
from hbstan.errors import DataError

START, END, UNKNOWN = "<s>", "</s>", "<unk>"
_LONGEST_WORD = 25


def spelt_out(sequences: list[Any]) -> bool:
    """Whether the strings among them can only be sequences of letters, as DNA is, and not a list of words."""
    texts = [sequence for sequence in sequences if isinstance(sequence, str)]
    if not all(text.isalpha() and text.isupper() for text in texts):
        return False
    are_bases = all(re.fullmatch("[ACGTUN]+", text) for text in texts)
    return are_bases or len(texts) == 1 or max(map(len, texts)) > _LONGEST_WORD


def listed(sequences: Any) -> list[Any]:
    result = [sequences] if isinstance(sequences, str) else list(sequences)
    if not result:
        raise DataError("There are no sequences.")
    return result


def flattened(sequences: list[Any], characters: bool) -> tuple[pd.Series, Array]:
    """All the tokens, and each sequence's length. With `characters`, a string is a sequence."""
    for position, sequence in enumerate(sequences):
        if isinstance(sequence, str) and not characters:
            raise DataError(
                f"Sequence {position} is the text {sequence[:30]!r}, and must be a list of tokens. Use text.split() "
                "for words or list(text) for characters; for one sequence, pass [tokens]."
            )
        if not hasattr(sequence, "__len__"):
            raise DataError(
                f"Sequence {position} is {sequence!r}, not a list of tokens. For one sequence, pass [tokens]."
            )
    tokens = np.fromiter(itertools.chain.from_iterable(sequences), dtype=object)
    return pd.Series(tokens, dtype=object, name="tokens"), np.array([len(sequence) for sequence in sequences])


def unpadded(codes: Array, seen: pd.Index, lengths: Array, ends: bool = True) -> tuple[Array, Array]:
    """Without the start markers that a corpus may carry, or with `ends` its end markers. The model adds its own."""
    start, end = seen.astype(object).get_indexer([START, END])
    end = end if ends else -1
    if start < 0 and end < 0:
        return codes, lengths
    is_marker = (codes == start) | (codes == end)
    sequence = np.repeat(np.arange(len(lengths)), lengths)
    kept = np.bincount(sequence[~is_marker], minlength=len(lengths))
    before = np.cumsum(~is_marker) - (np.cumsum(kept) - kept)[sequence]  # true tokens so far in the sequence
    misplaced = ((codes == start) & (before > 0)) | ((codes == end) & (before < kept[sequence]))
    if misplaced.any():
        first = np.argmax(misplaced)
        raise DataError(
            f"Sequence {sequence[first] + 1} of {len(lengths):,} has the marker {seen[codes[first]]!r} between its "
            "tokens. Split it into separate sequences there."
        )
    return codes[~is_marker], kept


def check_case(seen: pd.Index, uses: Array, unknown: Array, vocabulary: pd.Index) -> None:
    """Refuse text in another letter case than training's, which would be scored as unknown tokens."""
    enough = max(4, 0.25 * uses.sum())
    if uses[unknown].sum() < enough:
        return
    known = {token.casefold(): token for token in vocabulary if isinstance(token, str)}
    recased = [code for code in np.flatnonzero(unknown) if uses[code] and str(seen[code]).casefold() in known]
    if uses[recased].sum() >= enough:
        token = seen[recased[0]]
        raise DataError(
            f"{uses[recased].sum():,} of {uses.sum():,} tokens are in another letter case than in training, such as "
            f"{token!r} for {known[str(token).casefold()]!r}. Convert them to the same case."
        )
