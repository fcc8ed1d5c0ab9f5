"""A rough Gaussian fit of a population and its tiers, used only to choose a parameterisation or a starting point."""

from dataclasses import dataclass

import numpy as np

from hbstan import budgets
from hbstan.arrays import Array, evenly
from hbstan.pooling.family import at_precision
from hbstan.pooling.groups.problem import Problem

_STEPS = 24
_LARGEST_LOG_PRECISION = 41  # in the prior's unit, which stands in for complete pooling


@dataclass(frozen=True)
class Pilot:
    """Everything is on the link's scale."""

    base: float
    base_information: float  # that the prior is taken to have
    estimate: Array  # of each outer group, from the data below it
    information: Array
    child_estimate: Array  # the same for each of the root's children
    child_information: Array
    coef: Array
    coef_root: Array
    typical_design: Array  # where the data determine the value best
    free: Array  # per tier, the unconstrained concentration
    free_sd: Array
    to_precision: float  # what that needs added to be about the log precision


def find_pilot(problem: Problem) -> Pilot:
    """Fisher scoring on the first two moments, in which the coefficients and the groups take turns."""
    family, structure, unit = problem.family, problem.structure, problem.prior.unit
    design, starts = structure.design, structure.tier_starts
    linked, coef = np.full(starts[-1], problem.overall), np.zeros(design.shape[1])
    variance = np.full(len(structure.tier_parents), 0.3 * unit**2)
    for step in range(_STEPS):
        eta = linked[structure.parent] + design @ coef + structure.offset
        if step % 6 == 0 or step == _STEPS - 1:
            free, free_sd, log_precision = _innermost(problem, eta, linked[0])
        own_information = problem.size * np.exp(family.log_unit_variance(eta)) + 1e-200
        surplus, damping = problem.total - problem.size * family.inverse_link(eta), np.exp(-log_precision)
        weight, score = own_information / (1 + damping * own_information), surplus / (1 + damping * own_information)
        if step % 2:
            typical_design = weight @ design / weight.sum()
            centred = design - typical_design
            covariance = np.linalg.inv(centred.T @ (centred * weight[:, None]) + np.eye(len(coef)) / problem.coef_sd**2)
            change = (covariance @ (centred.T @ score - coef / problem.coef_sd**2)).clip(-unit, unit)
            coef, linked = coef + change, linked - typical_design @ change
            continue
        information = np.bincount(structure.parent, weight, starts[-1]) + 1e-9 / unit**2
        estimate = linked + (np.bincount(structure.parent, score, starts[-1]) / information).clip(-2 * unit, 2 * unit)
        linked, informed = _smooth(problem, estimate, information, variance)
    if len(starts) > 1:
        children = estimate[1 : starts[1]], information[1 : starts[1]]
    else:
        children = linked[0] + (surplus / own_information).clip(-2 * unit, 2 * unit), own_information
    to_precision, outer_free = _to_precision(problem, linked[0]), -np.log(variance)
    outer_free = outer_free - to_precision if problem.prior.learns_concentration else np.full(len(variance), free)
    return Pilot(
        linked[0],
        _base_information(problem),
        estimate[1:],
        information[1:],
        *children,
        coef,
        np.linalg.cholesky(covariance),
        typical_design,
        np.append(outer_free, free),
        np.append(np.sqrt(2 / (informed + 1)), free_sd) * problem.prior.learns_concentration,
        to_precision,
    )


def _base_information(problem: Problem) -> float:
    return (0.25 if problem.prior.learns_base else 1e12) / problem.prior.unit**2


def _to_precision(problem: Problem, base: float) -> float:
    return 0 if problem.prior.on_spread else float(problem.family.log_unit_variance(np.array(base)))


def _smooth(problem: Problem, estimate: Array, information: Array, variance: Array) -> tuple[Array, Array]:
    """Pass estimates up the tree and shrink them on the way down, updating the three arrays in place."""
    structure, starts = problem.structure, problem.structure.tier_starts
    tiers = [(tier, slice(*starts[tier : tier + 2]), parents) for tier, parents in enumerate(structure.tier_parents)]
    for tier, rows, parents in reversed(tiers):
        weight = 1 / (variance[tier] + 1 / information[rows])
        above = np.unique(parents)
        information[above] = np.bincount(parents, weight)[above]
        estimate[above] = np.bincount(parents, weight * estimate[rows])[above] / information[above]
    linked, informed = np.empty(len(estimate)), np.empty(len(tiers))
    linked[0] = np.average([estimate[0], problem.overall], weights=[information[0], _base_information(problem)])
    for tier, rows, parents in tiers:
        trust = 1 - 1 / (1 + variance[tier] * information[rows])
        step = trust * (estimate[rows] - linked[parents])
        linked[rows] = linked[parents] + step
        variance[tier] = (step @ step + variance[tier]) / (trust.sum() + 0.5)
        informed[tier] = trust @ trust
    variance.clip(1e-6 * problem.prior.unit**2, 25 * problem.prior.unit**2, out=variance)
    return linked, informed


def _innermost(problem: Problem, eta: Array, base: float) -> tuple[float, float, float]:
    """The mean and sd of the unconstrained concentration, on a grid that is refined once; and the log precision."""
    prior, family = problem.prior, problem.family
    log_variance = float(family.log_unit_variance(np.array(base)))
    origin = -2 * np.log(prior.unit) - _to_precision(problem, base)
    if not prior.learns_concentration:
        fixed = min(prior.fixed_log_concentration, origin + _LARGEST_LOG_PRECISION)
        return fixed, 0.0, fixed + log_variance
    rows = evenly(len(eta), budgets.GROUPS_FOR_A_START)
    linked = eta[rows] if np.ptp(eta) else eta[:1]
    grid = origin + np.arange(-8.0, _LARGEST_LOG_PRECISION - 4)
    for _ in range(2):
        population = at_precision(family, linked, prior.log_concentration(grid, base)[:, None] + log_variance)
        density = family.log_marginal(problem.total[rows], problem.size[rows], *population).sum(axis=1)
        density += prior.log_free_density(grid)
        weight = np.exp(density - density.max())
        mean = np.average(grid, weights=weight)
        sd = np.sqrt(np.average((grid - mean) ** 2, weights=weight))
        if sd > 0.5:
            break
        grid = mean + np.linspace(-1, 1, 25)
    sd = max(sd, np.sqrt(2 / len(rows))) * np.sqrt(len(rows) / len(eta))
    return float(mean), float(sd), float(prior.log_concentration(np.array(mean), base) + log_variance)
