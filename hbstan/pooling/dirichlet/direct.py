"""Sample many tables' hyperparameters side by side, each by its own independence Metropolis chains.

With a handful of classes and many rows, a table's base is pinned down at a high concentration and loose at a low one.
One NUTS step size must suit the tightest such funnel of all the tables. Here each table has a proposal that follows its
own: a concentration from a grid, and then a base from a scaled Dirichlet fitted at that concentration.
"""

from dataclasses import dataclass

import numpy as np
from scipy.special import log_softmax

from hbstan.arrays import Array, blocks, side_by_side
from hbstan.mcmc.independence import WARMUP, independence_chains
from hbstan.mcmc.sampling import Settings
from hbstan.pooling.dirichlet.hyperprior import Hyperprior
from hbstan.pooling.dirichlet.likelihood import Statistics
from hbstan.pooling.dirichlet.scaled import log_scaled_density, newton_base, scaled_draws
from hbstan.pooling.dirichlet.whitening import Mode

# Of the concentration, in its approximate sds: fine in the middle, and reaching far into the tails.
_GRID = 2 * np.sinh(np.linspace(-3.7, 3.7, 37))
_REACH = 25  # in its log, at most
_CELLS_PER_STEP = 8
_NEWTON_STEPS = 3
_LEAST_ACCEPTANCE = 0.3


@dataclass(frozen=True)
class Proposal:
    """Along the first axis, the points of each table's own grid."""

    prior: Hyperprior
    log_concentration: Array
    log_centre: Array  # of the base
    log_shape: Array
    log_mass: Array

    def draws(self, size: int, rng: np.random.Generator) -> tuple[Array, Array, Array]:
        """The log base, the log concentration, and each table's log density of the two."""
        layout, tables = self.prior.layout, np.arange(self.prior.layout.tables)
        middles = (np.arange((len(_GRID) - 1) * _CELLS_PER_STEP) + 0.5) / _CELLS_PER_STEP
        log_width = np.log(np.diff(self.log_concentration, axis=0) / _CELLS_PER_STEP).repeat(_CELLS_PER_STEP, axis=0)
        log_chance = log_softmax(_between(self.log_mass, middles[:, None]) + log_width, axis=0)
        cell = np.column_stack([rng.choice(len(middles), size, p=chance) for chance in np.exp(log_chance.T)])
        place = (cell + rng.random(cell.shape)) / _CELLS_PER_STEP
        log_base, log_density = (
            _between(self.log_centre, place[:, layout.table]),
            (log_chance - log_width)[cell, tables],
        )
        if self.prior.fixed_base is None:
            shape = np.exp(_between(self.log_shape, place[:, layout.table]))
            log_centre, log_base = log_base, scaled_draws(layout, log_base, shape, rng)
            log_density += log_scaled_density(layout, log_base, log_centre, shape)
        return log_base, _between(self.log_concentration, place), log_density


def _between(values: Array, place: Array) -> Array:
    """Each column of a grid's values, at fractional rows."""
    below, columns = place.astype(np.intp), np.arange(values.shape[1])
    return values[below, columns] + (place - below) * np.diff(values, axis=0)[below, columns]


def _log_posterior(statistics: Statistics, prior: Hyperprior, log_base: Array, log_concentration: Array) -> Array:
    return statistics.log_likelihood(log_base, log_concentration) + prior.log_density(log_base, log_concentration)


