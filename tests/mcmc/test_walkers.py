"""Walkers in Neal's funnel, whose neck is too sharp for their steps."""

import numpy as np
from scipy import stats

from hbstan.mcmc.walkers import Walkers

WALKERS, NECK = 40_000, -2


def funnel(z):
    """x ~ Normal(0, 1) and y ~ Normal(0, exp(x))."""
    x, y = z.T
    squares = (y * np.exp(-x)) ** 2
    return (x**2 + squares) / 2 + x, np.column_stack([x - squares + 1, y * np.exp(-2 * x)])


def moved_from_exact_draws(retry):
    rng = np.random.default_rng(0)
    x, standard = rng.normal(size=(2, WALKERS))
    walkers = Walkers(funnel, np.column_stack([x, standard * np.exp(x)]), rng, step=0.45)
    divergences = sum(walkers.move(retry)["diverging"].sum() for _ in range(10))
    return x, walkers.z, divergences


def test_retrying_divergent_moves_keeps_the_posterior_and_frees_the_neck():
    start, z, divergences = moved_from_exact_draws(retry=True)
    for standard in (z[:, 0], z[:, 1] * np.exp(-z[:, 0])):
        assert stats.kstest(standard, "norm").pvalue > 1e-4
    assert stats.binomtest(int((z[:, 0] < NECK).sum()), WALKERS, stats.norm.cdf(NECK)).pvalue > 1e-4

    _, without, more_divergences = moved_from_exact_draws(retry=False)
    assert (z[start < NECK, 0] < NECK).mean() < (without[start < NECK, 0] < NECK).mean() / 2
    # The neck has no end, so the finer steps fail too, and that is still reported.
    assert 0 < divergences < more_divergences / 5
