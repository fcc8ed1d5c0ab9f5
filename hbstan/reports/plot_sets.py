"""The plots that several models' reports share, each a function that draws on the axes that it is given."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from hbstan import budgets
from hbstan.arrays import Array, evenly
from hbstan.mcmc.draws import Run, Variable, medians
from hbstan.mcmc.sampling import Settings
from hbstan.pooling.dirichlet.hyperprior import Hyperprior
from hbstan.pooling.dirichlet.options import CountPrior
from hbstan.reports import plots
from hbstan.reports.axes import BLUE, GREEN, ORANGE, PINK, axis_label, prepared

if TYPE_CHECKING:  # a model of rates needs none of these, and they are slow to import
    from hbstan.classification.fit import ClassifierFit
    from hbstan.pooling.features.tables import FeatureTables
    from hbstan.pooling.kinds.fit import GroupedFit
    from hbstan.tables.features import Features

_TRACED_DRAWS = 250
_UNLIKE_UNITS = 20
_MOST_LEVELS_OF_KINDS = 10

Plots = dict[str, Callable[[Any], Any]]


def of_concentration(prior: Hyperprior, log_concentration: Array, settings: Settings) -> Plots:
    """Prior against posterior, where the concentration was sampled under a prior of its own."""
    if prior.concentration is None or len(log_concentration) == 1:
        return {}

    def draw(ax: Any) -> Any:
        before = np.exp(prior.draws(4000, settings.rng(2))[1][:, 0])
        return plots.prior_posterior(before, np.exp(log_concentration), "Concentration", ax=ax)

    return {"prior_posterior": draw}


def of_base(fit: GroupedFit) -> Plots:
    """The shares of the commonest levels, overall and in each kind."""
    variable = fit.variables()["base"]

    def base(ax: Any) -> Any:
        table = medians(variable.values, [name[len("base[") : -1] for name in variable.names("base")], 0.95)
        label = "Share in a typical group" + ", for the commonest levels" * (len(table) > plots.MOST_LABELS)
        commonest = np.sort(np.argsort(-table["median"].to_numpy(), kind="stable")[: plots.MOST_LABELS])
        is_ordered = getattr(fit.levels[0].dtype, "ordered", fit.levels[0].dtype.kind in "iufmM")
        return plots.intervals(table.iloc[commonest], label, sort=not is_ordered and fit.shown_kinds is None, ax=ax)

    def kinds(ax: Any) -> Any:
        shares = pd.DataFrame(variable.values.mean(axis=0).T, fit.levels[0], fit.kind_labels)
        shown = shares.iloc[np.sort(np.argsort(-shares.max(axis=1).to_numpy())[:_MOST_LEVELS_OF_KINDS])]
        ax = plots.heatmap(shown, "Share in a typical group", highest=shown.to_numpy().max(), ax=ax)
        ax.set(xlabel="Kind", ylabel="The commonest levels" if len(shown) < len(shares) else "Level")
        return ax

    return {"base": base} | ({} if fit.shown_kinds is None else {"kinds": kinds})


def of_kinds(fit: GroupedFit, prior: CountPrior) -> Plots:
    drawn: Plots = {}
    if fit.learns_kinds and not fit.has_point_kinds:
        shown = fit.groups[evenly(len(fit.groups), budgets.PLOTTED_PAIRS)]
        drawn["same_kind"] = lambda ax: plots.same_kind(fit.same_kind(shown), ax=ax)
    log_concentration = fit.kinds.values.log_concentration
    if log_concentration[0].size == 1 and not fit.outer:
        return drawn | of_concentration(prior.over(fit.levels), log_concentration.ravel(), fit.settings)
    return drawn | {
        "concentration": lambda ax: plots.intervals(
            fit.concentrations(0.95), "Concentration", log=True, sort=False, ax=ax
        )
    }


def of_coefficients(summary: Callable[[], pd.DataFrame], features: Features, label: str) -> Plots:
    """Where features' units are so unlike that one coefficient would squash the rest, each is per sd of its feature."""

    def draw(ax: Any) -> Any:
        table = summary()[["mean", "sd", "lower", "upper"]]
        spreads = dict(zip(map(str, features.numeric), np.nan_to_num(features.spread, posinf=1)))
        spread = np.array([spreads.get(term, 1) for term in table.index.get_level_values(0)])
        if not len(spread) or spread.max() < _UNLIKE_UNITS * spread.min():
            return plots.coefficients(table, label, ax=ax)
        return plots.coefficients(table.mul(spread, axis=0), f"{label}, per sd of each measurement", ax=ax)

    return {"coefficients": draw}


def of_features(tables: FeatureTables) -> Plots:
    table = tables.feature_summary(0.95).rename(columns={"concentration": "median"})
    return {"concentration": lambda ax: plots.intervals(table, "Concentration", log=True, ax=ax)}


def of_held_out(fit: ClassifierFit) -> Plots:
    return {
        "reliability": lambda ax: plots.reliability(fit.held_out.reliability, ax=ax),
        "confusion": lambda ax: plots.confusion(fit.held_out.confusion, ax=ax),
    }


def of_sampler(run: Run, variables: dict[str, Variable]) -> Plots:
    """The chains of whichever quantity mixed worst, or else of the log density."""
    if not run.stats or run.stats["lp"].shape[1] < 20:
        return {}
    effective = run.diagnostics.table["ess_bulk"].fillna(0).to_dict()
    fewest, label, values = np.inf, "log density", run.stats["lp"]
    for name, variable in list(variables.items())[:2]:
        names = variable.names(name)
        counts = np.array([effective.get(each, np.inf) for each in names])
        if len(counts) and counts.min() < fewest and len(variable.values) == values.size:
            fewest, label = counts.min(), names[counts.argmin()]
            values = variable.values.reshape(*run.stats["lp"].shape, -1)[..., counts.argmin()]
    if label.startswith("concentration"):
        label, values = f"log {label}", np.log(values)

    def trace(ax: Any) -> Any:
        ax, shown = prepared(ax, height=2.4), evenly(values.shape[1], _TRACED_DRAWS)
        ax.set_prop_cycle(color=[BLUE, ORANGE, GREEN, PINK])
        ax.plot(shown, values[:, shown].T, lw=0.6)
        ax.locator_params(nbins=4)
        ax.set(xlabel="Draw", ylabel=axis_label(label, 24))
        return ax

    return {"trace": trace}
