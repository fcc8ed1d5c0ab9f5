"""Metropolis chains whose proposals are drawn in advance, each without regard to where the chain is."""

import numpy as np

from hbstan.arrays import Array

WARMUP = 20  # steps, in which a chain with nearly even weights forgets its start


def independence_chains(log_weight: Array, rng: np.random.Generator) -> Array:
    """From (steps, chains) of the target's log density over the proposal's: which step's proposal each chain holds."""
    bids, states = log_weight + rng.standard_exponential(log_weight.shape), np.zeros(log_weight.shape, dtype=np.intp)
    held = log_weight[0].copy()
    for step in range(1, len(log_weight)):
        moves = bids[step] > held
        np.copyto(held, log_weight[step], where=moves)
        states[step, moves] = step
    return np.maximum.accumulate(states, axis=0)
