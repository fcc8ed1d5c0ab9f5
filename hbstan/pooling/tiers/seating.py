"""How many of a group's counts are news to its parent: the tables of a Chinese restaurant (Teh and others 2006).

With `i` counts of a level before it, a count opens a table with probability `shape / (shape + i)`. Given the tables,
the parent's distribution is conjugate.
"""

import numpy as np

from hbstan.arrays import Array

_ONE_BY_ONE = 7


def table_draws(shape: Array, count: Array, repeats: Array, rng: np.random.Generator) -> Array:
    """The tables of `repeats` groups together, each with this positive count."""
    size = shape.shape
    shape, count, repeats = (np.broadcast_to(each, size).ravel() for each in (shape, count, repeats))
    tables = repeats.astype(float)
    cells = np.arange(tables.size)
    for before in range(1, _ONE_BY_ONE):
        cells = cells[count[cells] > before]
        tables[cells] += rng.binomial(repeats[cells], shape[cells] / (shape[cells] + before))
    cells = cells[count[cells] > _ONE_BY_ONE]
    tables[cells] += _later_tables(shape[cells], count[cells], repeats[cells], rng)
    return tables.reshape(size)


def _later_tables(shape: Array, count: Array, repeats: Array, rng: np.random.Generator) -> Array:
    """From the binomial with their mean and variance, so that a million counts cost no more than ten.

    The sums of the chances and of their squares are midpoint integrals, with the next term of Euler and Maclaurin.
    """
    length, first, last = count - _ONE_BY_ONE, shape + _ONE_BY_ONE - 0.5, shape + count - 0.5
    chances = np.log1p(length / first) + (last**-2 - first**-2) / 24
    squares = length / (first * last) + (last**-3 - first**-3) / 12
    trials = np.minimum(np.ceil(repeats * chances**2 / squares), repeats * length)
    return rng.binomial(trials.astype(np.int64), (repeats * shape * chances / trials).clip(max=1))
