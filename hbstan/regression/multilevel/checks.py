"""Posterior predictive checks of a multilevel regression, on a sample of its rows."""

import numpy as np
import pandas as pd

from hbstan import budgets
from hbstan.arrays import Array
from hbstan.mcmc import checks
from hbstan.regression.multilevel.families import Observations, OutcomeFamily
from hbstan.regression.multilevel.predictions import Predictor

_BANDS = 10


def predictive_checks(
    predictor: Predictor, family: OutcomeFamily, frame: pd.DataFrame, seen: Observations, rng: np.random.Generator
) -> pd.DataFrame:
    """The data's residuals against those of replicates, each at the same draw."""
    rows = _sampled_rows(seen.weight, rng)
    frame, seen = frame.iloc[rows], seen.taken(rows)
    eta = np.vstack([values for _, values in predictor.blocks(frame, allow_new=False)])
    size = seen.size[:, None]
    mean, sd = family.moments(size, eta, predictor.noise)
    # Each draw has its own bands. The posterior mean follows the data, and shows a trend even in a true model.
    standard = (eta - eta.mean(axis=0)) / eta.std(axis=0).clip(1e-12)
    cells = ((standard + 2) * _BANDS / 4).clip(0, _BANDS - 1).astype(int) + _BANDS * np.arange(eta.shape[1])

    def by_band(values: Array) -> Array:
        return np.bincount(cells.ravel(), values.ravel(), _BANDS * eta.shape[1]).reshape(-1, _BANDS)

    sizes = by_band(np.ones(eta.shape)).clip(1)

    def trend(values: Array) -> Array:
        return (by_band(values) ** 2 / sizes).mean(axis=1)

    is_binary = family.is_chance and seen.size.max() == 1 and predictor.levels is None

    def statistics(y: Array) -> dict[str, Array]:
        residual = (y - mean) / sd.clip(1e-9)
        values = {"trend of residuals in the prediction": trend(residual)}
        if not family.has_units and not is_binary:
            values["spread of residuals"] = np.sqrt((residual**2).mean(axis=0))
            values["share of zeros" if predictor.levels is None else "share at the lowest level"] = (
                y == 0 * mean
            ).mean(axis=0)
        if family.has_units:
            spread = np.log(np.abs(residual).clip(1e-3))
            values["trend of spread in the prediction"] = trend(spread - spread.mean(axis=0))
            values["skewness of residuals"] = (np.tanh(residual / 2) ** 3).mean(axis=0)
            values["largest residual"] = np.abs(residual).max(axis=0)
        return values

    return checks.predictive_table(
        statistics(seen.y[:, None]), statistics(family.simulate(size, eta, predictor.noise, rng))
    )


def _sampled_rows(weight: Array, rng: np.random.Generator) -> Array:
    """Whole weights count repeated rows. With others, each row counts once."""
    ends = np.cumsum(np.ones(len(weight)) if (weight % 1).any() else weight).astype(np.int64)
    repeats = int(ends[-1])
    return ends.searchsorted(np.sort(rng.choice(repeats, min(repeats, budgets.CHECKED_ROWS), replace=False)), "right")
