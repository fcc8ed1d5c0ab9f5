"""Chains differ in how many kinds they have, so their kinds lie in (chains, slots), some of which are vacant."""

import numpy as np

from hbstan.arrays import Array
from hbstan.pooling.dirichlet.hyperparameters import Hyperparameters
from hbstan.pooling.dirichlet.hyperprior import Hyperprior
from hbstan.pooling.kinds.gibbs import redraw
from hbstan.pooling.kinds.pools import Pooled


def opened(
    values: Hyperparameters, sizes: Array, slots: int, prior: Hyperprior, rng: np.random.Generator
) -> Hyperparameters:
    """With so many slots, and every vacant one filled from the prior."""
    wider = Hyperparameters(*prior.draws(len(sizes) * slots, rng)).reshaped(len(sizes), slots)
    occupied = np.nonzero(sizes)
    wider.log_base[occupied] = values.log_base[occupied]
    wider.log_concentration[occupied] = values.log_concentration[occupied]
    return wider


def closed(values: Hyperparameters, assignment: Array, sizes: Array) -> tuple[Hyperparameters, Array]:
    """With the occupied slots first, and no more than the fullest chain needs."""
    rows, order = np.arange(len(sizes))[:, None], np.argsort(sizes == 0, axis=1, kind="stable")
    needed = np.count_nonzero(sizes, axis=1).max()
    return values.taken((rows, order[:, :needed])), np.argsort(order, axis=1)[rows, assignment]


def numbered(occupied: Array) -> Array:
    """Each occupied slot's number, counting across the chains."""
    return (np.cumsum(occupied) - 1).reshape(occupied.shape)


def redraw_occupied(
    values: Hyperparameters, occupied: Array, pooled: Pooled, prior: Hyperprior, rng: np.random.Generator
) -> Array:
    """In place, from their counts in `numbered` order. Returns each chain's log likelihood."""
    updated, log_likelihood = redraw(pooled, prior, values.taken(occupied), rng)
    values.log_base[occupied] = updated.log_base
    values.log_concentration[occupied] = updated.log_concentration
    return np.bincount(np.nonzero(occupied)[0], log_likelihood)
