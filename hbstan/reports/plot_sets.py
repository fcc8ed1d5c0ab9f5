"""The plots that several models' reports share, each a function that draws on the axes that it is given."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from hbstan import budgets
from hbstan.arrays import Array, evenly
from hbstan.mcmc.sampling import Settings
from hbstan.pooling.dirichlet.hyperprior import Hyperprior
from hbstan.pooling.dirichlet.options import CountPrior
from hbstan.reports import plots

if TYPE_CHECKING:  # a model of rates needs none of these, and they are slow to import
    from hbstan.classification.fit import ClassifierFit
    from hbstan.pooling.features.tables import FeatureTables
    from hbstan.pooling.kinds.fit import GroupedFit

Plots = dict[str, Callable[[Any], Any]]


def of_concentration(prior: Hyperprior, log_concentration: Array, settings: Settings) -> Plots:
    """Prior against posterior, where the concentration was sampled under a prior of its own."""
    if prior.concentration is None or len(log_concentration) == 1:
        return {}

    def draw(ax: Any) -> Any:
        before = np.exp(prior.draws(4000, settings.rng(2))[1][:, 0])
        return plots.prior_posterior(before, np.exp(log_concentration), "Concentration", ax=ax)

    return {"prior_posterior": draw}


def of_kinds(fit: GroupedFit, prior: CountPrior) -> Plots:
    drawn: Plots = {}
    if fit.learns_kinds and not fit.has_point_kinds:
        shown = fit.groups[evenly(len(fit.groups), budgets.PLOTTED_PAIRS)]
        drawn["same_kind"] = lambda ax: plots.same_kind(fit.same_kind(shown), ax=ax)
    log_concentration = fit.kinds.values.log_concentration
    if log_concentration[0].size == 1 and not fit.outer:
        return drawn | of_concentration(prior.over(fit.levels), log_concentration.ravel(), fit.settings)
    return drawn | {
        "concentration": lambda ax: plots.intervals(fit.concentrations(0.95), "Concentration", log=True, ax=ax)
    }


def of_features(tables: FeatureTables) -> Plots:
    table = tables.feature_summary(0.95).rename(columns={"concentration": "median"})
    return {"concentration": lambda ax: plots.intervals(table, "Concentration", log=True, ax=ax)}


def of_held_out(fit: ClassifierFit) -> Plots:
    return {
        "reliability": lambda ax: plots.reliability(fit.held_out.reliability, ax=ax),
        "confusion": lambda ax: plots.confusion(fit.held_out.confusion, ax=ax),
    }
