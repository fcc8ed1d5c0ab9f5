"""Learn rates of nested groups, with covariates and an offset."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import expit, log_expit, logit

from hbstan import budgets
from hbstan.arrays import Array, distinct, evenly, log_gamma_draws
from hbstan.mcmc import sampling
from hbstan.mcmc.draws import Run
from hbstan.pooling.dirichlet.hyperparameters import from_the_prior, node_data
from hbstan.pooling.dirichlet.hyperprior import Hyperprior
from hbstan.pooling.dirichlet.rising import log_beta_binomial, pooled_nodes


@dataclass(frozen=True)
class RateDraws:
    """Draws along the first axis. A flat model has one logit, no coefficients and one concentration."""

    logits: Array  # the base, then the outer groups, tier by tier
    coef: Array
    log_concentration: Array  # per tier, outermost first


@dataclass(frozen=True)
class Structure:
    """Positions of parents count the root as 0 and the outer groups from 1."""

    tier_parents: list[Array]  # for each outer tier, its groups' parents
    parent: Array  # of each innermost group
    design: Array
    offset: Array

    @property
    def tier_starts(self) -> Array:
        return np.cumsum([1, *map(len, self.tier_parents)])


@dataclass(frozen=True)
class _Pilot:
    """A rough Gaussian fit, used only to choose the parameterisation."""

    estimate: Array
    information: Array
    coef: Array
    coef_root: Array
    typical_design: Array  # where the data determine the rate best
    log_precision: Array  # per tier: log(1 / spread**2)
    log_precision_sd: Array


def fit_structured(
    successes: Array,
    trials: Array,
    structure: Structure,
    prior: Hyperprior,
    scale: float,
    settings: sampling.Settings,
    names: Sequence[str],
) -> tuple[RateDraws, Run]:
    """`names` label the logits, the coefficients and the concentrations, in that order."""
    if not trials.any():
        return _prior_draws(structure, prior, scale, settings), from_the_prior()
    data = stan_data(successes, trials, structure, prior, scale)
    watched = np.ones(len(names), dtype=bool)
    watched[0] = prior.fixed_base is None
    watched[-data["D"] - 1 :] = prior.fixed_concentration is None

    def drawn(output: sampling.Output) -> RateDraws:
        return RateDraws(output["logits"], output.get("coef", output["logits"][:, :0]), output["log_concentration"])

    def monitor(output: sampling.Output) -> tuple[Sequence[str], Array]:
        draws = drawn(output)
        values = np.hstack([draws.logits, draws.coef, draws.log_concentration])
        return [name for name, watch in zip(names, watched) if watch], values[:, watched]

    plain = not data["N"] and prior.fixed_concentration is None and data["map"][-1].max() < 0.15
    attempts = (sampling.WHITENED if plain else sampling.Attempt(250, 0.85), *sampling.CAREFUL)
    start = sampling.near_origin(data["P"] + data["N"])
    output, run = sampling.sample("structured_rates", data, start, monitor, settings, attempts)
    return drawn(output), run


def child_logits(logits: Array, log_concentration: Array, rng: np.random.Generator) -> Array:
    """The logits of rates drawn from Betas about these."""
    concentration = np.exp(log_concentration).clip(max=1e14)
    yes, no = (log_gamma_draws(concentration * expit(side), rng) for side in (logits, -logits))
    return (yes - no).clip(-600, 600)


def _prior_draws(structure: Structure, prior: Hyperprior, scale: float, settings: sampling.Settings) -> RateDraws:
    rng = settings.rng()
    log_base, innermost = prior.draws(settings.total, rng)
    outer = [prior.concentration_draws(log_base, rng) for _ in structure.tier_parents]
    logits = log_base[:, :1] - log_base[:, 1:]
    for parents, log_concentration in zip(structure.tier_parents, outer):
        logits = np.hstack([logits, child_logits(logits[:, parents], log_concentration, rng)])
    coef = rng.normal(0, scale, (settings.total, structure.design.shape[1]))
    return RateDraws(logits, coef, np.hstack([*outer, innermost]))


def stan_data(successes: Array, trials: Array, structure: Structure, prior: Hyperprior, scale: float) -> dict[str, Any]:
    pilot = _pilot(successes, trials, structure, prior, scale)
    first, cell = distinct(structure.parent, structure.offset, *structure.design.T)
    pooled = 4 * len(first) <= len(cell)  # a cell's nodes cost about as much as four groups
    counts, owners = [trials], [np.full(len(cell), 2 * (len(first) if pooled else len(cell)))]
    if pooled:
        counts, owners = [*counts, successes, trials - successes], [*owners, cell, cell + len(first)]
    else:
        first = cell = np.arange(len(cell))
    nodes = pooled_nodes(np.concatenate(owners), np.concatenate(counts))
    centre, matrix = _map(pilot, prior)
    return {
        "D": len(structure.tier_parents),
        "N": len(pilot.estimate) - 1,
        "tier_start": structure.tier_starts,
        "parent": np.concatenate([*structure.tier_parents, []]).astype(int) + 1,
        "estimate": pilot.estimate[1:],
        "information": pilot.information[1:],
        "G": len(first),
        "C": structure.design.shape[1],
        "cell_parent": structure.parent[first] + 1,
        "x": structure.design[first],
        "shift": structure.offset[first],
        "successes": np.bincount(cell, successes),
        "failures": np.bincount(cell, trials - successes),
        **node_data(nodes, 2 * len(first)),
        "pooled": int(pooled),
        "P": matrix.shape[1],
        "centre": centre,
        "map": matrix,
        "log_jacobian": np.linalg.slogdet(matrix[matrix.any(axis=1)])[1],
        "scale": scale,
        **prior.stan_data(),
    }


def _map(pilot: _Pilot, prior: Hyperprior) -> tuple[Array, Array]:
    base, base_sd = pilot.estimate[0], (pilot.information[0] + 0.25) ** -0.5
    if prior.fixed_base is not None:
        base, base_sd = logit(prior.fixed_base[0]), 0
    free, free_sd = pilot.log_precision, pilot.log_precision_sd
    if prior.fixed_concentration is not None:
        free = np.full(len(free), np.log(prior.fixed_concentration[0].clip(max=1e18)))
        free_sd = 0 * free_sd
    elif not prior.on_spread:
        free = free - log_expit(base) - log_expit(-base)
    covariates = slice(1, 1 + len(pilot.coef))
    matrix = np.diag(np.concatenate([[base_sd], 0 * pilot.coef, free_sd]))
    matrix[covariates, covariates] = pilot.coef_root
    if prior.fixed_base is None:
        matrix[0, covariates] = -pilot.typical_design @ pilot.coef_root
    return np.concatenate([[base], pilot.coef, free]), matrix[:, matrix.any(axis=0)]


def _pilot(successes: Array, trials: Array, structure: Structure, prior: Hyperprior, scale: float) -> _Pilot:
    design, starts = structure.design, structure.tier_starts
    overall = (successes.sum() + 0.5) / (trials.sum() + 1)
    logits, coef = np.full(starts[-1], logit(overall)), np.zeros(design.shape[1])
    variance = np.full(len(structure.tier_parents), 0.3)
    for step in range(24):
        rate = expit(logits[structure.parent] + design @ coef + structure.offset).clip(1e-14, 1 - 1e-14)
        if step % 6 == 0 or step == 23:
            log_concentration, sd = _concentration(successes, trials, rate, prior)
        damping = 1 / (1 + (trials - 1).clip(0) / (np.exp(log_concentration) + 1))
        weight, score = trials * rate * (1 - rate) * damping, (successes - trials * rate) * damping
        if step % 2:  # the coefficients and the groups take turns
            typical_design = weight @ design / (weight.sum() + 1e-9)
            centred = design - typical_design
            covariance = np.linalg.inv(centred.T @ (centred * weight[:, None]) + np.eye(len(coef)) / scale**2)
            coef += (covariance @ (centred.T @ score - coef / scale**2)).clip(-1, 1)
            continue
        information = np.bincount(structure.parent, weight, starts[-1]) + 1e-9
        estimate = logits + (np.bincount(structure.parent, score, starts[-1]) / information).clip(-2, 2)
        logits, informed = _smooth(structure, estimate, information, variance, logit(overall))
    typical = expit(logits[0]) * expit(-logits[0])
    log_precision = np.append(-np.log(variance), log_concentration + np.log(typical))
    spread = np.append(np.sqrt(2 / (informed + 1)), sd)
    return _Pilot(
        np.append(logits[0], estimate[1:]),
        information,
        coef,
        np.linalg.cholesky(covariance),
        typical_design,
        log_precision,
        spread,
    )


def _smooth(
    structure: Structure, estimate: Array, information: Array, variance: Array, overall: float
) -> tuple[Array, Array]:
    """Pass estimates up the tree and shrink them on the way down, updating the three arrays in place."""
    starts = structure.tier_starts
    tiers = [(tier, slice(*starts[tier : tier + 2]), parents) for tier, parents in enumerate(structure.tier_parents)]
    for tier, rows, parents in reversed(tiers):
        weight = 1 / (variance[tier] + 1 / information[rows])
        above = np.unique(parents)
        information[above] = np.bincount(parents, weight)[above]
        estimate[above] = np.bincount(parents, weight * estimate[rows])[above] / information[above]
    logits, informed = np.empty(len(estimate)), np.empty(len(tiers))
    logits[0] = (information[0] * estimate[0] + 0.25 * overall) / (information[0] + 0.25)
    for tier, rows, parents in tiers:
        trust = 1 - 1 / (1 + variance[tier] * information[rows])
        step = trust * (estimate[rows] - logits[parents])
        logits[rows] = logits[parents] + step
        variance[tier] = (step @ step + variance[tier]) / (trust.sum() + 0.5)
        informed[tier] = trust @ trust
    variance.clip(1e-6, 25, out=variance)
    return logits, informed


def _concentration(successes: Array, trials: Array, rate: Array, prior: Hyperprior) -> tuple[float, float]:
    """The mean and sd of the innermost log concentration on a grid, refined once."""
    if prior.fixed_concentration is not None:
        return float(np.log(prior.fixed_concentration[0].clip(max=1e18))), 0.0
    rows = evenly(len(rate), budgets.GROUPS_FOR_A_START)
    log_base = np.log([[rate.mean(), 1 - rate.mean()]])
    grid = np.arange(-6.0, 26.0) + max(prior.log_minimum + 6, 0)
    for _ in range(2):
        fit = log_beta_binomial(successes[rows], trials[rows], rate[rows], np.exp(grid)[:, None]).sum(axis=1)
        density = fit + prior.log_density(np.repeat(log_base, len(grid), axis=0), grid[:, None])[:, 0]
        weight = np.exp(density - density.max())
        mean = np.average(grid, weights=weight)
        sd = np.sqrt(np.average((grid - mean) ** 2, weights=weight))
        if sd > 0.5:
            break
        grid = mean + np.linspace(-1, 1, 25)
    return float(mean), float(max(sd, np.sqrt(2 / len(rows))) * np.sqrt(len(rows) / len(rate)))
