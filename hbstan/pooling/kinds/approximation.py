"""An approximate posterior for the hyperparameters of each of several sets of groups, found by Newton's method."""

from dataclasses import dataclass

import numpy as np

from hbstan.arrays import Array
from hbstan.pooling.dirichlet.hyperparameters import Hyperparameters
from hbstan.pooling.dirichlet.hyperprior import Hyperprior
from hbstan.pooling.dirichlet.scaled import log_scaled_density, newton_base, scaled_draws
from hbstan.pooling.kinds.pools import Pooled
from hbstan.priors import LogitStudentT

_STANDARD_T = LogitStudentT(5, 0, 1)
_WIDEST = 2.0  # sd of a log concentration
_NUDGES = np.reshape([0, 0.05, 0.1], (3, 1, 1))  # upwards only, as a prior may have a minimum


@dataclass(frozen=True)
class Approximation:
    """The log concentration is Student's t. Given it, the base is a scaled Dirichlet whose centre follows it."""

    prior: Hyperprior
    centre: Hyperparameters
    shape: Array
    sd: Array
    drift: Array  # of each log base, with the log concentration

    @staticmethod
    def of(pooled: Pooled, prior: Hyperprior, steps: int, start: Hyperparameters | None = None) -> Approximation:
        found = _newton_step(pooled, prior, start or first_guess(pooled, prior))
        for _ in range(steps - 1):
            found = _newton_step(pooled, prior, found.centre)
        return found

    def _log_centre(self, log_concentration: Array) -> Array:
        if self.prior.fixed_concentration is not None:
            return self.centre.log_base
        moved = (log_concentration - self.centre.log_concentration).clip(-2, 2)
        return self.centre.log_base + self.drift * moved[:, self.prior.layout.table]

    def draw(self, rng: np.random.Generator) -> Hyperparameters:
        log_base, log_concentration = self.centre.log_base, self.centre.log_concentration
        if self.prior.fixed_concentration is None:
            log_concentration = (log_concentration + self.sd * rng.standard_t(_STANDARD_T.df, self.sd.shape)).clip(
                -200, 200
            )
        if self.prior.fixed_base is None:
            log_base = scaled_draws(self.prior.layout, self._log_centre(log_concentration), self.shape, rng).clip(-300)
        return Hyperparameters(log_base, log_concentration)

    def log_prior_ratio(self, values: Hyperparameters) -> Array:
        """For each set, the log of the prior density over this one's."""
        prior = self.prior
        ratio = prior.log_density(values.log_base, values.log_concentration)
        if prior.fixed_base is None:
            ratio -= log_scaled_density(
                prior.layout, values.log_base, self._log_centre(values.log_concentration), self.shape
            )
        if prior.fixed_concentration is None:
            standard = (values.log_concentration - self.centre.log_concentration) / self.sd
            ratio -= _STANDARD_T.log_density(standard) - np.log(self.sd)
        return ratio.sum(axis=1)


def first_guess(pooled: Pooled, prior: Hyperprior) -> Hyperparameters:
    """Between the pooled shares and the shares of groups that have each level, which suit alike and unlike groups."""
    layout, sets = prior.layout, len(pooled.weight)
    counts = np.sqrt(pooled.level_total * pooled.present[:, : layout.levels]) + prior.pseudocounts
    log_base = layout.log_normalised(
        np.log(counts if prior.fixed_base is None else np.tile(prior.fixed_base, (sets, 1)))
    )
    concentration = (
        layout.sizes + np.exp(prior.log_minimum) if prior.fixed_concentration is None else prior.fixed_concentration
    )
    return Hyperparameters(log_base, np.tile(np.log(concentration), (sets, 1)))


def _newton_step(pooled: Pooled, prior: Hyperprior, values: Hyperparameters) -> Approximation:
    """The concentration moves with the base following it, as a rare level's shape is known better than its share."""
    layout, log_base, log_concentration = prior.layout, values.log_base, values.log_concentration
    pseudocounts = np.append(prior.pseudocounts, layout.sum(prior.pseudocounts))
    (slope, total_slope), (shape, total_shape) = (
        np.split(each + pseudocounts, [layout.levels], axis=1) for each in pooled.information(values)
    )
    pull, stiffness, drift = layout.sum(slope), layout.sum(shape), np.zeros_like(log_base)
    if prior.fixed_base is None:
        log_base, log_pull = newton_base(layout, log_base, slope, shape)
        give = np.exp(log_base) / shape
        pull, stiffness = np.exp(log_pull), 1 / layout.sum(np.exp(log_base) * give)
        drift = give * stiffness[:, layout.table] - 1
    if prior.fixed_concentration is not None:
        return Approximation(prior, Hyperparameters(log_base, log_concentration), shape, np.ones_like(pull), drift)
    here, above, further = (prior.log_density(values.log_base, log_concentration + nudge) for nudge in _NUDGES)
    nudge = _NUDGES[1].item()
    gradient = total_slope * np.log(pull / total_slope) + (above - here) / nudge
    curvature = (stiffness - total_shape).clip(0) + ((2 * above - here - further) / nudge**2).clip(0) + _WIDEST**-2
    step = (log_concentration + (gradient / curvature).clip(-1, 1)).clip(prior.log_minimum, 200) - log_concentration
    log_base = layout.log_normalised(log_base + (drift * step[:, layout.table]).clip(-2, 2))
    return Approximation(prior, Hyperparameters(log_base, log_concentration + step), shape, curvature**-0.5, drift)
