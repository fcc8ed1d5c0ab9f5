"""Draws of a population's hyperparameters."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from hbstan.arrays import Array
from hbstan.mcmc.sampling import Settings
from hbstan.pooling.family import Family, at_precision
from hbstan.pooling.groups.problem import Problem


@dataclass(frozen=True)
class GroupDraws:
    """Draws along the first axis. A flat model has one link, no coefficients and one concentration."""

    linked: Array  # the base, then the outer groups, tier by tier
    coef: Array
    log_concentration: Array  # per tier, outermost first, of a group whose mean is the base
    shares_spread: bool = True  # in the first release, groups shared one concentration whatever their means

    def log_precision(self, family: Family) -> Array:
        return self.log_concentration + family.log_unit_variance(self.linked[:, :1])

    def children(self, family: Family, above: Array, tier: int, rng: np.random.Generator) -> Array:
        """The links of new groups in a tier, from their parents', as (draws, groups)."""
        mean, concentration = at_precision(family, above, self.log_precision(family)[:, [tier]])
        if not self.shares_spread:
            concentration = np.exp(self.log_concentration[:, [tier]])
        drawn = family.linked_draws(*family.shapes(mean, concentration), rng)
        return drawn.clip(-600, 600) if family.is_count else drawn


# The names of what must converge, and its values as (draws, quantities).
Watch = Callable[[GroupDraws], tuple[Sequence[str], Array]]


def prior_draws(problem: Problem, settings: Settings) -> GroupDraws:
    rng, structure = settings.rng(), problem.structure
    linked, log_concentration = problem.prior.draws(settings.total, len(structure.tier_parents) + 1, rng)
    coef = rng.normal(0, problem.coef_sd, (settings.total, structure.design.shape[1]))
    root = GroupDraws(linked, coef, log_concentration)
    for tier, parents in enumerate(structure.tier_parents):
        linked = np.hstack([linked, root.children(problem.family, linked[:, parents], tier, rng)])
    return GroupDraws(linked, coef, log_concentration)
