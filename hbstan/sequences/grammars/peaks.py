"""Look for every peak of the posterior that matters, so that chains which agree have not merely started together.

Rules that can stand in for each other give mirror-image peaks, and most ambiguous grammars have poor local ones.
"""

from dataclasses import dataclass

import numpy as np

from hbstan import budgets
from hbstan.arrays import Array, distinct
from hbstan.sequences.grammars import dirichlet
from hbstan.sequences.grammars.posterior import Posterior

_NEGLIGIBLE = 8  # a shortfall from which a peak is taken to hold no mass
_WEIGHTY = 5  # and within which it must be visited, as it may hold a hundredth
# If this many climbs end high, they are all on one of two mirror images less than one time in a thousand.
_ENOUGH_HIGH = 12
_SETTLED = 1e-3  # in log density gained by a step
_STEP = 1e-4  # in a logit, for differences of the gradient


@dataclass(frozen=True)
class Peaks:
    log_p: Array  # (cells, climbs): where those that ended high did so, the best first
    shortfall: Array  # of each from the best, in log mass
    n_climbs: int

    @property
    def weighty(self) -> Array:
        return self.log_p[:, self.shortfall < _WEIGHTY]

    @property
    def is_thorough(self) -> bool:
        return self.weighty.shape[1] >= _ENOUGH_HIGH

    def furthest_apart(self, n: int) -> Array:
        """The best, and then each time the one that is furthest from those so far."""
        points, chosen = np.exp(self.log_p / 2), [0]  # square roots give Hellinger's distance
        nearest = np.full(points.shape[1], np.inf)
        while len(chosen) < n:
            nearest = np.minimum(nearest, np.linalg.norm(points - points[:, chosen[-1:]], axis=0))
            chosen.append(int(nearest.argmax()))
        return self.log_p[:, chosen]


def find_peaks(posterior: Posterior, rng: np.random.Generator) -> Peaks:
    """Climb from random points, in rounds, until enough have ended near the best."""
    ends = np.empty((len(posterior.group), 0))
    for _ in range(budgets.GRAMMAR_CLIMBING_ROUNDS):
        starts = dirichlet.log_draws(np.ones(len(posterior.group)), posterior.group, budgets.GRAMMAR_CLIMBS, rng)
        ends = np.hstack([ends, _climbed(posterior, starts)])
        if (peaks := _ranked(posterior, ends)).is_thorough:
            break
    return peaks


def _ranked(posterior: Posterior, ends: Array) -> Peaks:
    """By mass, as a low peak can hold most of it if it is wide, as it is where many rules go unused.

    Cheeseman and Stutz's estimate takes the width from the expected uses, as if they had been seen, and understates a
    ridge. Laplace's takes it from the curvature, and understates a skewed peak. A peak counts if either says so.
    """
    height, counts = posterior.completed(ends)
    log_betas = np.array([dirichlet.log_beta(each, posterior.group) for each in counts.T])
    by_uses = height + log_betas - (counts * ends).sum(axis=0)

    # Curvature is costly, so it is found once for the climbs that ended alike, and not at all for hopeless ones.
    hopeful = np.flatnonzero(np.minimum(height.max() - height, by_uses.max() - by_uses) < _NEGLIGIBLE)
    first, position = distinct(height[hopeful].round(), by_uses[hopeful].round())
    roots = (covariance_root(posterior, centre) for centre in posterior.logits(ends[:, hopeful[first]]).T)
    by_curvature = height[hopeful] + np.array([np.linalg.slogdet(root)[1] for root in roots])[position]

    shortfall = np.minimum(by_uses.max() - by_uses[hopeful], by_curvature.max() - by_curvature)
    order = np.lexsort((-by_curvature, shortfall))
    kept = order[shortfall[order] < _NEGLIGIBLE]
    return Peaks(ends[:, hopeful[kept]], shortfall[kept], ends.shape[1])


def _climbed(posterior: Posterior, log_p: Array) -> Array:
    """By expectation maximisation, towards modes of the logits."""
    heights, active = np.full(log_p.shape[1], -np.inf), np.arange(log_p.shape[1])
    for _ in range(budgets.GRAMMAR_CLIMBING_STEPS):
        reached, counts = posterior.completed(log_p[:, active])
        log_p[:, active] = dirichlet.log_normalised(np.log(counts), posterior.group)
        is_rising = reached > heights[active] + _SETTLED
        heights[active] = reached
        if not len(active := active[is_rising]):
            break
    return log_p


def covariance_root(posterior: Posterior, centre: Array) -> Array:
    """Of the Gaussian approximation to the logits at a peak."""
    gradients = posterior.gradient(centre[:, None] + _STEP * np.eye(len(centre), len(centre) + 1))
    curvature = (gradients[:, -1:] - gradients[:, :-1]) / _STEP
    precision, axes = np.linalg.eigh((curvature + curvature.T) / 2)
    # On a ridge the curvature may vanish, yet the prior still bounds the spread.
    return axes / np.sqrt(np.maximum(np.abs(precision), min(posterior.shape.min(), 1) / 4))
