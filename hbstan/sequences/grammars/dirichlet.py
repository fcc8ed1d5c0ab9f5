"""Dirichlet distributions side by side. `group` says which one each entry belongs to, and numbers them from 0."""

import numpy as np
from scipy import sparse
from scipy.special import gammaln

from hbstan.arrays import Array, log_gamma_draws


def log_beta(shape: Array, group: Array) -> float:
    """The log of the product of their normalising constants."""
    return float(gammaln(shape).sum() - gammaln(np.bincount(group, shape)).sum())


def means(shape: Array, group: Array) -> Array:
    return shape / np.bincount(group, shape)[group]


def log_moments(shape: Array, group: Array, powers: sparse.csr_array) -> Array:
    """For each row of `powers`, the log of the expected product of the probabilities to those powers."""

    def log_rising(shapes: Array, counts: sparse.csr_array) -> Array:
        entries = counts.tocoo()
        logs = gammaln(shapes[entries.col] + entries.data) - gammaln(shapes[entries.col])
        return np.bincount(entries.row, logs, counts.shape[0])

    return log_rising(shape, powers) - log_rising(np.bincount(group, shape), powers @ membership(group))


def membership(group: Array) -> sparse.csr_array:
    """(entries, groups)."""
    return sparse.csr_array((np.ones(len(group)), group, np.arange(len(group) + 1)))


def log_totals(logs: Array, group: Array) -> Array:
    """Each group's log of a sum, as (groups, points) from (entries, points)."""
    order = np.argsort(group, kind="stable")
    largest = np.maximum.reduceat(logs[order], np.searchsorted(group[order], np.arange(group.max() + 1)))
    return largest + np.log(membership(group).T @ np.exp(logs - largest[group]))


def log_normalised(logs: Array, group: Array) -> Array:
    return logs - log_totals(logs, group)[group]


def log_draws(shape: Array, group: Array, n: int, rng: np.random.Generator) -> Array:
    """(entries, n)."""
    return log_normalised(log_gamma_draws(np.broadcast_to(shape[:, None], (len(shape), n)), rng), group)
