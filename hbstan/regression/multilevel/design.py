"""A formula's terms as columns of numbers, each level against a reference, and its groups as codes."""

import itertools
import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from hbstan.arrays import Array
from hbstan.errors import DataError, OptionError
from hbstan.regression.multilevel.expressions import Constants
from hbstan.regression.multilevel.formula import Formula, Term
from hbstan.tables import frames, labels, measurements
from hbstan.tables.features import Features

MOST_CELLS = 50_000_000
MOST_COLUMNS = 1000
MOST_VARYING_COLUMNS = 12
INTERCEPT = "Intercept"


@dataclass(frozen=True)
class Columns:
    """The model matrix of some terms. As in R, a factor drops its reference level if lower terms cover it."""

    terms: list[Term]
    features: Features

    @cached_property
    def _parts(self) -> list[list[list[tuple[str, int | None]]]]:
        """For each term and each of its factors, the choices: a number's name, or a name and a level's position."""
        present, parts = set(map(frozenset, self.terms)), []
        for term in self.terms:
            choices: list[list[tuple[str, int | None]]] = []
            for each in term:
                if each.name in self.features.levels:
                    is_covered = frozenset(term) - {each} in present
                    choices.append(
                        [(each.name, code) for code in range(is_covered, len(self.features.level_names(each.name)))]
                    )
                    present |= {frozenset()} if len(term) == 1 else set()  # all of one factor's levels are an intercept
                else:
                    choices.append([(each.name, None)])
            parts.append(choices)
        return parts

    @property
    def width(self) -> int:
        return sum(math.prod(map(len, choices)) for choices in self._parts)

    @cached_property
    def _products(self) -> list[tuple[tuple[str, int | None], ...]]:
        return [product for choices in self._parts for product in itertools.product(*choices)]

    @cached_property
    def names(self) -> list[str]:
        levels = {name: self.features.level_names(name) for name in self.features.levels}
        return [
            ":".join(name if code is None else f"{name}[{levels[name][code]}]" for name, code in product) or INTERCEPT
            for product in self._products
        ]

    def matrix(self, encoded: pd.DataFrame) -> Array:
        values, matrix = {name: each.to_numpy() for name, each in encoded.items()}, np.ones((self.width, len(encoded)))
        for row, product in zip(matrix, self._products):
            for name, code in product:
                row *= values[name] if code is None else values[name] == code
        return matrix.T


@dataclass(frozen=True)
class Grouping:
    """A varying term: for each of the group's labels, an effect of each column."""

    group: tuple[str, ...]
    columns: Columns
    correlated: bool
    labels: pd.Index

    @property
    def name(self) -> str:
        return ":".join(self.group)


@dataclass(frozen=True)
class FormulaDesign:
    formula: Formula
    constants: Constants
    features: Features
    groups: list[pd.Index]  # the labels of each bar

    @staticmethod
    def of(formula: Formula, frame: pd.DataFrame, outcome: Array) -> FormulaDesign:
        """The outcome only helps to tell measurements that are written as text from labels."""
        constants: Constants = {}
        table, factors = _variables(formula, frame, constants), [each for each in formula.features if each.is_factor]
        numeric = measurements.numeric_columns(table, measurements.halves(outcome), [each.name for each in factors])
        features, references = Features.of(table, numeric), {each.name: each.reference for each in factors}
        ordered = {
            name: _ordered(levels, table[name], references.get(name)) for name, levels in features.levels.items()
        }
        groups = [_group_labels(frame, bar.group) for bar in formula.bars]
        design = FormulaDesign(formula, constants, replace(features, levels=ordered), groups)
        design._check(len(frame))
        return design

    @cached_property
    def shared(self) -> Columns:
        return Columns(self.formula.shared, self.features)

    @cached_property
    def varying(self) -> list[Grouping]:
        bars = zip(self.formula.bars, self.groups)
        return [Grouping(bar.group, Columns(bar.terms, self.features), bar.correlated, known) for bar, known in bars]

    @property
    def group_names(self) -> list[str]:
        return list(dict.fromkeys(term.name for term in self.varying))

    def encoded(self, frame: pd.DataFrame) -> pd.DataFrame:
        """Each variable as numbers, or as its levels' positions."""
        table = _variables(self.formula, frame, self.constants)
        self.features.refuse_unseen(table)
        numbers = {name: measurements.numbers(table[name]) for name in self.features.numeric}
        return pd.DataFrame(
            numbers | {name: self.features.codes(table, name) for name in self.features.levels},
            pd.RangeIndex(len(frame)),
        )

    def _check(self, rows: int) -> None:
        for name in self.features.levels:
            if len(levels := self.features.level_names(name)) < 2:
                raise DataError(
                    f"Column {name!r} has only the value {frames.plain(levels[0])!r}. Leave it out of the formula."
                )
        width = self.shared.width + 2 * sum(term.columns.width for term in self.varying)
        if self.shared.width > MOST_COLUMNS or rows * width > MOST_CELLS:
            raise self.features.too_large(
                f"{rows:,} rows x {width:,} columns is past the limits of {MOST_COLUMNS:,} columns and {MOST_CELLS:,} "
                "cells. A factor with many levels belongs after a bar, as in (1 | g)."
            )
        seen = set()
        for term in self.varying:
            if term.columns.width > MOST_VARYING_COLUMNS:
                raise DataError(
                    f"{term.columns.width:,} effects would vary by {term.name!r}; the limit is {MOST_VARYING_COLUMNS}. "
                    "For the levels of a factor f within groups g, write (1 | g) + (1 | g:f)."
                )
            if len(term.labels) < 2:
                raise DataError(
                    f"Group {term.name!r} has only the label {frames.plain(term.labels[0])!r}. Leave it out."
                )
            for name in term.columns.names:
                if (key := (frozenset(term.group), name)) in seen:
                    raise OptionError(
                        f"The formula lets {name} vary by {term.name} twice. For a slope alone, write (0 + x | g)."
                    )
                seen.add(key)


def _variables(formula: Formula, frame: pd.DataFrame, constants: Constants) -> pd.DataFrame:
    names = [each.name for each in formula.features]
    for name in (name for name in names if names.count(name) > 1):
        raise OptionError(f"The formula has {name!r} in two forms. Write it the same way throughout.")
    return pd.DataFrame({each.name: each.values(frame, constants).array for each in formula.features}, frame.index)


def _ordered(levels: pd.Index, values: pd.Series, reference: Any) -> pd.Index:
    """In the order of the column's categories, or else sorted, with the reference first."""
    if isinstance(values.dtype, pd.CategoricalDtype):
        levels = levels[np.argsort(labels.find(values.dtype.categories, levels))]
    else:
        levels = levels[labels.level_order(levels)]
    first = 0 if reference is None else labels.position_of(levels, reference, f"level of {values.name!r}:")
    return levels[np.argsort(np.arange(len(levels)) != first, kind="stable")]


def _group_labels(frame: pd.DataFrame, group: tuple[str, ...]) -> pd.Index:
    known = labels.encode(frame, group)[1]
    return known[labels.level_order(known)]
