"""Whether a prior or a known sign overrules the data. Each function returns the problems that it finds."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from hbstan import priors
from hbstan.arrays import Array

EXACT_FIT = (
    "The model reproduces the response exactly, so there is no noise to learn. Check for rows that are repeated, a "
    "response that is the same throughout each group, or a feature that is computed from the response."
)
MOSTLY_EXACT_FIT = (
    "The model reproduces half or more of the response exactly, so a Student family takes the rest for outliers and "
    "has no noise to learn. Check for a response that is mostly one value, such as zero, or the same throughout each "
    "group. Model those rows apart, or use the normal family."
)
_SURPRISING = 3.5  # standard deviations
_MATERIAL = 0.5  # a shift, in posterior standard deviations


def of_coefficients(
    names: Sequence[str], estimate: Array, variance: Array, prior_mean: Array, prior_variance: Array, draws: Array
) -> list[str]:
    """`estimate` and `variance` are what the data alone say of each coefficient."""
    surprise = np.abs(estimate - prior_mean) / np.sqrt(variance + prior_variance)
    is_moved = np.abs(estimate - draws.mean(axis=0)) > _MATERIAL * draws.std(axis=0)
    return [
        f"The prior overrules the data on {names[each]}: they say about {estimate[each]:.3g}, and the posterior says "
        f"{draws[:, each].mean():.3g}. Widen that prior, or check the term's units and whether it "
        "separates the outcome."
        for each in np.flatnonzero((surprise > _SURPRISING) & is_moved).tolist()[:3]
    ]


def of_sign(name: str, agreement: float) -> list[str]:
    """`agreement` is how many standard errors the data alone put the coefficient on the given side of zero."""
    problem = (
        f"The data contradict the sign given for {name}, by {-agreement:.1f} standard errors. "
        "Leave the sign out, or check how the column is coded."
    )
    return [problem] * bool(agreement < -3)


def of_scale(name: str, prior: Any, scale: float, log_likelihood: Callable[[Array], Array]) -> list[str]:
    """`scale` is typical of the posterior, and `log_likelihood` is a rough function of it, for an array of scales."""
    grid = scale * np.exp(np.linspace(-12, 12, 241))
    fit = log_likelihood(grid)
    plausible = grid[fit > fit.max() - _SURPRISING**2 / 2]
    if not isinstance(prior, priors.PositivePrior) or plausible[0] <= scale <= plausible[-1]:
        return []
    density = prior.log_density(np.log([scale, *plausible]))
    problem = (
        f"The prior overrules the data on {name}: they say about {grid[fit.argmax()]:.3g}, and the posterior says "
        f"{scale:.3g}. Widen that prior, or check its units."
    )
    return [problem] * bool(density[1:].max() < density[0] - _SURPRISING**2 / 2)
