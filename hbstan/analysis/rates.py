"""The posterior of groups' rates, in closed form given the hyperparameter draws."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import expit, logsumexp

from hbstan.analysis import mixtures
from hbstan.arrays import Array, blocks, distinct, log_gamma_draws
from hbstan.inference.rising import log_beta_binomial
from hbstan.posterior.draws import thinned
from hbstan.posterior.sampling import label_rng
from hbstan.tables.labels import label_texts

_PER_GROUP = ("labels", "successes", "trials", "parent", "design", "offset", "adjustment")


@dataclass(frozen=True)
class GroupRates:
    labels: pd.Index
    successes: Array
    trials: Array
    parent: Array  # a column of `logits`
    design: Array
    offset: Array
    adjustment: Array  # turns a rate into a risk-adjusted one
    logits: Array  # (draws, parents)
    coef: Array  # (draws, covariates)
    log_concentration: Array  # (draws,)

    def __len__(self) -> int:
        return len(self.successes)

    @property
    def n_draws(self) -> int:
        return len(self.log_concentration)

    @property
    def concentration(self) -> Array:
        return np.exp(self.log_concentration)

    def taken(self, rows: Any) -> "GroupRates":
        return replace(self, **{name: getattr(self, name)[rows] for name in _PER_GROUP})

    def at(self, draws: Array) -> "GroupRates":
        return replace(
            self, logits=self.logits[draws], coef=self.coef[draws], log_concentration=self.log_concentration[draws]
        )

    def thinned(self, most: int) -> "GroupRates":
        order = np.argsort(self.log_concentration, kind="stable")
        logits, coef, kept = (
            thinned(each, order, most, not self.coef.size) for each in (self.logits, self.coef, self.log_concentration)
        )
        return replace(self, logits=logits, coef=coef, log_concentration=kept)

    def merged(self) -> tuple["GroupRates", Array]:
        """One of each set of groups that share a posterior, and each group's position among those."""
        first, position = distinct(self.successes, self.trials, self.parent, self.offset, *self.design.T)
        return self.taken(first), position

    def unobserved(self) -> "GroupRates":
        return replace(self, successes=0 * self.successes, trials=0 * self.trials)

    def prior_mean(self, rows: Any = slice(None)) -> Array:
        """The rate that each group is shrunk towards, as (groups, draws), or one row if they all share it."""
        logits = self.logits.T if self.logits.shape[1] == 1 else self.logits.T[self.parent[rows]]
        if self.coef.size or self.offset[rows].any():
            logits = logits + self.design[rows] @ self.coef.T + self.offset[rows, None]
        return expit(logits)

    def components(self, rows: Any = slice(None)) -> tuple[Array, Array]:
        counts = self.successes[rows, None], self.trials[rows, None]
        return mixtures.updated(self.prior_mean(rows), self.concentration, *counts)

    def means(self) -> Array:
        units, position = self.merged()
        parts = [units.components(block)[0].mean(axis=1) for block in blocks(len(units), self.n_draws)]
        return np.concatenate([*parts, []])[position]

    def summary(self, interval: float) -> pd.DataFrame:
        units, position = self.merged()
        table = mixtures.summarise(units.components, len(units), self.n_draws, interval)
        sizes, size_of = np.unique(units.trials, return_inverse=True)
        concentration = self.concentration
        pooling = [
            mixtures.pooling(concentration, sizes[b, None]).mean(axis=1) for b in blocks(len(sizes), self.n_draws)
        ]
        table["pooling"] = np.concatenate([*pooling, []])[size_of]
        return table.iloc[position].set_axis(self.labels)

    def draws(self, size: int, seed: int) -> Array:
        """(size, groups). Each group's draws depend on the seed and its label, not on which others are asked for."""
        cycled = self.at(np.arange(size) % self.n_draws)
        result = np.empty((len(self), size))
        for row, text in enumerate(label_texts(self.labels)):
            a, b = mixtures.shapes(*cycled.components(slice(row, row + 1)))
            result[row] = label_rng(seed, text).beta(a[0], b[0])
        return result.T

    def logit_draws(self, rng: np.random.Generator) -> Array:
        """(draws, groups), one per hyperparameter draw. Logits, because extreme rates would round to ties."""
        a, b = mixtures.shapes(*self.components())
        return (log_gamma_draws(a, rng) - log_gamma_draws(b, rng)).T

    def log_likelihood(self, rows: Any = slice(None)) -> Array:
        """(groups, draws), with each group's own rate integrated out."""
        counts = self.successes[rows, None], self.trials[rows, None]
        return log_beta_binomial(*counts, self.prior_mean(rows), self.concentration)

    def log_predictive(self, successes: Array, trials: Array) -> Array:
        """The log probability of further counts from each group."""
        result = np.empty(len(self))
        for block in blocks(len(self), self.n_draws):
            each = log_beta_binomial(successes[block, None], trials[block, None], *self.components(block))
            result[block] = logsumexp(each, axis=1) - np.log(self.n_draws)
        return result


def count_columns(successes: Array, trials: Array, labels: pd.Index) -> pd.DataFrame:
    raw = np.divide(successes, trials, out=np.full(len(trials), np.nan), where=trials > 0)
    return pd.DataFrame(
        {"successes": successes.astype(np.int64), "trials": trials.astype(np.int64), "raw": raw}, labels
    )
