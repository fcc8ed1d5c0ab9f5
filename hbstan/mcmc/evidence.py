"""The marginal likelihood from posterior draws, by bridge sampling (Meng and Wong 1996)."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NoReturn

import numpy as np
from scipy.special import expit, logsumexp

from hbstan.arrays import Array, evenly
from hbstan.errors import OptionError
from hbstan.mcmc.convergence import convergence
from hbstan.mcmc.sampling import Settings

LARGEST_ERROR = 0.5
_DRAWS_PER_PARAMETER = 15  # with fewer, the proposal fits them too badly for the error to be trusted


@dataclass(frozen=True)
class Evidence:
    """A log marginal likelihood, and its Monte Carlo variance. Those of independent parts add."""

    estimate: float = 0
    variance: float = 0

    def __add__(self, other: Evidence) -> Evidence:
        return Evidence(self.estimate + other.estimate, self.variance + other.variance)


def no_evidence(reason: str) -> NoReturn:
    raise OptionError(f"There is no evidence to report: {reason}.")


def with_fixed(learnt: Array, is_learnt: Array, point: Array) -> Array:
    """Whole points, from rows of their learnt parameters and any one point that holds the fixed ones."""
    every = np.tile(point, (len(learnt), 1))
    every[:, is_learnt] = learnt
    return every


def bridged(
    draws: Array,
    log_density: Callable[[Array], Array],
    settings: Settings,
    stream: int = 0,
    most: int = 4000,
    of_draws: Callable[[Array], Array] | None = None,
) -> Evidence:
    """From (draws, parameters), chain after chain, and their normalised joint density with the data.

    The first half of each chain shapes a proposal, and the second half is weighed against as many draws from it.
    If there are further parameters, `log_density` draws them from a proposal of its own and divides by that one's
    density, and `of_draws` does the same for the values that they have in these rows of the draws.
    """
    from scipy.stats import multivariate_t  # slower to import than a small fit is to run

    if not draws.shape[1]:
        return Evidence(float(log_density(draws[:1])[0]))
    size, chains = draws.shape[1], settings.chains if len(draws) % settings.chains == 0 else 1
    if len(draws) < _DRAWS_PER_PARAMETER * size + 100:
        no_evidence(f"{len(draws):,} draws are too few for {size:,} parameters. Fit again with a larger n_draws")
    first, second = np.array_split(np.arange(len(draws)).reshape(chains, -1), 2, axis=1)
    shaping, rows = draws[first.ravel()], second[:, evenly(second.shape[1], most // chains)].ravel()
    centre, root = shaping.mean(axis=0), np.linalg.cholesky(np.cov(shaping.T).reshape(size, size))
    proposal = multivariate_t(np.zeros(size), df=3 + 3 * size)
    proposed = proposal.rvs(len(rows), settings.rng(30, stream)).reshape(-1, size)
    with np.errstate(all="ignore"):  # a proposal may lie where the density vanishes
        ours = log_density(draws[rows]) if of_draws is None else of_draws(rows)
        theirs = np.nan_to_num(log_density(centre + proposed @ root.T), nan=-np.inf, neginf=-np.inf)
    ours = ours - proposal.logpdf(np.linalg.solve(root, (draws[rows] - centre).T).T)
    theirs = theirs - proposal.logpdf(proposed)
    estimate = float(np.median(ours))
    for _ in range(200):
        estimate += logsumexp(-np.logaddexp(0, estimate - theirs)) - logsumexp(-np.logaddexp(0, ours - estimate))
    # Frühwirth-Schnatter (2004), with the posterior's part counted in effective draws.
    of_theirs, of_ours = expit(theirs - estimate), expit(estimate - ours)
    effective = np.fmin(convergence(of_ours.reshape(chains, -1, 1))[0, 1], len(ours))
    variance = of_theirs.var() / of_theirs.mean() ** 2 / len(theirs) + of_ours.var() / of_ours.mean() ** 2 / effective
    return Evidence(float(estimate + np.log(root.diagonal()).sum()), float(variance))
