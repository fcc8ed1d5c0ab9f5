"""The tables and plots in the report of rates, events or means."""

import functools
from typing import Any

import numpy as np
import pandas as pd

from hbstan import budgets
from hbstan.arrays import evenly
from hbstan.pooling import comparisons
from hbstan.pooling.groups.fit import GroupsFit
from hbstan.pooling.groups.learning import GroupOptions
from hbstan.reports import plots
from hbstan.reports.plot_sets import Plots


def _noun(fit: GroupsFit) -> str:
    """What the groups are ordered by."""
    if fit.groups.is_adjusted:
        return "risk-adjusted rate"
    return "standardised ratio" if "expected" in fit.groups.columns.outcomes() else fit.groups.family.noun


def findings(fit: GroupsFit) -> dict[str, pd.DataFrame]:
    def in_order(by: Any) -> pd.DataFrame:
        table = fit.summary(None, by, 0.95, False)
        return table.sort_values("adjusted" if "adjusted" in table else "mean", ascending=False)

    title = f"{_noun(fit).capitalize()}s"
    tiers = {f"{title} by {tier}, highest first": in_order(tier) for tier in fit.groups.columns.group[:-1]}
    return {f"{title}, highest first": in_order(None), **tiers, "Population": fit.population_table(0.95)}


def drawn(fit: GroupsFit, options: GroupOptions) -> Plots:
    every, noun = fit.groups.table.index, _noun(fit)
    shown = every[evenly(len(every), plots.MOST_POINTS)]
    summary = functools.cache(lambda: fit.summary(shown, None, 0.95, False))

    def funnel(ax: Any) -> Any:
        if fit.groups.is_flat:
            return plots.funnel(summary(), fit.funnel_limits(None), of=len(every), ax=ax)
        return plots.funnel(fit.funnel(every[evenly(len(every), budgets.FUNNEL_POINTS)]), of=len(every), ax=ax)

    def ranks(ax: Any) -> Any:
        ranked = fit.values(shown[evenly(len(shown), budgets.PLOTTED_RANKS)])
        table = comparisons.ranks(ranked, True, 1, 0.95, fit.settings.seed)
        return plots.ranks(table, f"1 is the highest {noun}", ax=ax, of=len(every))

    def tier(by: Any, ax: Any) -> Any:
        return plots.intervals(_compared(fit.summary(None, by, 0.95, False)), noun.capitalize(), ax=ax)

    return {
        "intervals": lambda ax: plots.intervals(_compared(summary()), noun.capitalize(), ax=ax, of=len(every)),
        **{f"intervals by {by}": functools.partial(tier, by) for by in fit.groups.columns.group[:-1]},
        "shrinkage": lambda ax: plots.shrinkage(summary(), of=len(every), ax=ax),
        "funnel": funnel,
        "ranks": ranks,
        **_prior_posterior(fit, options),
    }


def _compared(summary: pd.DataFrame) -> pd.DataFrame:
    if "adjusted" not in summary:
        return summary
    return summary[["adjusted", "adjusted_lower", "adjusted_upper"]].set_axis(["mean", "lower", "upper"], axis=1)


def _prior_posterior(fit: GroupsFit, options: GroupOptions) -> Plots:
    """Of the innermost tier, where it was sampled under a prior of its own."""
    prior, after = options.resolved(fit.groups), fit.draws.log_concentration[:, -1]
    if prior.law is None or len(after) == 1:
        return {}
    power, label = (1, "Concentration") if prior.family.is_count else (-0.5, "Scale")

    def draw(ax: Any) -> Any:
        before = prior.draws(4000, 1, fit.settings.rng(2))[1][:, 0]
        return plots.prior_posterior(np.exp(power * before), np.exp(power * after), label, ax=ax)

    return {"prior_posterior": draw}
