"""The Gaussian prior on the shared coefficients, and the coordinates in which it is standard normal.

By default it is Zellner's: each uncorrelated direction of the features has the same prior on the sd that it adds to
the linear predictor. So a change of origin or units, or another basis for the same terms, changes nothing.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import linalg

from hbstan import priors
from hbstan.arrays import Array, triangular_factor
from hbstan.errors import OptionError, check_between
from hbstan.regression.design import independent_axes
from hbstan.regression.multilevel.design import INTERCEPT
from hbstan.tables import labels
from hbstan.tables.features import LEAST_INDICATOR_SD

DEFAULT_SD = 2.5
AVERAGE_SD = 10.0  # of the predictor at the average row, and of each cut point about that


@dataclass(frozen=True)
class CoefficientPrior:
    mean: Array
    root: Array  # coef = mean + root @ (a standard normal vector)

    @staticmethod
    def of(
        x: Array, weight: Array, names: list[str], given: Any, unit: float, typical: float, bounded: bool
    ) -> CoefficientPrior:
        """`names` label the columns of `x`, and then any cut points.

        `typical` centres the average predictor. If the outcome is `bounded`, a rare indicator that separates it would
        have a vast posterior, so its prior is narrowed.
        """
        named = _named(given, names)
        sd = unit * (DEFAULT_SD if given is None or isinstance(given, dict) else check_between("coef", given))
        share, size, cuts = (
            weight / weight.sum(),
            np.abs(x).max(axis=0, initial=0).clip(1e-300),
            len(names) - x.shape[1],
        )
        x = x / size
        average = share @ x
        spread = triangular_factor((x - average) * np.sqrt(share)[:, None])
        _check_independent(spread, average, names, has_cuts=cuts > 0)
        if bounded:
            spread = np.vstack([spread, np.diag(_indicator_floor(x, np.linalg.norm(spread, axis=0)))])
        is_free = np.array([name not in named for name in names])
        spread = np.pad(spread, [(0, 0), (0, cuts)]) * is_free / sd
        averages = np.hstack([np.tile(average, (max(cuts, 1), 1)), -np.eye(max(cuts, 1), cuts)]) / (AVERAGE_SD * unit)
        averages = averages[is_free[-cuts:] if cuts else [INTERCEPT not in named]]
        size = np.append(size, np.ones(cuts))
        own = np.diag([1 / named[name].sd if name in named else 0 for name in names]) / size
        rows = np.vstack([spread, averages, own])
        targets = [np.zeros(len(spread)), np.full(len(averages), typical / (AVERAGE_SD * unit))]
        targets.append(np.array([named[name].mean / named[name].sd if name in named else 0 for name in names]))
        turn, precision_root = np.linalg.qr(rows)
        root = linalg.solve_triangular(precision_root, np.eye(len(names))) / size[:, None]
        return CoefficientPrior(root @ (turn.T @ np.concatenate(targets)), root)


def _named(given: Any, names: list[str]) -> dict[str, priors.Normal]:
    if not isinstance(given, dict):
        return {}
    for name, prior in given.items():
        labels.position_of(names, name, "term in coef=")
        if not isinstance(prior, priors.Normal):
            raise OptionError(f"coef takes a number, or {{term: priors.Normal(mean, sd)}}, not {prior!r} for {name!r}.")
    return given


def _indicator_floor(x: Array, sd: Array) -> Array:
    low, high = x.min(axis=0, initial=np.inf), x.max(axis=0, initial=-np.inf)
    has_two_values = ((x == low) | (x == high)).all(axis=0)
    return np.sqrt(((LEAST_INDICATOR_SD * (high - low)) ** 2 - sd**2).clip(0)) * has_two_values


def _check_independent(spread: Array, average: Array, names: list[str], has_cuts: bool) -> None:
    """Cut points stand for an intercept, so with them only the centred columns count."""
    independent_axes(
        np.vstack([spread, average * (not has_cuts)]), np.hypot(np.linalg.norm(spread, axis=0), average), names
    )
