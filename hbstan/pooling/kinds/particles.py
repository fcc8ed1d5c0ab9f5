"""One feature's hyperparameters, carried from object to object by sequential Monte Carlo (Chopin 2002).

Each object reweights the particles. When few are left in effect they are resampled, and moved by Metropolis.
Independent populations of particles show the error.
"""

import numpy as np
from scipy import sparse

from hbstan.arrays import Array
from hbstan.mcmc.sampling import Settings
from hbstan.pooling.dirichlet.hyperparameters import Hyperparameters, check_draws_of
from hbstan.pooling.dirichlet.hyperprior import Hyperprior
from hbstan.pooling.family import LARGEST_SHAPE
from hbstan.pooling.kinds.gibbs import redraw
from hbstan.pooling.kinds.pools import Pools

_LEAST_SHARE = 0.5  # of the particles in effect
_MOVES = 2


class Particles:
    """Weights are (populations, particles), and each population's sum to one."""

    def __init__(self, prior: Hyperprior, categories: int, settings: Settings, stream: int) -> None:
        check_draws_of(prior.layout, settings)
        self.prior, self.rng = prior, settings.rng(50, stream)
        self.shape = max(settings.chains, 2), 1 if prior.is_fixed else settings.draws
        self.counts = np.zeros((categories, prior.layout.levels))
        self._hold(Hyperparameters(*prior.draws(self.shape[0] * self.shape[1], self.rng)))

    def _hold(self, values: Hyperparameters) -> None:
        self.values, self.weight = values, np.full(self.shape, 1 / self.shape[1])
        self.concentration = values.concentration.clip(1e-100, LARGEST_SHAPE).reshape(self.shape)
        self.shapes = values.base.T.reshape(-1, *self.shape) * self.concentration

    def chances(self, level: int) -> Array:
        """(populations, categories) that the category's next object has this level."""
        sizes, position = np.unique(self.counts.sum(axis=1), return_inverse=True)
        weight = self.weight / (self.concentration + sizes[:, None, None])
        of_prior, of_each_count = (weight * self.shapes[level]).sum(axis=2).T, weight.sum(axis=2).T
        return of_prior[:, position] + of_each_count[:, position] * self.counts[:, level]

    def new_chances(self, exemplar: Array, levels: Array) -> Array:
        """(populations, levels) for the next object of a new category with these counts."""
        weight = self.weight.copy()
        for before, level in enumerate(np.repeat(np.arange(len(exemplar)), exemplar.astype(int))):
            earlier = before - exemplar[:level].sum()
            weight *= (self.shapes[level] + earlier) / (self.concentration + before)
            weight /= weight.sum(axis=1, keepdims=True)
        weight /= self.concentration + exemplar.sum()
        return (weight * (self.shapes[levels] + exemplar[levels, None, None])).sum(axis=2).T

    def coherence(self) -> Array:
        """As in a fit, a feature with one level has none: all categories are alike."""
        return (self.weight / (1 + self.concentration)).sum(axis=1) * (len(self.shapes) > 1)

    def learn(self, category: int, level: int) -> None:
        own = self.counts[category]
        self.weight *= (self.shapes[level] + own[level]) / (self.concentration + own.sum())
        self.weight /= self.weight.sum(axis=1, keepdims=True)
        own[level] += 1
        if (self.weight**2).sum(axis=1).mean() * self.shape[1] > 1 / _LEAST_SHARE:
            self._renew()

    def _renew(self) -> None:
        populations, size = self.shape
        points = (np.arange(size) + self.rng.random((populations, 1))) / size
        kept = [np.searchsorted(weight.cumsum(), own).clip(max=size - 1) for weight, own in zip(self.weight, points)]
        values = self.values.taken(np.concatenate(kept) + np.arange(populations).repeat(size) * size)
        seen = self.counts[self.counts.any(axis=1)]
        pooled = Pools(sparse.csr_array(seen), self.prior.layout).pooled(np.ones((1, len(seen)))).repeated(len(values))
        for _ in range(_MOVES):
            values, _ = redraw(pooled, self.prior, values, self.rng)
        self._hold(values)
