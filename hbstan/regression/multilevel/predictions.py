"""Draws of the linear predictor for any rows, in seen groups and new ones."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from hbstan.arrays import Array, blocks, evenly
from hbstan.errors import DataError, advice
from hbstan.regression.multilevel.design import INTERCEPT, FormulaDesign, Grouping
from hbstan.regression.multilevel.specification import MultilevelDraws, shared_matrix
from hbstan.regression.new_groups import KeyedNoise, label_keys
from hbstan.tables import labels


@dataclass(frozen=True)
class Predictor:
    """With a subset of the draws that have effects."""

    design: FormulaDesign
    levels: pd.Index | None
    coef: Array  # (terms, draws)
    roots: list[Array]
    effects: list[Array]
    noise: dict[str, Array]
    seed: int

    @staticmethod
    def of(
        design: FormulaDesign, levels: pd.Index | None, draws: MultilevelDraws, seed: int, most: int | None = None
    ) -> Predictor:
        """With the `most` draws, each parameter's are moved to keep the mean of them all."""
        total = len(draws.effect_draws)
        some = evenly(total, most or total)
        kept, effects = draws.effect_draws[some], draws.effects
        coef = draws.coef[kept].T
        if len(some) < total:
            coef = coef + (draws.coef[draws.effect_draws].mean(axis=0) - coef.mean(axis=1))[:, None]
            fewer = [each.take(some, axis=2) for each in effects]  # which, unlike indexing, keeps each label's together
            effects = [
                part + (whole.mean(axis=2) - part.mean(axis=2))[..., None] for part, whole in zip(fewer, effects)
            ]
        noise = {name: values[kept] for name, values in draws.noise.items()}
        if levels is not None:
            coef, noise["cut"] = np.split(coef, [1 - len(levels)])
        return Predictor(design, levels, coef, [root[kept] for root in draws.root], effects, noise, seed)

    @property
    def n_draws(self) -> int:
        return self.coef.shape[1]

    def blocks(self, frame: pd.DataFrame, allow_new: bool) -> Iterator[tuple[slice, Array]]:
        """Successive rows, and their predictors as (rows, draws)."""
        encoded = self.design.encoded(frame)
        x = shared_matrix(self.design, encoded, self.levels)
        terms = [(term.columns.matrix(encoded), *self._codes(term, frame, allow_new)) for term in self.design.varying]
        for rows in blocks(len(frame), self.n_draws * (1 if self.levels is None else len(self.levels))):
            predictor = x[rows] @ self.coef
            for position, (term, (z, codes, keys)) in enumerate(zip(self.design.varying, terms)):
                own = self.effects[position][codes[rows]]
                if (is_new := codes[rows] < 0).any():
                    own[is_new] = self._new_effects(position, keys[rows][is_new])
                for column, name in enumerate(term.columns.names):
                    predictor += own[:, column] if name == INTERCEPT else own[:, column] * z[rows, column, None]
            yield rows, predictor

    def _codes(self, term: Grouping, frame: pd.DataFrame, allow_new: bool) -> tuple[Array, Array]:
        """Each row's position among the labels, or -1, and a key that is the same for the same label."""
        given = [name for name in term.group if name in frame or name in frame.index.names]
        if len(given) < len(term.group) and not allow_new:
            missing = next(name for name in term.group if name not in given)
            remedy = advice("To predict for a new group, pass {}.", "allow_new", "allow_new=True")
            raise DataError(f"There is no column {missing!r}.{remedy}")
        codes, wanted = labels.encode(frame, given) if given else (np.zeros(len(frame), dtype=np.intp), pd.Index([""]))
        found = (
            labels.find_groups(term.labels, wanted, allow_new)
            if len(given) == len(term.group)
            else np.full(len(wanted), -1)
        )
        keys = np.zeros(len(wanted), dtype=np.uint64)
        keys[found < 0] = label_keys(wanted[found < 0])
        return found[codes], keys[codes]

    @cached_property
    def _tables(self) -> dict[int, KeyedNoise]:
        return {}

    def _new_effects(self, position: int, keys: Array) -> Array:
        root = self.roots[position]
        if position not in self._tables:
            self._tables[position] = KeyedNoise(
                root.shape[1], self.n_draws, np.random.default_rng([self.seed, 3, position])
            )
        effects = np.einsum("sij,njs->nis", root, self._tables[position].of(keys))
        return effects - effects.mean(axis=2, keepdims=True)
