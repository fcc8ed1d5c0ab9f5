"""The standardised design and response of a linear regression, and the way back to the user's units."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from hbstan.archive import saved
from hbstan.arrays import Array
from hbstan.errors import DataError
from hbstan.tables import frames
from hbstan.tables.features import Features


@saved
@dataclass(frozen=True)
class LinearDesign:
    """An intercept, then the numeric features, then each categorical one's levels but the first."""

    features: Features
    response: Features

    @staticmethod
    def of(features: pd.DataFrame, numeric: list[Any], response: pd.Series, unit: float | None) -> "LinearDesign":
        """The response is divided by `unit`, or else by its sd."""
        outcome = Features.of(pd.DataFrame({response.name: frames.numbers(response)}), [response.name])
        inputs = Features.of(features, numeric)
        for encoding in (outcome, inputs):
            for name in np.array(encoding.numeric, dtype=object)[np.isinf(encoding.spread)]:
                raise DataError(f"Column {name!r} is constant, so it cannot be part of a regression.")
        return LinearDesign(inputs, outcome if unit is None else replace(outcome, spread=np.array([unit])))

    @property
    def unit(self) -> float:
        return float(self.response.spread[0])

    def terms(self) -> list[str]:
        return ["intercept", *np.delete(self.features.terms(), self._baselines()).tolist()]

    def matrix(self, frame: pd.DataFrame) -> Array:
        self.features.refuse_unseen(frame)
        return np.column_stack([np.ones(len(frame)), np.delete(self.features.design(frame), self._baselines(), axis=1)])

    def user_response(self, standard: Any) -> Any:
        return self.response.centre[0] + self.unit * standard

    def user_effects(self) -> Array:
        """The matrix that turns differences of standardised coefficients into the user's."""
        matrix, numeric = np.eye(len(self.terms())), 1 + np.arange(len(self.features.numeric))
        matrix[numeric, numeric] = 1 / self.features.spread
        matrix[0, numeric] = -self.features.centre / self.features.spread
        return matrix * self.unit

    def user_coefficients(self, coef: Array) -> Array:
        converted = coef @ self.user_effects().T
        converted[..., 0] += self.response.centre[0]
        return converted

    def _baselines(self) -> Array:
        sizes = [len(self.features.level_names(name)) for name in self.features.levels]
        return np.cumsum([len(self.features.numeric), *sizes])[:-1]