def find_proposal(statistics: Statistics, prior: Hyperprior, mode: Mode) -> Proposal:
    """From the middle of the grid outwards, each point starting from the last."""
    layout, middle = prior.layout, len(_GRID) // 2
    log_concentration = prior.log_concentration(mode.free, mode.log_base) + _REACH * np.tanh(
        np.outer(_GRID, mode.free_sd) / _REACH
    )
    log_centre, shape = (
        np.tile(mode.log_base, (len(log_concentration), 1)),
        np.ones((len(log_concentration), layout.levels)),
    )
    if prior.fixed_base is not None:
        return Proposal(
            prior,
            log_concentration,
            log_centre,
            shape,
            _log_posterior(statistics, prior, log_centre, log_concentration),
        )
    for point in (middle, *range(middle + 1, len(log_concentration)), *range(middle - 1, -1, -1)):
        log_base = log_centre[point - np.sign(point - middle)]
        for _ in range(_NEWTON_STEPS):
            log_base, shape[point] = _newton_step(statistics, prior, log_base, log_concentration[point])
        log_centre[point] = log_base
    # A rare level's tail is longer than its curvature says. Many levels can afford less widening each.
    shape *= 1 - 0.5 / np.sqrt(layout.sizes[layout.table])
    at_centre = log_scaled_density(layout, log_centre, log_centre, shape)
    return Proposal(
        prior,
        log_concentration,
        log_centre,
        np.log(shape),
        _log_posterior(statistics, prior, log_centre, log_concentration) - at_centre,
    )


def _newton_step(
    statistics: Statistics, prior: Hyperprior, log_base: Array, log_concentration: Array
) -> tuple[Array, Array]:
    """The next base, and its levels' curvatures."""
    slope, curvature = (each + prior.pseudocounts for each in statistics.information(log_base, log_concentration))
    return newton_base(prior.layout, log_base, slope, curvature)[0], curvature


def sample(statistics: Statistics, proposal: Proposal, settings: Settings, thin: int) -> tuple[Array, Array, Array]:
    """Draws of the log base and the log concentration, chain after chain, and each table's log posterior."""
    prior, layout = proposal.prior, proposal.prior.layout

    def chain(number: int) -> tuple[Array, Array, Array]:
        rng, parts = settings.rng(thin, number), []
        for block in blocks(WARMUP + thin * settings.draws, layout.levels):
            *drawn, log_density = proposal.draws(block.stop - block.start, rng)
            parts.append((*drawn, log_density, _log_posterior(statistics, prior, *drawn)))
        log_base, log_concentration, log_density, lp = map(np.concatenate, zip(*parts))
        held = independence_chains(lp - log_density, rng)[WARMUP::thin]
        log_base = np.take_along_axis(log_base, held[:, layout.table], axis=0).clip(-300)
        return log_base, np.take_along_axis(log_concentration, held, axis=0), np.take_along_axis(lp, held, axis=0)

    log_base, log_concentration, lp = map(np.concatenate, zip(*side_by_side(chain, range(settings.chains))))
    return log_base, log_concentration, lp


def few_draws(
    statistics: Statistics, proposal: Proposal, size: int, rng: np.random.Generator
) -> tuple[Array, Array, float]:
    """The log base and the log concentration; and how far off a typical one of them is, in posterior sds.

    Where a table's weights are nearly even, Metropolis corrects its draws. With many levels they never are, although
    each level's error is small. Those stay as proposed, and the weights' variance is the sum of the squared errors.
    """
    prior, layout = proposal.prior, proposal.prior.layout

    def weighed(work: tuple[slice, np.random.Generator]) -> tuple[Array, Array, Array]:
        *drawn, log_density = proposal.draws(work[0].stop - work[0].start, work[1])
        return drawn[0], drawn[1], _log_posterior(statistics, prior, *drawn) - log_density

    parts = list(blocks(WARMUP + size, layout.levels))
    log_base, log_concentration, log_weight = map(
        np.concatenate, zip(*side_by_side(weighed, zip(parts, rng.spawn(len(parts)))))
    )
    held = independence_chains(log_weight, rng)[WARMUP:]
    is_corrected = (np.diff(held, axis=0) > 0).mean(axis=0) > _LEAST_ACCEPTANCE
    held[:, ~is_corrected] = np.arange(WARMUP, WARMUP + size)[:, None]
    error = np.sqrt(log_weight[:, ~is_corrected].var(axis=0).sum() / layout.levels)
    log_base = np.take_along_axis(log_base, held[:, layout.table], axis=0).clip(-300)
    return log_base, np.take_along_axis(log_concentration, held, axis=0), float(error)
