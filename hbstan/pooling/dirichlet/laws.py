"""Priors on the concentration that differ by table."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from hbstan.arrays import Array
from hbstan.priors import PositivePrior


@dataclass(frozen=True)
class Laws:
    """In place of one `PositivePrior`, one for each table, which lie along the last axis."""

    each: tuple[PositivePrior, ...]

    @staticmethod
    def of(laws: Sequence[PositivePrior]) -> Laws | PositivePrior:
        return laws[0] if len(set(laws)) == 1 else Laws(tuple(laws))

    def tables(self) -> dict[PositivePrior, Array]:
        """Those that have each law."""
        return {law: np.flatnonzero([own == law for own in self.each]) for law in dict.fromkeys(self.each)}

    def log_density(self, log_x: Array) -> Array:
        density = np.empty(log_x.shape)
        for law, tables in self.tables().items():
            density[..., tables] = law.log_density(log_x[..., tables])
        return density

    def linked_draws(self, size: tuple[int, ...], rng: np.random.Generator) -> Array:
        return np.stack([law.linked_draws(size[:-1], rng) for law in self.each], axis=-1)
