"""Changes of the coefficients and effects that cancel in every row, so that only the prior resists them.

Moves of one column at a time crawl along such a direction. `multilevel.stan` draws along them all exactly.
"""

import itertools
import math
from collections.abc import Iterator

import numpy as np
from scipy import linalg, sparse
from scipy.sparse.csgraph import connected_components

from hbstan import budgets
from hbstan.arrays import Array, triangular_factor
from hbstan.regression.multilevel.problem import Problem

FEW_LEVELS = 100  # with no more than these, a scale is uncertain enough to need exchanges
_MOST_WITH_COEFFICIENTS = 20


def exchanges(problem: Problem) -> tuple[Array, Array]:
    """Independent directions, as (coefficients, directions) and (effects, directions)."""
    shared, effects = problem.x.shape[1], problem.starts[-1]
    most = math.isqrt(budgets.SQUARED_EXCHANGES.count_for(effects))
    directions = [
        *itertools.islice(_with_coefficients(problem), _MOST_WITH_COEFFICIENTS),
        *itertools.islice(_between_crossed_groups(problem), most),
    ]
    if not directions:
        return np.zeros((shared, 0)), np.zeros((effects, 0))
    matrix = np.column_stack(directions)
    triangle, order = linalg.qr(matrix / np.linalg.norm(matrix, axis=0), mode="r", pivoting=True)
    independent = np.sort(order[: np.count_nonzero(np.abs(triangle.diagonal()) > 1e-7)])
    return matrix[:shared, independent], matrix[shared:, independent]


def _with_coefficients(problem: Problem) -> Iterator[Array]:
    """Changes of the coefficients that a column's effects can undo, such as those of the intercept."""
    for column, (block, z) in enumerate(problem.columns):
        if block.levels > FEW_LEVELS:
            continue
        span = problem.effects_of(slice(column, column + 1))
        squares = np.bincount(block.codes, z * z, block.levels).clip(1e-300)
        by_level = problem.z[:, span].T @ problem.x / squares[:, None]
        _, singular, axes = np.linalg.svd(triangular_factor(problem.x - z[:, None] * by_level[block.codes]))
        for coef in axes[singular < 1e-9 * np.linalg.norm(problem.x @ axes.T, axis=0)]:
            effects = np.zeros(problem.starts[-1])
            effects[span] = -by_level @ coef
            yield np.append(coef, effects)


def _between_crossed_groups(problem: Problem) -> Iterator[Array]:
    """Groups that all but nest, as postcodes do in towns, fall into islands of levels that share rows.

    In each island, one group's intercepts can rise as the other's fall. Those with the most rows come first.
    """
    intercepts = [
        [column for column in range(chain.start, chain.stop) if np.ptp(problem.columns[column][1]) == 0]
        for chain in problem.chain_columns
    ]
    for some, others in itertools.combinations(intercepts, 2):
        for pair in itertools.product(some, others):
            (first, first_z), (second, second_z) = (problem.columns[column] for column in pair)
            size, ends = first.levels + second.levels, (first.codes, first.levels + second.codes)
            links = sparse.coo_array((np.ones(len(first.codes)), ends), (size, size))
            island = connected_components(links, directed=False)[1]
            cells = np.concatenate([np.arange(*problem.starts[column : column + 2]) for column in pair])
            change = np.repeat([1 / first_z[0], -1 / second_z[0]], [first.levels, second.levels])
            largest = np.argsort(-np.bincount(island[first.codes]), kind="stable")
            for each in largest if len(largest) > 1 else ():
                direction = np.zeros(problem.x.shape[1] + problem.starts[-1])
                direction[problem.x.shape[1] + cells] = change * (island == each)
                yield direction
