"""Look for every peak of the posterior that matters, so that chains which agree have not merely started together.

Rules that can stand in for each other give mirror-image peaks, and most ambiguous grammars have poor local ones.
"""

from dataclasses import dataclass

import numpy as np

from hbstan import budgets
from hbstan.arrays import Array
from hbstan.sequences.grammars import dirichlet
from hbstan.sequences.grammars.posterior import Posterior

_NEGLIGIBLE = 8  # in log density below the best, from which a peak is taken to hold no mass
_WEIGHTY = 5  # and within which it must be visited, as it may hold a hundredth
# If this many climbs end high, they are all on one of two mirror images less than one time in a thousand.
_ENOUGH_HIGH = 12
_SETTLED = 1e-3  # in log density gained by a step
_STEP = 1e-4  # in a logit, for differences of the gradient


@dataclass(frozen=True)
class Peaks:
    log_p: Array  # (cells, climbs): where those that ended high did so, the highest first
    heights: Array
    n_climbs: int

    @property
    def weighty(self) -> Array:
        return self.log_p[:, self.heights > self.heights[0] - _WEIGHTY]

    @property
    def is_thorough(self) -> bool:
        return self.weighty.shape[1] >= _ENOUGH_HIGH

    def furthest_apart(self, n: int) -> Array:
        """The highest, and then each time the one that is furthest from those so far."""
        points, chosen = np.exp(self.log_p / 2), [0]  # square roots give Hellinger's distance
        nearest = np.full(points.shape[1], np.inf)
        while len(chosen) < n:
            nearest = np.minimum(nearest, np.linalg.norm(points - points[:, chosen[-1:]], axis=0))
            chosen.append(int(nearest.argmax()))
        return self.log_p[:, chosen]


def find_peaks(posterior: Posterior, rng: np.random.Generator) -> Peaks:
    """Climb from random points, in rounds, until enough have ended near the greatest height."""
    ends, heights = np.empty((len(posterior.group), 0)), np.empty(0)
    for _ in range(budgets.GRAMMAR_CLIMBING_ROUNDS):
        starts = dirichlet.log_draws(np.ones(len(posterior.group)), posterior.group, budgets.GRAMMAR_CLIMBS, rng)
        new_ends, new_heights = _climbed(posterior, starts)
        ends, heights = np.hstack([ends, new_ends]), np.append(heights, new_heights)
        order = np.argsort(-heights)
        high = order[heights[order] > heights.max() - _NEGLIGIBLE]
        peaks = Peaks(ends[:, high], heights[high], len(heights))
        if peaks.is_thorough:
            break
    return peaks


def _climbed(posterior: Posterior, log_p: Array) -> tuple[Array, Array]:
    """By expectation maximisation, towards modes of the logits."""
    heights, active = np.full(log_p.shape[1], -np.inf), np.arange(log_p.shape[1])
    for _ in range(budgets.GRAMMAR_CLIMBING_STEPS):
        reached, counts = posterior.completed(log_p[:, active])
        log_p[:, active] = dirichlet.log_normalised(np.log(counts), posterior.group)
        is_rising = reached > heights[active] + _SETTLED
        heights[active] = reached
        if not len(active := active[is_rising]):
            break
    return log_p, heights


def covariance_root(posterior: Posterior, centre: Array) -> Array:
    """Of the Gaussian approximation to the logits at a peak."""
    gradients = posterior.gradient(centre[:, None] + _STEP * np.eye(len(centre), len(centre) + 1))
    curvature = (gradients[:, -1:] - gradients[:, :-1]) / _STEP
    precision, axes = np.linalg.eigh((curvature + curvature.T) / 2)
    # On a ridge the curvature may vanish, yet the prior still bounds the spread.
    return axes / np.sqrt(np.maximum(np.abs(precision), min(posterior.shape.min(), 1) / 4))
