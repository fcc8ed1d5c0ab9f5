"""The last layer: a softmax regression's posterior on a body's features, and the temperature that calibrates it.

A trained body has seen the labels, so its training features all but separate the classes, and cannot tell how sure to
be. A firm prior keeps their posterior easy to sample, and held-out images then say how far to stretch its mean.
"""

from dataclasses import dataclass

import numpy as np
from scipy.optimize import minimize_scalar
from scipy.special import logit

from hbstan.arrays import Array
from hbstan.classification.logits import mean_link
from hbstan.mcmc.draws import Run, thinned
from hbstan.mcmc.sampling import Settings
from hbstan.networks.images.targets import Sample
from hbstan.networks.last_layer import output_layer
from hbstan.priors import LogNormal

# The prior sd of a logit. Features that were not trained for the task need larger weights.
TRAINED_SCALE, FROZEN_SCALE = 2.0, 4.0
TEMPERATURE = LogNormal(-0.4, 0.5)
_UNITS_IN_AN_IMAGE = 50  # independent ones, at most, as neighbouring pixels say much the same
_STEP = 0.1  # in the log temperature, over which its curvature is measured


def posterior(
    features: Array, sample: Sample, many_labels: bool, scale: float, settings: Settings
) -> tuple[Array, Run]:
    """Draws as (draws, 1 + features, classes), with the intercept first."""
    weight = sample.weight / sample.weight.mean()
    centre = np.average(features, axis=0, weights=weight)
    spread = np.average((features - centre) ** 2, axis=0, weights=weight).sum() ** 0.5 or 1
    counts, total = sample.truth * weight[:, None], weight if many_labels else None
    coef, run = output_layer((features - centre) / spread, counts, total, scale, "auto", settings)
    coef[:, 1:] /= spread
    coef[:, 0] -= centre @ coef[:, 1:]
    return coef.astype(np.float32), run


def some_draws(coef: Array, most: int) -> Array:
    return thinned(coef, np.arange(len(coef)), most, stretch=False)


def logits_of(features: Array, coef: Array) -> Array:
    """(units, classes, draws)."""
    return np.tensordot(features, coef[:, 1:].transpose(1, 2, 0), 1) + coef[:, 0].T


def base_logits(base_rate: Array, many_labels: bool) -> Array:
    return logit(base_rate) if many_labels else np.log(base_rate) - np.log(base_rate).mean()


def tempered(coef: Array, base: Array, temperature: Array) -> Array:
    """Divide the mean logits' departure from the base rate by each draw's temperature. The spread stays as it is."""
    departure = coef.mean(axis=0)
    departure[0] -= base
    return coef + (1 / temperature - 1).astype(coef.dtype)[:, None, None] * departure


def log_losses(chance: Array, truth: Array, many_labels: bool) -> Array:
    losses = -np.log(np.where(truth, chance, 1 - chance).clip(1e-12))
    return (losses if many_labels else losses * truth).sum(axis=1)


@dataclass(frozen=True)
class Trial:
    """Held-out units, and draws of their logits from a last layer that did not see them."""

    sample: Sample
    logits: Array  # (units, classes, draws)
    base: Array
    many_labels: bool

    def taken(self, units: Array) -> Trial:
        return Trial(self.sample.taken(units), self.logits[units], self.base, self.many_labels)

    def chances(self, log_temperature: float) -> Array:
        shift = np.expm1(-log_temperature) * (self.logits.mean(axis=2) - self.base)
        return mean_link(self.logits + shift[..., None].astype(self.logits.dtype), self.many_labels).astype(float)

    def log_temperature(self) -> tuple[float, float]:
        """Its posterior's mode and sd."""
        weight = self.sample.weight
        weight = weight / weight.sum() * min(len(weight), _UNITS_IN_AN_IMAGE * len(np.unique(self.sample.image)))

        def loss(at: float) -> float:
            losses = log_losses(self.chances(at), self.sample.truth, self.many_labels)
            return float(weight @ losses - TEMPERATURE.log_density(np.array(at)))

        best = minimize_scalar(loss, bounds=(-3, 5), options={"xatol": 0.005})
        curvature = (loss(best.x - _STEP) - 2 * best.fun + loss(best.x + _STEP)) / _STEP**2
        return best.x, max(curvature, TEMPERATURE.sigma**-2) ** -0.5

    def honest_chances(self) -> Array:
        """Each half of the images at the temperature that the other half chose."""
        is_odd = np.unique(self.sample.image, return_inverse=True)[1] % 2 == 1
        chances = np.empty(self.sample.truth.shape)
        for half in (is_odd, ~is_odd):
            chances[half] = self.taken(half).chances(self.taken(~half).log_temperature()[0])
        return chances
