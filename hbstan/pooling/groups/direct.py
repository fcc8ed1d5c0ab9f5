"""Sample a population without tiers, by independent proposals from its slices.

The log of the posterior over the proposal's density has an sd that bounds, in posterior sds, how far any mean or
probability is off. Where that is negligible the proposals are the draws. Otherwise Metropolis steps make them exact.
"""

from dataclasses import replace

import numpy as np

from hbstan import budgets
from hbstan.arrays import Array, evenly
from hbstan.mcmc.diagnostics import diagnose
from hbstan.mcmc.draws import Run
from hbstan.mcmc.independence import WARMUP, independence_chains
from hbstan.mcmc.sampling import Settings
from hbstan.pooling.groups.draws import GroupDraws, Watch
from hbstan.pooling.groups.problem import Problem
from hbstan.pooling.groups.slices import find_slices

# Limits on the log weights: their sd, and how far any lies above their mean.
_NEGLIGIBLE = 0.03, 0.5
_CORRECTABLE = 0.25, 2.5  # beyond which tails that the proposal misses could go unnoticed
_EXTREMES = 4


def suits(problem: Problem) -> bool:
    structure, prior = problem.structure, problem.prior
    is_small = not structure.tier_parents and structure.design.shape[1] <= budgets.DIRECT_COEFFICIENTS
    return is_small and prior.learns_base and prior.on_spread


def sample(problem: Problem, watch: Watch, settings: Settings) -> tuple[GroupDraws, Run] | None:
    """None where the proposal is too poor."""
    if (slices := find_slices(problem)) is None:
        return None
    rng, shape = settings.rng(), (settings.chains, WARMUP + settings.draws)
    coef, log_precision, log_density = slices.draws(shape[0] * shape[1], rng)

    def log_weight(rows: Array | slice) -> Array:
        return problem.log_posterior(coef[rows], log_precision[rows]) - log_density[rows]

    order = np.argsort(log_density)
    checked = log_weight(np.append(order[evenly(len(order), budgets.SHORT_CUT_CHECKS)], order[:_EXTREMES]))
    typical = checked[:-_EXTREMES]
    if len(problem) > budgets.ALWAYS_METROPOLIS_GROUPS and _within(typical, checked, _NEGLIGIBLE):
        method, kept, lp = "laplace", np.arange(len(order)).reshape(shape), log_density + typical.mean()
        notes = [f"The draws are from a nested Laplace approximation, within {typical.std():.3f} sd of the posterior."]
    elif _within(typical, checked, _CORRECTABLE) and _within(every := log_weight(slice(None)), every, _CORRECTABLE):
        method, lp, notes = "metropolis", log_density + every, []
        kept = independence_chains(every.reshape(shape).T, rng).T + shape[1] * np.arange(shape[0])[:, None]
    else:
        return None
    kept = kept[:, WARMUP:]
    base, others = np.hsplit(coef[kept.ravel()], [1])
    draws = GroupDraws(base, others, problem.prior.log_concentration(log_precision[kept.ravel(), None], base))
    names, watched = watch(draws)
    diagnostics = diagnose(method, names, watched.reshape(*kept.shape, -1))
    return draws, Run(replace(diagnostics, notes=notes), {"lp": lp[kept]})


def _within(typical: Array, every: Array, limits: tuple[float, float]) -> bool:
    return bool(typical.std() < limits[0] and every.max() - typical.mean() < limits[1])
