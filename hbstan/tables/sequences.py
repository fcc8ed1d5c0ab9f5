"""Check sequences of tokens and lay them end to end."""

import itertools
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

from hbstan.arrays import Array
from hbstan.errors import DataError


def flattened(sequences: Any, is_characters: Callable[[str], bool]) -> tuple[pd.Series, Array]:
    listed = [sequences] if isinstance(sequences, str) else list(sequences)
    if not listed:
        raise DataError("There are no sequences.")
    for position, sequence in enumerate(listed):
        if isinstance(sequence, str) and not is_characters(sequence):
            raise DataError(
                f"Sequence {position} is the text {sequence[:30]!r}, and must be a list of tokens. Use text.split() "
                "for words or list(text) for characters; for one sequence, pass [tokens]."
            )
        if not hasattr(sequence, "__len__"):
            raise DataError(
                f"Sequence {position} is {sequence!r}, not a list of tokens. For one sequence, pass [tokens]."
            )
    tokens = np.fromiter(itertools.chain.from_iterable(listed), dtype=object)
    return pd.Series(tokens, dtype=object, name="tokens"), np.array([len(sequence) for sequence in listed])
