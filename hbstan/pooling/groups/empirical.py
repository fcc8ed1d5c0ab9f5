"""Empirical Bayes for a flat population, and whether its intervals can be believed."""

import numpy as np

from hbstan.arrays import Array
from hbstan.errors import option
from hbstan.mcmc.draws import Run
from hbstan.pooling.dirichlet.hyperparameters import at_the_maximum
from hbstan.pooling.family import at_precision, pooling, updated
from hbstan.pooling.groups.draws import GroupDraws
from hbstan.pooling.groups.pilot import find_pilot
from hbstan.pooling.groups.problem import Problem

_WIDEST_SPREAD = 100  # of counts; the likelihood of one that is wider is still rising


def maximise(problem: Problem) -> tuple[GroupDraws, Run]:
    """The maximum may be at an infinite concentration."""
    from scipy.optimize import minimize

    pilot, prior = find_pilot(problem), problem.prior
    centre = np.array([pilot.base, prior.log_concentration(pilot.free, pilot.base)[0]])
    centre[1] = centre[1] if prior.learns_concentration else prior.fixed_log_concentration
    base_sd = _base_sd(problem, *centre) * prior.learns_base
    step = np.array([min(base_sd, prior.unit), pilot.free_sd[0]])

    def loss(point: Array) -> float:
        log_precision = point[1:] + problem.family.log_unit_variance(point[0])
        return -problem.log_likelihood(point[None, :1], log_precision)[0]

    options = {"initial_simplex": [[0, 0], [1, 0], [0, 1]], "xatol": 1e-4, "fatol": 1e-8, "maxfev": 2000}
    found = minimize(lambda z: loss(centre + step * z.clip(-40, 40)), [0, 0], method="Nelder-Mead", options=options)
    base, log_concentration = centre + step * found.x.clip(-40, 40)
    if prior.learns_concentration and loss(np.array([base, np.inf])) < found.fun + 1e-6:
        log_concentration = np.inf
    draws = GroupDraws(np.array([[base]]), np.zeros((1, 0)), np.array([[log_concentration]]))
    return draws, at_the_maximum(stalled=not found.success)


def overconfidence(problem: Problem, draws: GroupDraws) -> list[str]:
    """A problem, if the uncertainty that a point estimate leaves out is more than that which it shows."""
    family, prior, base, log_concentration = (
        problem.family,
        problem.prior,
        draws.linked.item(),
        draws.log_concentration.item(),
    )
    log_precision = draws.log_precision(family)[0]
    mean, concentration = at_precision(family, draws.linked[0], log_precision)
    shown = np.sqrt(family.variance(*updated(mean, concentration, problem.total, problem.size)))
    left_out = pooling(concentration, problem.size) * _base_sd(problem, base, log_concentration) * prior.learns_base
    left_out *= np.exp(family.log_unit_variance(np.array(base)))
    is_runaway = family.is_count and log_precision < -2 * np.log(_WIDEST_SPREAD)
    if not (left_out > shown).any() and not (prior.learns_concentration and (is_runaway or np.isinf(concentration))):
        return []
    return [
        "The likelihood is highest where the groups are all alike or all at a limit, so the intervals of empirical "
        f"Bayes are far too narrow. Leave out {option('method')}."
    ]


def _base_sd(problem: Problem, base: float, log_concentration: float) -> float:
    """On the link's scale."""
    information = np.exp(problem.family.log_unit_variance(np.array(base))) / (
        1 / problem.size + np.exp(-log_concentration)
    )
    return float(information.sum() ** -0.5)
