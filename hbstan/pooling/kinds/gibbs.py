"""Update the hyperparameters of several sets of groups, for the samplers that Stan cannot run."""

import numpy as np

from hbstan.arrays import Array
from hbstan.pooling.dirichlet.hyperparameters import Hyperparameters
from hbstan.pooling.dirichlet.hyperprior import Hyperprior, Layout
from hbstan.pooling.dirichlet.scaled import log_scaled_density, newton_base, scaled_draws
from hbstan.pooling.kinds.pools import Pooled

_BLOCK_LEVELS = 40  # more, accepted together, would seldom be
_WIDEST_STEP = 4.0  # in a log concentration, whose upper tail is long
_WIDENED = 0.92  # a proposal's shapes, so that its tails are no shorter than the posterior's


def redraw(
    pooled: Pooled, prior: Hyperprior, values: Hyperparameters, rng: np.random.Generator
) -> tuple[Hyperparameters, Array]:
    """Metropolis updates of each set's hyperparameters, given as (sets, ...), and each set's log likelihood."""
    layout = prior.layout
    if prior.fixed_base is None:
        values = Hyperparameters(_redraw_base(pooled, prior, values, rng), values.log_concentration)
    likelihood = pooled.log_likelihood(values)
    if prior.fixed_concentration is not None:
        return values, likelihood.sum(axis=1)
    density = likelihood + prior.log_density(values.log_base, values.log_concentration)
    for propose in [_with_the_base_held] * 2 + [_with_rare_shapes_held] * (prior.fixed_base is None):
        proposal = propose(pooled, values, rng)
        proposed = pooled.log_likelihood(proposal)
        proposed_density = proposed + prior.log_density(proposal.log_base, proposal.log_concentration)
        accept = proposed_density > density - rng.standard_exponential(density.shape)
        values = Hyperparameters(
            np.where(accept[:, layout.table], proposal.log_base, values.log_base),
            np.where(accept, proposal.log_concentration, values.log_concentration),
        )
        likelihood, density = np.where(accept, proposed, likelihood), np.where(accept, proposed_density, density)
    return values, likelihood.sum(axis=1)


def _steps(information: Array, rng: np.random.Generator) -> Array:
    """That information is right if the groups differ a lot. Wider steps, now and then, serve when they are alike."""
    width = 3 / np.sqrt(2 + information)
    return width * (_WIDEST_STEP / width) ** rng.random(width.shape) ** 2 * rng.standard_normal(width.shape)


def _with_the_base_held(pooled: Pooled, values: Hyperparameters, rng: np.random.Generator) -> Hyperparameters:
    layout = pooled.grid.layout
    step = _steps(layout.sum(pooled.present[:, : layout.levels]) - pooled.present[:, layout.levels :], rng)
    return Hyperparameters(values.log_base, (values.log_concentration + step).clip(-200, 200))


def _with_rare_shapes_held(pooled: Pooled, values: Hyperparameters, rng: np.random.Generator) -> Hyperparameters:
    """Only the commonest level's shape moves. Where one level dominates, that is the direction that is least known."""
    layout, totals = pooled.grid.layout, pooled.level_total
    is_commonest = totals == np.maximum.reduceat(totals, layout.starts, axis=1)[:, layout.table]
    moved = values.log_base + is_commonest * _steps(pooled.present[:, layout.levels :], rng)[:, layout.table]
    log_growth = np.log(layout.sum(np.exp(moved)))
    return Hyperparameters(
        (moved - log_growth[:, layout.table]).clip(-300), (values.log_concentration + log_growth).clip(-200, 200)
    )


def _redraw_base(pooled: Pooled, prior: Hyperprior, values: Hyperparameters, rng: np.random.Generator) -> Array:
    """Within random blocks of each table's levels, which keep their shares of the whole."""
    layout, pseudocounts = prior.layout, prior.pseudocounts
    order = np.lexsort((rng.random(layout.levels), layout.table))
    parts = -(-layout.sizes[layout.table] // _BLOCK_LEVELS)
    block = (np.arange(layout.levels) - layout.starts[layout.table]) * parts // layout.sizes[layout.table]
    blocks = Layout(np.unique(layout.starts[layout.table] + block, return_counts=True)[1])

    def seen_from(log_base: Array) -> tuple[Array, Array, Array, Array]:
        """The logs within blocks; their density under a Dirichlet prior; and the proposal's centre and shapes."""
        point = Hyperparameters(log_base, values.log_concentration)
        within = blocks.log_normalised(log_base[:, order])
        slope, curvature = (each[:, order] + pseudocounts[order] for each in pooled.information(point))
        density = blocks.sum(pooled.terms(point)[:, order] + pseudocounts[order] * within)
        return within, density, newton_base(blocks, within, slope, curvature)[0], _WIDENED * curvature

    old, old_density, *forward = seen_from(values.log_base)
    proposal = np.empty_like(values.log_base)
    proposal[:, order] = (scaled_draws(blocks, forward[0], forward[1], rng) + values.log_base[:, order] - old).clip(
        -300
    )
    new, new_density, *backward = seen_from(proposal)
    log_odds = (
        new_density
        - old_density
        + log_scaled_density(blocks, old, *backward)
        - log_scaled_density(blocks, new, *forward)
    )
    is_kept = (log_odds < -rng.standard_exponential(log_odds.shape))[:, blocks.table]
    proposal[:, order] = np.where(is_kept, values.log_base[:, order], proposal[:, order])
    if prior.dirichlet is not None and not prior.on_spread:
        return proposal
    # The rest of the prior is not a product over the blocks, so it judges each table's move as a whole.
    after, before = (
        prior.log_density(each, values.log_concentration) - layout.sum(pseudocounts * each)
        for each in (proposal, values.log_base)
    )
    return np.where(
        (after > before - rng.standard_exponential(after.shape))[:, layout.table], proposal, values.log_base
    )
