"""Right answers that share no code with hbstan: quadrature and enumeration."""

import math
from collections import Counter
from pathlib import Path

import numpy as np
from scipy import stats
from scipy.special import expit, gammaln, logsumexp

from hbstan.engine.run import run


def assert_within_error(draws, expected, errors=4.5, slack=0.0):
    """The mean of (chains, draws) is within a few Monte Carlo standard errors, plus the reference's own error."""
    from arviz_stats.base import array_stats

    draws = np.asarray(draws, dtype=float)
    draws = draws.reshape(4, -1) if draws.ndim == 1 else draws
    assert abs(draws.mean() - expected) <= errors * float(array_stats.mcse(draws)) + slack


def probability_error(p, model):
    """Four and a half standard errors of a probability estimated from the model's draws."""
    return 4.5 * np.sqrt(p * (1 - p) / model.diagnostics().table["ess_bulk"].min())


def default_prior(logit, log_concentration):
    spread = np.exp(-0.5 * log_concentration) / np.sqrt(expit(logit) * expit(-logit))
    return stats.t.logpdf(logit, 3, 0, 5) + stats.t.logpdf(spread, 3) + np.log(spread)


class RateGrid:
    """The beta-binomial posterior on a grid of logit base by log concentration."""

    def __init__(self, successes, trials, log_prior=default_prior, width=3.0):
        centre = np.log(successes.sum() / (trials - successes).sum())
        self.logit, self.log_concentration = np.meshgrid(
            centre + np.linspace(-width, width, 201), np.arange(0.04, 22, 0.08)
        )
        self.base, self.concentration = expit(self.logit), np.exp(self.log_concentration)
        self.a, self.b = self.base * self.concentration, (1 - self.base) * self.concentration
        self.each = np.array([stats.betabinom.logpmf(y, n, self.a, self.b) for y, n in zip(successes, trials)])
        self.log_prior = log_prior(self.logit, self.log_concentration)

    def mean(self, values, without=None):
        density = self.log_prior + self.each.sum(axis=0) - (0 if without is None else self.each[without])
        return (np.exp(density - logsumexp(density)) * values).sum()


def set_partitions(size):
    partitions = [(0,)]
    for _ in range(size - 1):
        partitions = [(*each, label) for each in partitions for label in range(max(each) + 2)]
    return partitions


def log_crp(partition, concentration):
    return sum(math.log(concentration) + math.lgamma(size) for size in Counter(partition).values())


def log_two_level_evidence(counts):
    """Of (groups, 2) counts in a given order, under a uniform base and an Exponential(1) concentration."""
    base, log_c = np.meshgrid((np.arange(200) + 0.5) / 200, np.arange(-12, 4, 0.05))
    c = np.exp(log_c)
    density = log_c - c + np.log(0.05 / 200)
    for first, second in counts:
        density = density + gammaln(c) - gammaln(c + first + second) + gammaln(c * base + first) - gammaln(c * base)
        density = density + gammaln(c * (1 - base) + second) - gammaln(c * (1 - base))
    return logsumexp(density)


def log_many_level_evidence(counts):
    """As `log_two_level_evidence`, of small counts of any number of levels, with a LogNormal(3, 1) concentration.

    The likelihood is a polynomial in the base, and a uniform base's moments are ratios of factorials.
    """
    log_c, levels, by_degree = np.arange(-2, 9, 0.05), counts.shape[1], np.ones(1)
    for column in counts.T:
        own = np.polynomial.polynomial.polyfromroots([-before for count in column for before in range(count)])
        by_degree = np.convolve(by_degree, own * np.exp(gammaln(np.arange(len(own)) + 1)))
    degree = np.flatnonzero(by_degree)
    terms = np.log(by_degree[degree]) + gammaln(levels) - gammaln(levels + degree) + degree * log_c[:, None]
    totals = sum(gammaln(np.exp(log_c) + total) - gammaln(np.exp(log_c)) for total in counts.sum(axis=1))
    return logsumexp(logsumexp(terms, axis=1) - totals + stats.norm.logpdf(log_c, 3, 1)) + np.log(0.05)


def chance_together(partitions, log_weights):
    weights = np.exp(np.array(log_weights) - logsumexp(log_weights))
    return sum(weight * np.equal.outer(each, each) for weight, each in zip(weights, partitions))


def run_plain(name, data):
    """Draws of a textbook Stan program, each as (chains, draws, ...)."""
    arguments = "method=sample num_warmup=700 num_samples=1500 adapt delta=0.97"
    return run(Path(__file__).parent / "stan" / f"{name}.stan", arguments, data, [{}] * 4, seed=1)


def assert_same_mean(ours, theirs):
    from arviz_stats.base import array_stats

    assert_within_error(ours, np.mean(theirs), slack=4.5 * float(array_stats.mcse(np.asarray(theirs))))
