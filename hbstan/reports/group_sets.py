"""The tables and plots in the report of rates, events or means."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

from hbstan import budgets
from hbstan.arrays import evenly
from hbstan.pooling import comparisons
from hbstan.pooling.groups.fit import GroupsFit
from hbstan.pooling.groups.learning import GroupOptions
from hbstan.reports import plots
from hbstan.reports.axes import GREY, axis_label, legend_above, sample_note
from hbstan.reports.findings.words import capitalised, listed
from hbstan.reports.plot_sets import Plots
from hbstan.reports.standing import HIGH, LOW, Standing, standing_of


def tables(fit: GroupsFit, options: GroupOptions) -> dict[str, pd.DataFrame]:
    standing = standing_of(fit, options)
    measure, titled = capitalised(standing.measure.name) + standing.measure.units, {}
    for by in dict.fromkeys([standing.leading_tier, *reversed(standing.tiers)]):
        titled[f"{measure} by {listed(standing.tiers[by].index.names)}, highest first"] = _table(fit, standing, by)
    return titled | {"Population": standing.population}


def _table(fit: GroupsFit, standing: Standing, by: Any) -> pd.DataFrame:
    """The data under the user's own names, then the value that groups are compared by."""
    groups = standing.tiers[by].sort_values("estimate", ascending=False)
    data = groups.filter(["rows", "successes", "trials", "events", "exposure", "expected", "se"])
    values = groups[["raw", "estimate", "low", "high"]] * standing.measure.unit.per
    parts = [fit.groups.columns.in_own_names(data), values.rename(columns={"low": "lower", "high": "upper"})]
    return pd.concat([*parts, *[groups["standing"]] * bool(groups["standing"].any())], axis=1)


def drawn(fit: GroupsFit, options: GroupOptions) -> Plots:
    *outer, innermost = fit.groups.columns.group

    def plot(draw: Callable[..., Any], *arguments: Any) -> Callable[[Any], Any]:
        return lambda ax: draw(fit, standing_of(fit, options), *arguments, ax)

    return {
        "intervals": plot(_intervals, innermost),
        **{f"intervals by {by}": plot(_intervals, by) for by in outer},
        "shrinkage": plot(_shrinkage),
        "funnel": plot(_funnel),
        "ranks": plot(_ranks),
        **_prior_posterior(fit, options),
    }


def _some(groups: pd.DataFrame, most: int) -> pd.DataFrame:
    """An even sample, and the outliers too."""
    groups = groups.assign(outlier=groups["standing"].isin([HIGH, LOW]))
    return groups.iloc[np.union1d(evenly(len(groups), most), np.flatnonzero(groups["outlier"])[:most])]


def _in_units(axis: Any, standing: Standing, label: str) -> None:
    """The data stay as the tables of results have them, so that users can draw over them."""
    measure = standing.measure
    axis.set_label_text(axis_label(label + measure.units))
    if measure.unit.per != 1:
        axis.set_major_formatter(lambda value, _: f"{value * measure.unit.per:z,.10g}")


def _intervals(fit: GroupsFit, standing: Standing, by: Any, ax: Any) -> Any:
    every = standing.tiers[by]
    shown = _some(every, plots.MOST_POINTS)
    table = shown[["estimate", "low", "high", "outlier"]].set_axis(["mean", "lower", "upper", "outlier"], axis=1)
    table = table if fit.groups.is_adjusted else table.assign(raw=shown["raw"])
    is_ordered = (
        table.index.dtype.kind in "mM"
        or isinstance(table.index, pd.PeriodIndex)
        or getattr(table.index, "ordered", False)
    )
    ax = plots.intervals(table.sort_index() if is_ordered else table, "", sort=not is_ordered, ax=ax, of=len(every))
    if standing.is_pooled:
        ax.axvline(standing.typical["median"], color=GREY, lw=0.8, zorder=0.5, label="Typical")
        ax.axvspan(*standing.typical[["lower", "upper"]].fillna(standing.typical["median"]), color="#F0F0F0", zorder=-1)
        legend_above(ax)
    _in_units(ax.xaxis, standing, capitalised(standing.measure.name))
    return ax


def _shrinkage(fit: GroupsFit, standing: Standing, ax: Any) -> Any:
    return plots.shrinkage(_some(standing.groups, plots.MOST_POINTS), of=len(standing.groups), ax=ax)


def _funnel(fit: GroupsFit, standing: Standing, ax: Any) -> Any:
    groups, columns = standing.groups, fit.groups.columns
    if not fit.groups.is_flat:
        shown = _some(groups[groups["raw"].notna()], budgets.FUNNEL_POINTS)
        points = fit.funnel(shown.index).assign(outlier=shown["outlier"].to_numpy())
        return plots.funnel(points, of=len(groups), ax=ax)
    shown = _some(groups, plots.MOST_POINTS)
    ax = plots.funnel(shown, fit.funnel_limits(None), of=len(groups), ax=ax)
    _in_units(ax.yaxis, standing, f"Raw {standing.measure.name}")
    if fit.groups.family.is_count:
        size = columns.in_own_names(groups[[fit.groups.family.statistics[1]]]).columns[0]
        ax.set_xlabel(axis_label(f"{size}{sample_note(len(shown), len(groups))}"))
    return ax


def _ranks(fit: GroupsFit, standing: Standing, ax: Any) -> Any:
    every = standing.groups.index
    table = comparisons.ranks(
        fit.values(every[evenly(len(every), budgets.PLOTTED_RANKS)]), True, 1, 0.95, fit.settings.seed
    )
    return plots.ranks(table, f"1 is the highest {standing.measure.noun}", ax=ax, of=len(every))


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
