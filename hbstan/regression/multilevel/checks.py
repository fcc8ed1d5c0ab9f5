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
    band = np.argsort(np.argsort(eta.mean(axis=1))) * _BANDS // len(eta)
    by_band = (band == np.arange(_BANDS)[:, None]) / np.sqrt(np.bincount(band, minlength=_BANDS).clip(1))[:, None]
    is_binary = family.is_chance and seen.size.max() == 1 and predictor.levels is None

    def statistics(y: Array) -> dict[str, Array]:
        residual = (y - mean) / sd.clip(1e-9)
        values = {"trend of residuals in the prediction": ((by_band @ residual) ** 2).mean(axis=0)}
        if not family.has_units and not is_binary:
            values["spread of residuals"] = np.sqrt((residual**2).mean(axis=0))
            values["share of zeros" if predictor.levels is None else "share at the lowest level"] = (
                y == 0 * mean
            ).mean(axis=0)
        if family.has_units:
            spread = np.log(np.abs(residual).clip(1e-3))
            values["trend of spread in the prediction"] = ((by_band @ (spread - spread.mean(axis=0))) ** 2).mean(axis=0)
            values["skewness of residuals"] = (np.tanh(residual / 2) ** 3).mean(axis=0)
            values["largest residual"] = np.abs(residual).max(axis=0)
        return values

    return checks.predictive_table(
        statistics(seen.y[:, None]), statistics(family.simulate(size, eta, predictor.noise, rng))
    )


def _sampled_rows(weight: Array, rng: np.random.Generator) -> Array:
    """Whole weights count repeated rows. With others, each row counts once."""
    ends = np.cumsum(np.ones(len(weight)) if (weight % 1).any() else weight).astype(np.int64)
    return np.searchsorted(
        ends, np.sort(rng.choice(ends[-1], min(ends[-1], budgets.CHECKED_ROWS), replace=False)), side="right"
    )
