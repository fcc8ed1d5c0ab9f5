"""The terms of a regression. Each owns its encoding, its names, unseen levels and the way back to the user's units."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from hbstan import budgets
from hbstan.arrays import Array, blocks, triangular_factor
from hbstan.errors import DataError
from hbstan.tables import frames
from hbstan.tables.features import MISSING, Features

MOST_DESIGN_CELLS = 1_000_000_000
_DEPENDENT = 1e-11


@dataclass(frozen=True)
class Shared:
    """Effects that all rows share: of standardised numbers, of categorical columns' levels, and of missing numbers."""

    features: Features
    left_out: tuple[Any, ...] = ()  # categorical columns whose effects are varying terms
    has_reference: bool = False  # each column's first level is the one that its others are compared with

    @cached_property
    def spans(self) -> dict[Any, slice]:
        """Where each categorical column's indicators lie in `matrix`."""
        spans, start = {}, len(self.features.numeric)
        for name, levels in self.features.levels.items():
            if name not in self.left_out:
                spans[name] = slice(start, start + len(levels) + self.features.has_missing[name] - self.has_reference)
                start = spans[name].stop
        return spans

    @property
    def width(self) -> int:
        return max([len(self.features.numeric), *(span.stop for span in self.spans.values())]) + len(self._gaps)

    @property
    def _gaps(self) -> list[Any]:
        return self.features.gaps or []

    @property
    def units(self) -> Array:
        """What each column of `matrix` was divided by."""
        return np.append(self.features.spread, np.ones(self.width - len(self.features.numeric)))

    @property
    def feature_of(self) -> Array:
        """For each column of `matrix`, a number that the levels of one feature share."""
        first = np.arange(self.width)
        for span in self.spans.values():
            first[span] = span.start
        return np.unique(first, return_inverse=True)[1]

    def names(self) -> list[str]:
        levels = (
            (name, level) for name in self.spans for level in self.features.level_names(name)[self.has_reference :]
        )
        indicators = [*levels, *((name, MISSING) for name in self._gaps)]
        return [*map(str, self.features.numeric), *(f"{name}={level}" for name, level in indicators)]

    def contrasts(self, coef: Array) -> tuple[list[str], Array]:
        """Names and values, along the last axis: numbers' effects per unit, and levels against their column's first."""
        values, is_shown = coef / self.units, np.ones(self.width, dtype=bool)
        for span in self.spans.values():
            values[..., span] -= values[..., [span.start]]
            is_shown[span.start] = False
        return list(itertools.compress(self.names(), is_shown)), values[..., is_shown]

    def matrix(self, frame: pd.DataFrame, dtype: Any = float) -> Array:
        """An unseen level has no indicator set."""
        features = self.features
        if len(frame) * self.width > MOST_DESIGN_CELLS:
            raise features.too_large(
                f"{len(frame):,} rows x {self.width:,} terms is past the limit of {MOST_DESIGN_CELLS:,}."
            )
        values, matrix = features.numbers(frame), np.zeros((len(frame), self.width), dtype)
        for block in blocks(*values.shape):
            matrix[block, : values.shape[1]] = (values[block] - features.centre) / features.spread
        for name, span in self.spans.items():
            codes = features.codes(frame, name) - self.has_reference
            matrix[np.flatnonzero(codes >= 0), span.start + codes[codes >= 0]] = 1
        for position, name in enumerate(self._gaps, self.width - len(self._gaps)):
            matrix[:, position] = frames.column(frame, name).isna()
        return matrix

    def matrix_of_seen(self, frame: pd.DataFrame) -> Array:
        """For a model that has no effect to give an unseen level."""
        self.features.refuse_unseen(frame)
        return self.matrix(frame)

    def in_user_units(self, coef: Array) -> Array:
        """Along the last axis, the intercept and then this term's coefficients, for the features as they were given."""
        coef = (coef / np.append(1, self.units)).astype(coef.dtype, copy=False)
        coef[..., 0] -= coef[..., 1 : 1 + len(self.features.numeric)] @ self.features.centre
        return coef

    def pieces(self, frame: pd.DataFrame) -> Iterator[pd.DataFrame]:
        """The rows, in pieces whose matrices take a bounded amount of memory."""
        return (frame.iloc[block] for block in blocks(len(frame), 1 + self.width, budgets.DESIGN_CELLS))


@dataclass(frozen=True)
class Varying:
    """An effect for each level of `group`: an intercept, or the slope of the numeric `column`."""

    features: Features
    group: Any
    column: Any = None

    @property
    def size(self) -> int:
        return len(self.features.levels[self.group]) + self.features.has_missing[self.group]

    @property
    def name(self) -> str:
        return str(self.group) if self.column is None else f"{self.column} | {self.group}"

    @property
    def unit(self) -> float:
        return 1 if self.column is None else self.features.spread[self.features.numeric.index(self.column)]

    @property
    def origin(self) -> float:
        return 0 if self.column is None else self.features.centre[self.features.numeric.index(self.column)]

    def names(self) -> list[str]:
        return [f"{self.name}={level}" for level in self.features.level_names(self.group)]

    def values(self, shared: Array) -> Array:
        """What each row's effect multiplies, given the shared term's matrix."""
        return np.ones(len(shared)) if self.column is None else shared[:, self.features.numeric.index(self.column)]


@dataclass(frozen=True)
class Design:
    shared: Shared
    varying: list[Varying]

    @staticmethod
    def of(features: Features, varying: Sequence[tuple[Any, Any]]) -> Design:
        """From the group and the column of each varying term."""
        left_out = tuple(group for group, column in varying if column is None)
        return Design(Shared(features, left_out), [Varying(features, group, column) for group, column in varying])

    @property
    def sizes(self) -> list[int]:
        return [term.size for term in self.varying]

    @property
    def varying_units(self) -> Array:
        return np.repeat([term.unit for term in self.varying], self.sizes)

    def names(self) -> list[str]:
        return [*self.shared.names(), *(name for term in self.varying for name in term.names())]

    def indexed(self, frame: pd.DataFrame, shared: Array) -> tuple[Array, Array]:
        """(varying terms, rows) of levels, -1 where unseen, and of the values that their effects multiply."""
        shape = len(self.varying), len(frame)
        levels = np.array([term.features.codes(frame, term.group) for term in self.varying], dtype=int)
        return levels.reshape(shape), np.array([term.values(shared) for term in self.varying], dtype=float).reshape(
            shape
        )


def independent_axes(x: Array, norm: Array, names: list[str]) -> Array:
    """The triangular factor of `x`, none of whose columns may repeat those before it."""
    triangle = triangular_factor(x)
    for position in np.flatnonzero(triangle.diagonal() <= _DEPENDENT * norm):
        raise DataError(
            f"The term {names[position]} is constant, has no rows, or is a combination of the terms before it, so its "
            "effect cannot be told from theirs. Leave one of them out, or merge rare levels."
        )
    return triangle
