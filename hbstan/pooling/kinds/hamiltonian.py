"""Move all kinds at once by Hamiltonian Monte Carlo, with the groups' assignments summed out.

Where kinds overlap, their members and their hyperparameters hold each other in place, so Gibbs sweeps take about a
hundred to cross the posterior. Here a kind is a row of log Dirichlet shapes, and last the log of its Gamma weight.
"""

import numpy as np
from scipy.special import entr

from hbstan import budgets
from hbstan.arrays import Array, blocks
from hbstan.mcmc.walkers import Walkers
from hbstan.pooling.dirichlet.hyperparameters import Hyperparameters
from hbstan.pooling.dirichlet.hyperprior import Hyperprior
from hbstan.pooling.kinds.partition_prior import PartitionPrior
from hbstan.pooling.kinds.pools import Pools
from hbstan.pooling.kinds.search import Mixture
from hbstan.pooling.kinds.slots import Slots

_NUDGE = 1e-4
_LEAST_CURVATURE = 0.5
_ACCEPTANCE = 0.75
_QUARTER_TURNS = 2.5  # the border between two kinds wanders further than the curvature suggests
_LEAST_OVERLAP = 4.0  # the entropy of the assignments


def is_worth_gliding(mixture: Mixture, prior: Hyperprior) -> bool:
    return (
        prior.fixed_base is None
        and prior.fixed_concentration is None
        and mixture.values.log_base.size <= budgets.SUMMED_OUT_SHAPES
        and entr(mixture.shares).sum() > _LEAST_OVERLAP
    )


class Glide:
    """Moves the slots that match a reference mixture's kinds, in coordinates whitened by the curvature there."""

    def __init__(
        self, pools: Pools, prior: Hyperprior, partition: PartitionPrior, reference: Mixture, rng: np.random.Generator
    ) -> None:
        self.pools, self.prior, self.partition, self.reference, self.rng = pools, prior, partition, reference, rng
        self.centre, self.step_size, self.tuned = self._rows(reference.values, np.log(reference.sizes)), 0.4, 0
        curvature, directions = np.linalg.eigh(self._curvature())
        width = np.abs(curvature).clip(_LEAST_CURVATURE) ** -0.5
        self.root, self.inverse_root = (directions * width).T, directions / width

    @np.errstate(all="ignore")
    def step(self, slots: Slots, tunes: bool) -> Slots:
        positions = slots.matching(self.reference)
        moving, log_rest = slots.taken(positions), slots.emptied(positions).log_totals()

        def density(z: Array) -> tuple[Array, Array]:
            loss, gradient = self._loss(self._rows_at(z), log_rest)
            return loss, gradient @ self.root.T

        start = (self._rows(moving.values, moving.log_weight) - self.centre).reshape(len(positions), -1)
        walkers = Walkers(density, start @ self.inverse_root, self.rng, self.step_size, in_teams=False)
        walkers.length *= _QUARTER_TURNS
        surplus = walkers.move()["acceptance_rate"].mean() - _ACCEPTANCE
        if tunes:
            self.tuned += 1
            self.step_size = np.clip(self.step_size * np.exp(surplus / self.tuned**0.6), 0.2, 1.6)
        moved = slots.replaced(positions, self._slots(self._rows_at(walkers.z)))
        return slots.unless((moved.matching(self.reference) == positions).all(axis=1), moved)

    def _rows(self, values: Hyperparameters, log_weight: Array) -> Array:
        log_shapes = values.log_base + values.log_concentration[..., self.prior.layout.table]
        return np.concatenate([log_shapes, log_weight[..., None]], axis=-1)

    def _rows_at(self, z: Array) -> Array:
        return self.centre + (z @ self.root).reshape(-1, *self.centre.shape)

    def _slots(self, rows: Array) -> Slots:
        log_base = self.prior.layout.log_normalised(rows[..., :-1])
        log_concentration = (rows[..., :-1] - log_base)[..., self.prior.layout.starts]
        return Slots.of(self.pools, Hyperparameters(log_base, log_concentration), rows[..., -1])

    def _loss(self, rows: Array, log_rest: Array) -> tuple[Array, Array]:
        """Each chain's negative log density and its gradient, given what the other slots add to each group's."""
        layout, slots = self.prior.layout, self._slots(rows)
        values, log_weight, scores = slots.values, slots.log_weight, slots.scores
        log_total = np.logaddexp(slots.log_totals(), log_rest)
        shares, flat = np.exp((scores - log_total[:, None]).clip(-100)), values.reshaped(log_weight.size)
        slope = self.pools.pooled(shares.reshape(len(flat), -1)).slope(flat)
        log_prior, by_shape = self._log_prior(flat)
        by_shape += slope[:, : layout.levels] - flat.base * slope[:, layout.levels + layout.table]
        log_prior = log_prior.reshape(log_weight.shape) + self.partition.log_weight_density(log_weight)
        density = log_total.sum(axis=1) + log_prior.sum(axis=1)
        by_weight = shares.sum(axis=2) + self.partition.prior_count - np.exp(log_weight)
        gradient = np.column_stack([by_shape, by_weight.ravel()])
        return -density, -gradient.reshape(len(rows), -1)

    def _log_prior(self, values: Hyperparameters) -> tuple[Array, Array]:
        """And its gradient, which need only be close: the Metropolis test uses the density."""
        prior, layout, base = self.prior, self.prior.layout, values.base
        density, above = (prior.log_density(values.log_base, values.log_concentration + by) for by in (0, _NUDGE))
        pull = np.ones_like(base)
        if prior.on_spread:
            evenness = layout.sum(base * (1 - base)).clip(1e-100)[:, layout.table]
            pull += 2 * (1 - evenness - base) / evenness
        pull *= np.nan_to_num((above - density) / _NUDGE)[:, layout.table]
        return density.sum(axis=1), prior.pseudocounts + base * (pull - layout.sum(prior.pseudocounts)[layout.table])

    def _curvature(self) -> Array:
        size, log_total = self.centre.size, self._slots(self.centre[None]).log_totals()
        held = self.reference.shares.sum(axis=0).clip(1e-12, 1 - 1e-12)  # strays hold the rest of each group
        log_rest = log_total + np.log(1 / held - 1)
        nudged = self.centre + _NUDGE * np.eye(size + 1, size).reshape(-1, *self.centre.shape)
        width = len(self.centre) * (self.pools.groups + self.pools.nodes)
        gradients = np.vstack([self._loss(nudged[rows], log_rest)[1] for rows in blocks(size + 1, width)])
        change = (gradients[:-1] - gradients[-1]) / _NUDGE
        return (change + change.T) / 2
