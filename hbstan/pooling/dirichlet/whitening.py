"""Find where the hyperparameters' posterior lies, and the map that makes it nearly standard normal."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

from hbstan.arrays import Array
from hbstan.engine.run import sparse_data
from hbstan.pooling.dirichlet.hyperprior import Hyperprior
from hbstan.pooling.dirichlet.likelihood import Statistics

WELL_DETERMINED = 0.15  # the sd of a log concentration whose posterior is close to normal
_MOST_ROUNDS = 30
_WIDEST = 2.0  # no approximate standard deviation, on a log scale, is taken to be larger


@dataclass(frozen=True)
class Mode:
    log_base: Array
    precision: Array  # of each level's logit
    free: Array  # each table's unconstrained concentration
    free_sd: Array


def find_mode(statistics: Statistics, prior: Hyperprior) -> Mode:
    """Alternate an EM step on the base with a Newton step on the concentration, for all tables at once."""
    layout = prior.layout
    pseudo = prior.pseudocounts

    def base_step(log_base: Array, free: Array) -> tuple[Array, Array]:
        slope, curvature = statistics.information(log_base, prior.log_concentration(free, log_base))
        updated = np.log(slope + pseudo if prior.fixed_base is None else prior.fixed_base)
        return layout.log_normalised(updated), curvature + pseudo

    def density(log_base: Array, free: Array) -> Array:
        log_concentration = prior.log_concentration(free, log_base)
        jacobian = 0 if prior.on_spread else free - log_concentration
        likelihood = statistics.log_likelihood(log_base, log_concentration)
        return likelihood + prior.log_density(log_base, log_concentration) + jacobian

    start = np.log(statistics.level_total + pseudo if prior.fixed_base is None else prior.fixed_base)
    log_base, free, sd = layout.log_normalised(start), np.zeros(layout.tables), np.full(layout.tables, 0.5)
    learnt = prior.fixed_concentration is None
    if learnt:  # a few large groups among many small ones can give two modes
        grid = np.arange(-8.0, 24.0, 2.0)
        free = grid[np.argmax([density(log_base, free + point) for point in grid], axis=0)]
    for _ in range(_MOST_ROUNDS):
        previous = log_base
        log_base, precision = base_step(log_base, free)
        step = np.zeros(layout.tables)
        if learnt:
            # Differences a standard deviation wide see the bulk's curvature, not just the peak's.
            below, here, above = (density(log_base, free + side * sd) for side in (-1, 0, 1))
            curvature = np.maximum((2 * here - below - above) / sd**2, _WIDEST**-2)
            step = ((above - below) / (2 * sd * curvature)).clip(-1, 1)
            free, sd = free + step, (curvature**-0.5).clip(max=1.0)
        if max(np.abs(step / sd).max(), (np.abs(log_base - previous) * precision**0.5).max()) < 0.05:
            break
    return Mode(log_base, precision, free, curvature**-0.5 if learnt else sd)


@dataclass(frozen=True)
class HyperparameterMap:
    """The map from `z` to the hyperparameters, with the names that `dirichlet_multinomial.stan` gives it."""

    prior: Hyperprior
    free_centre: Array
    free_sd: Array
    free_z: Array
    centre: Array
    matrix: sparse.csr_array
    funnel: bool
    odds: Array
    z_table: Array
    z_floor: Array
    table_floor: Array
    to_pooled: Array
    log_jacobian: float  # of `matrix` and `free_sd`

    @property
    def size(self) -> int:
        return self.matrix.shape[1]

    def __call__(self, z: Array) -> tuple[Array, Array]:
        """The log base and the log concentration."""
        layout = self.prior.layout
        moved, logits = (self.free_sd * z[..., self.free_z]).clip(-250, 250), self.centre
        if self.funnel:
            width = (1 + self.odds) / (1 + self.odds * np.exp(moved))
            z = z * np.sqrt(self.z_floor + (1 - self.z_floor) * width[..., self.z_table])
            pooled = 1 - width / (self.table_floor + (1 - self.table_floor) * width)
            logits = logits + self.to_pooled * pooled[..., layout.table]
        log_base = layout.log_normalised(logits + z @ self.matrix.T).clip(-300)
        return log_base, self.prior.log_concentration(self.free_centre + moved, log_base)

    def stan_data(self) -> dict[str, Any]:
        plain = ("free_centre", "free_sd", "centre", "odds", "z_floor", "table_floor", "to_pooled", "log_jacobian")
        return {name: getattr(self, name) for name in plain} | {
            "P": self.size,
            "free_z": self.free_z + 1,
            "z_table": self.z_table + 1,
            "funnel": int(self.funnel),
            "M": self.matrix.nnz,
            **sparse_data("map", self.matrix),
        }


def whiten(statistics: Statistics, prior: Hyperprior, mode: Mode) -> HyperparameterMap:
    layout, precision = prior.layout, mode.precision
    learns_base, learns_concentration = prior.fixed_base is None, prior.fixed_concentration is None
    # Logits matter only up to a shift. Each table's best-known level has no z of its own: it moves against
    # the others, by just enough to give their differences the right covariance.
    reference = np.lexsort((-precision, layout.table))[layout.starts]
    others = np.setdiff1d(np.arange(layout.levels * learns_base), reference)
    table, root, own_z = layout.table[others], np.sqrt(precision[others]), np.arange(len(others))
    rest = layout.sum(precision) - precision[reference]
    reference_weight = (np.sqrt(1 + rest / precision[reference]) - 1) / rest
    values = np.concatenate([1 / root, -reference_weight[table] * root, [0]])  # Stan needs at least one entry
    cells = np.concatenate([others, reference[table], [0]]), np.concatenate([own_z, own_z, [0]])
    tables = np.arange(layout.tables * learns_concentration)

    # Few groups with many counts fix the base only as well as they resemble each other.
    pooled = statistics.level_total + prior.pseudocounts
    floor = (
        (1 / pooled + 1 / pooled[reference][layout.table]) / (1 / precision + 1 / precision[reference][layout.table])
    ).clip(max=1)
    log_concentration = prior.log_concentration(mode.free, mode.log_base).clip(max=300)
    return HyperparameterMap(
        prior,
        free_centre=mode.free if learns_concentration else log_concentration,
        free_sd=mode.free_sd * learns_concentration,
        free_z=(len(others) + np.arange(layout.tables)) * learns_concentration,
        centre=mode.log_base,
        matrix=sparse.csr_array((values, cells), (layout.levels, len(others) + len(tables))),
        funnel=bool(learns_base and learns_concentration and mode.free_sd.max() > WELL_DETERMINED),
        odds=np.exp(log_concentration + layout.log_variance(mode.log_base)) * 4,
        z_table=np.append(table, tables),
        z_floor=np.append(floor[others], np.ones(len(tables))),
        table_floor=np.bincount(table, floor[others], layout.tables) / (layout.sizes - 1),
        to_pooled=layout.log_normalised(np.log(pooled)) - mode.log_base,
        log_jacobian=learns_base * np.log1p(reference_weight * rest).sum()
        - np.log(root).sum()
        + np.log(mode.free_sd[tables]).sum(),
    )
