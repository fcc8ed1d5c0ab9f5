"""Standard normal draws for groups that training did not see."""

from typing import Any

import numpy as np
import pandas as pd

from hbstan.arrays import Array
from hbstan.tables.labels import label_texts

_PLACES = 2**19


def label_keys(group_labels: Any) -> Array:
    """A number for each label that does not depend on the others."""
    return pd.util.hash_array(np.array(label_texts(group_labels), dtype=object))


class KeyedNoise:
    """The same draws for the same key, and independent ones for another, without a generator for each of millions.

    A key picks two windows of a long table, which are added. Each is mirrored, so that every effect's mean is zero.
    """

    def __init__(self, columns: int, draws: int, rng: np.random.Generator) -> None:
        self.columns, self.draws = columns, draws
        table = rng.standard_normal((2, _PLACES + columns * (draws // 2))) / np.sqrt(2)
        self.windows = np.lib.stride_tricks.sliding_window_view(table, columns * (draws // 2), axis=1)

    def of(self, keys: Array) -> Array:
        """(keys, columns, draws)."""
        half = self.windows[0, keys % _PLACES] + self.windows[1, keys // _PLACES % _PLACES]
        half = half.reshape(len(keys), self.columns, self.draws // 2)
        return np.concatenate([half, -half, np.zeros((*half.shape[:2], self.draws % 2))], axis=2)
