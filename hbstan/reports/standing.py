"""How each group stands among the rest, and what to call its value. The findings, tables and plots all use this."""

import math
from dataclasses import dataclass
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
import pandas as pd

from hbstan.pooling.groups.fit import GroupsFit
from hbstan.pooling.groups.learning import GroupOptions
from hbstan.reports.findings.words import PERCENT, PLAIN, Unit
from hbstan.reports.plots import MOST_NAMED_ROWS

HIGH, LOW, ABOVE, BELOW = "high outlier", "low outlier", "above typical", "below typical"
_FEWEST_TO_STAND_OUT = 3


@dataclass(frozen=True)
class Measure:
    """Such as "rate", "rate of deaths", and a value "7%" followed by " of operations"."""

    noun: str
    name: str
    unit: Unit
    after: str

    @property
    def units(self) -> str:
        """For an axis or a heading."""
        return f" ({(self.unit.sign + self.after).strip()})" if self.unit.sign or self.after else ""


@dataclass(frozen=True)
class Standing:
    measure: Measure
    population: pd.DataFrame
    # By tier, outermost first: the summary, the compared value's `estimate`, `low` and `high`, and the `standing`.
    tiers: dict[Any, pd.DataFrame]
    is_pooled: bool  # whether the population was learnt from these groups
    tests: pd.DataFrame | None  # for outliers

    @property
    def groups(self) -> pd.DataFrame:
        return list(self.tiers.values())[-1]

    @property
    def leading_tier(self) -> Any:
        """The innermost tier whose groups can all be named in a figure, or else the innermost."""
        named = [by for by, groups in self.tiers.items() if 2 < len(groups) <= MOST_NAMED_ROWS]
        return (named or list(self.tiers))[-1]

    @property
    def typical(self) -> pd.Series:
        return self.population.loc["base"]


_KNOWN: WeakKeyDictionary[GroupsFit, Standing] = WeakKeyDictionary()


def standing_of(fit: GroupsFit, options: GroupOptions) -> Standing:
    if fit not in _KNOWN:
        _KNOWN[fit] = _worked_out(fit, options)
    return _KNOWN[fit]


def _worked_out(fit: GroupsFit, options: GroupOptions) -> Standing:
    population, prior = fit.population_table(0.95), options.resolved(fit.groups)
    is_pooled = fit.uses_outcomes and fit.draws.shares_spread and (prior.learns_base or prior.learns_concentration)
    tiers = {
        by: _placed(fit.summary(None, by, 0.95, False), population.loc["base"], is_pooled)
        for by in fit.groups.columns.group
    }
    groups, tests = tiers[fit.groups.columns.group[-1]], None
    if is_pooled and groups["raw"].count() >= _FEWEST_TO_STAND_OUT:
        tests = fit.outliers_without_stan(options)
        direction = tests["direction"].to_numpy()
        groups["standing"] = np.select([direction == "high", direction == "low"], [HIGH, LOW], groups["standing"])
    return Standing(_measure(fit), population, tiers, is_pooled, tests)


def _placed(summary: pd.DataFrame, typical: pd.Series, is_pooled: bool) -> pd.DataFrame:
    """A group is above or below typical if the two intervals do not overlap."""
    names = ["adjusted", "adjusted_lower", "adjusted_upper"] if "adjusted" in summary else ["mean", "lower", "upper"]
    estimate, low, high = summary[names].to_numpy().T
    least, most = typical[["lower", "upper"]].fillna(typical["median"])
    standing = np.select([is_pooled & (low > most), is_pooled & (high < least)], [ABOVE, BELOW], "")
    return summary.assign(estimate=estimate, low=low, high=high, standing=standing)


def _measure(fit: GroupsFit) -> Measure:
    columns, (total, size) = fit.groups.columns, fit.groups.statistics
    roles, outcome = columns.outcomes(), columns.outcome_name()
    if columns.task == "means":
        return Measure("mean", f"mean {outcome}" if "value" in roles else outcome, PLAIN, "")
    if "expected" in roles and not fit.groups.is_adjusted:
        return Measure("ratio", f"ratio of {outcome} to {roles['expected']}", PLAIN, "")
    noun = "risk-adjusted rate" if fit.groups.is_adjusted else "rate"
    rate, among = (total.sum() or 1) / (size.sum() or 1), roles.get("trials", roles.get("exposure", "rows"))
    if columns.task == "rates" and rate >= 0.002:
        return Measure(noun, f"{noun} of {outcome}", PERCENT, f" of {among}")
    if rate >= 0.1:
        return Measure(noun, f"{noun} of {outcome}", PLAIN, " per row" if among == "rows" else f" per unit of {among}")
    per = next((per for per in (1e3, 1e5, 1e6) if rate * per >= 1), 10.0 ** math.ceil(-math.log10(rate)))
    return Measure(noun, f"{noun} of {outcome}", Unit(per), f" per {per:,.0f} {among}")
