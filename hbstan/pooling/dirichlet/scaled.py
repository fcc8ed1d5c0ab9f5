"""The scaled Dirichlet, which is the shares of independent Gammas. A base's posterior is very nearly one."""

import numpy as np
from scipy.special import gammaln

from hbstan.arrays import Array, log_gamma_draws
from hbstan.pooling.dirichlet.hyperprior import Layout


def scaled_draws(layout: Layout, log_centre: Array, shape: Array, rng: np.random.Generator) -> Array:
    return layout.log_normalised(log_gamma_draws(shape, rng) - np.log(shape) + log_centre)


def log_scaled_density(layout: Layout, log_base: Array, log_centre: Array, shape: Array) -> Array:
    """Of each table's logits."""
    unscaled = layout.log_normalised(log_base - log_centre + np.log(shape))
    return layout.sum(shape * unscaled - gammaln(shape)) + gammaln(layout.sum(shape))


def newton_base(layout: Layout, log_base: Array, slope: Array, curvature: Array) -> tuple[Array, Array]:
    """A step towards a base in proportion to its levels' slopes; and the log of each table's factor between them."""
    gap, reach = np.log(slope) - log_base, slope / curvature
    weight = np.exp(log_base) * reach
    log_factor = layout.sum(weight * gap) / layout.sum(weight)
    step = (gap - log_factor[..., layout.table]) * reach
    return layout.log_normalised(log_base + step.clip(-2, 2)), log_factor
