"""How many digits of an estimate its Monte Carlo error supports."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from hbstan.arrays import Array

_LOPSIDED = 5  # an upper end so many times as far from the centre as the lower end is much less certain
_MOST_PLAIN_PLACES = 8


@dataclass(frozen=True)
class Estimate:
    """The positions of the columns that describe one quantity."""

    centre: int
    sd: int | None
    lower: int
    upper: int


def estimates_in(table: pd.DataFrame) -> list[Estimate]:
    """Every result table has an estimate, perhaps its `sd`, then `lower` and `upper` under one prefix."""
    names, found = list(map(str, table.columns)), []
    for lower, name in enumerate(names[:-1]):
        if lower and name.endswith("lower") and names[lower + 1] == name.removesuffix("lower") + "upper":
            sd = lower - 1 if names[lower - 1] == "sd" and lower > 1 else None
            found.append(Estimate((sd or lower) - 1, sd, lower, lower + 1))
    return [each for each in found if all(dtype.kind in "iuf" for dtype in table.dtypes.iloc[each.centre : each.upper])]


def supported_places(table: pd.DataFrame, effective_draws: float) -> dict[int, Array]:
    """By column position, each cell's decimal places: negative for tens and hundreds, NaN if it has no interval."""
    places: dict[int, Array] = {}
    for each in estimates_in(table):
        centre, lower, upper = (table.iloc[:, at].to_numpy(float) for at in (each.centre, each.lower, each.upper))
        usual, at_upper = interval_places(centre, lower, upper, effective_draws)
        places |= dict.fromkeys(range(each.centre, each.upper), usual) | {each.upper: at_upper}
        if each.centre and table.columns[each.centre - 1] == "raw":
            places[each.centre - 1] = usual
    return places


def interval_places(centre: Any, lower: Any, upper: Any, effective_draws: float) -> tuple[Array, Array]:
    """For the centres and lower ends, and for the upper ends. The last digit is about two Monte Carlo errors."""
    with np.errstate(all="ignore"):
        is_lopsided = (upper - centre > _LOPSIDED * (centre - lower)) & (centre > lower)
        sd = np.where(is_lopsided, centre - lower, (upper - lower) / 2) / 2
        usual, at_upper = (-np.round(np.log10(2 * each / effective_draws**0.5)) for each in (sd, (upper - centre) / 2))
        usual = _shared(np.where(np.isfinite(usual), usual, np.nan), sd)
    return usual, np.where(is_lopsided, at_upper, usual)


def _shared(places: Array, sd: Array) -> Array:
    """Rows of like precision take the coarsest one's places, if those still show the smallest sd."""
    known = ~np.isnan(places)
    if known.any() and 10.0 ** -places[known].min() <= sd[known].min() / 2:
        return np.where(known, places[known].min(), np.nan)
    return places


def rounded(value: float, places: float) -> str:
    """To so many decimal places; to three significant digits if they are NaN."""
    if math.isnan(value):
        return ""
    if math.isinf(value) or not math.isfinite(places):
        return f"{value:,.0f}" if 1000 <= abs(value) < 1e12 else f"{value:#.3g}".removesuffix(".")
    if places > _MOST_PLAIN_PLACES or abs(value) >= 1e15:
        size = math.floor(math.log10(abs(value))) if value else 0
        return f"{value:.{max(size + int(places), 0)}e}" if value else "0"
    return f"{round(value, int(places)):z,.{max(int(places), 0)}f}"
