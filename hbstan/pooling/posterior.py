"""The posterior of groups' own values, in closed form given draws of the population, for any conjugate family."""

from dataclasses import dataclass, replace
from typing import Any, Protocol, Self

import numpy as np
import pandas as pd
from scipy.special import logsumexp

from hbstan import budgets
from hbstan.arrays import Array, blocks, distinct, evenly
from hbstan.mcmc import checks
from hbstan.mcmc.draws import tails
from hbstan.mcmc.sampling import label_rng
from hbstan.pooling import mixtures
from hbstan.pooling.adjustment import Adjustment
from hbstan.pooling.family import Family, updated
from hbstan.tables.labels import label_texts


class Population(Protocol):
    """What each group is drawn from, under each draw of the hyperparameters."""

    @property
    def n_draws(self) -> int: ...

    def given(self, rows: Any) -> tuple[Array, Array]:
        """These groups' mean and concentration, each of which broadcasts to (groups, draws)."""

    def keys(self) -> list[Array]:
        """A value per group in each. Groups that agree in them all have the same population."""

    def taken(self, rows: Any) -> Self: ...

    def at(self, draws: Array) -> Self: ...

    def thinned(self, most: int) -> Self: ...


@dataclass(frozen=True)
class GroupPosterior[P: Population]:
    family: Family
    population: P
    labels: pd.Index
    total: Array
    size: Array
    adjustment: Adjustment | None = None  # of values, before groups are compared

    def __len__(self) -> int:
        return len(self.total)

    @property
    def n_draws(self) -> int:
        return self.population.n_draws

    def taken(self, rows: Any) -> Self:
        own = self.labels[rows], self.total[rows], self.size[rows], self.adjustment and self.adjustment.taken(rows)
        return type(self)(self.family, self.population.taken(rows), *own)

    def at(self, draws: Array) -> Self:
        return replace(self, population=self.population.at(draws))

    def resized(self, size: int) -> Self:
        """With just so many draws: evenly spaced, or repeated."""
        return self.at(np.resize(evenly(self.n_draws, size), size))

    def thinned(self, most: int) -> Self:
        return replace(self, population=self.population.thinned(most))

    def merged(self) -> tuple[Self, Array]:
        """One of each set of groups that share a posterior, and each group's position among those."""
        first, position = distinct(self.total, self.size, *self.population.keys())
        return self.taken(first), position

    def unobserved(self) -> Self:
        return replace(self, total=0 * self.total, size=0 * self.size)

    def components(self, rows: Any = slice(None)) -> tuple[Array, Array]:
        """The posterior's mean and concentration under each draw."""
        return updated(*self.population.given(rows), self.total[rows, None], self.size[rows, None])

    def counts(self) -> pd.DataFrame:
        return pd.DataFrame(self.family.columns(self.total, self.size), self.labels)

    def surprises(self, mean: Array, variance: Array | float = 0) -> Array:
        """How many sds each raw value is from `mean`, given the noise and a further `variance`; 0 without data."""
        noise = np.exp(self.family.log_unit_variance(self.family.link(mean)))
        spread = np.sqrt(self.size * noise + self.size**2 * variance)
        return np.abs(self.total - self.size * mean) / spread.clip(1e-150)

    def means(self) -> Array:
        units, position = self.merged()
        parts = [units.components(block)[0].mean(axis=1) for block in blocks(len(units), self.n_draws)]
        return np.concatenate([*parts, []])[position]

    def summary(self, interval: float, budget: budgets.Budget | None = None) -> pd.DataFrame:
        """The counts, `raw`, `mean`, `sd`, `lower` and `upper`. A budget of draws is shared among distinct groups."""
        units, position = self.merged()
        units = units if budget is None else units.thinned(budget.count_for(len(units)))
        table, posterior = (
            self.counts(),
            mixtures.summarise(self.family, units.components, len(units), units.n_draws, interval),
        )
        table[posterior.columns] = posterior.to_numpy()[position]
        return table

    def draws(self, size: int, seed: int) -> Array:
        """(size, groups). Each group's draws depend on the seed and its label, not on which others are asked for."""
        cycled = self.at(np.arange(size) % self.n_draws)
        result = np.empty((len(self), size))
        for row, text in enumerate(label_texts(self.labels)):
            a, b = self.family.shapes(*cycled.components(slice(row, row + 1)))
            result[row] = self.family.draws(a[0], b[0], label_rng(seed, text))
        return result.T

    def linked_draws(self, rng: np.random.Generator) -> Array:
        """(draws, groups), one per hyperparameter draw. On the link's scale, extreme values do not round to ties."""
        return self.family.linked_draws(*self.family.shapes(*self.components()), rng).T

    def simulate(self, size: Array, rng: np.random.Generator) -> Array:
        """(draws, groups) of the totals of further samples of these sizes."""
        return self.family.simulate(self.family.inverse_link(self.linked_draws(rng)), size, rng)

    def forecast(self, size: Array, interval: float, rng: np.random.Generator) -> pd.DataFrame:
        """The `mean`, `sd`, `lower` and `upper` of those totals."""
        resized, parts = self.resized(budgets.FUTURE_COUNTS.count_for(len(self))), []
        for block in blocks(len(self), resized.n_draws):
            drawn = resized.taken(block).simulate(size[block], rng)
            bounds = np.quantile(drawn, tails(interval), axis=0, method="inverted_cdf")
            mean = size[block] * resized.components(block)[0].mean(axis=1)
            parts.append(np.column_stack([size[block], mean, drawn.std(axis=0), *bounds]))
        return pd.DataFrame(np.vstack(parts), self.labels, [self.family.statistics[1], "mean", "sd", "lower", "upper"])

    def log_likelihood(self, rows: Any = slice(None)) -> Array:
        """(groups, draws), with each group's own value integrated out."""
        return self.family.log_marginal(self.total[rows, None], self.size[rows, None], *self.population.given(rows))

    def log_predictive(self, total: Array, size: Array) -> Array:
        """The log probability of a further sample from each group."""
        result = np.empty(len(self))
        for block in blocks(len(self), self.n_draws):
            each = self.family.log_marginal(total[block, None], size[block, None], *self.components(block))
            result[block] = logsumexp(each, axis=1) - np.log(self.n_draws)
        return result

    def check(self, seed: int) -> pd.DataFrame:
        """Replicates use new groups from the population, so they test its shape and not only the noise."""
        rows = np.flatnonzero(self.size > 0)
        if not len(rows):
            return checks.predictive_table({}, {})
        some = self.taken(rows[evenly(len(rows), budgets.CHECKED_GROUPS)])
        replicates = some.unobserved().resized(budgets.REPLICATES).simulate(some.size, np.random.default_rng(seed))

        def statistics(total: Array) -> dict[str, Array]:
            raw = total / some.size
            noun, outcome = self.family.noun, self.family.statistics[0]
            zeros = {f"share with no {outcome}": (total == 0).mean(axis=-1)} if self.family.is_count else {}
            return {
                f"overall {noun}": total.sum(axis=-1) / some.size.sum(),
                f"sd of raw {noun}s": raw.std(axis=-1),
                f"lowest raw {noun}": raw.min(axis=-1),
                f"highest raw {noun}": raw.max(axis=-1),
                **zeros,
            }

        return checks.predictive_table(statistics(some.total), statistics(replicates))
