"""The fitted posterior of every rule's probability."""

import functools
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.special import betaincinv

from hbstan import budgets
from hbstan.arrays import Array, distinct, evenly
from hbstan.mcmc import draws
from hbstan.mcmc.sampling import Settings
from hbstan.sequences.grammars import dirichlet


@dataclass(frozen=True, eq=False)
class Probabilities:
    """A rule's probability is that of its cell, times a Dirichlet share of the cell. Draws are columns."""

    left: Array  # each rule's non-terminal
    shape: Array  # its pseudocount, and the uses that all parses share
    cell: Array
    log_cells: Array  # of the cells that were sampled; each other cell is a whole non-terminal
    settings: Settings

    @property
    def is_sampled(self) -> Array:
        return self.cell < len(self.log_cells)

    @functools.cached_property
    def mean(self) -> Array:
        cells = np.ones(self.cell.max() + 1)
        cells[: len(self.log_cells)] = np.exp(self.log_cells).mean(axis=1)
        return cells[self.cell] * dirichlet.means(self.shape, self.cell)

    def log_draws(self, most: int, label: Array | None = None) -> Array:
        """(rules, draws), spaced evenly along the chains. With each rule's `label`, (labels, draws) of their sums."""
        positions, rng = evenly(self.settings.total, most), self.settings.rng(41)
        if label is None:
            return self.log_draws_at(positions, rng)
        # A sum of Dirichlet shares is one too, so a large vocabulary need not be drawn word by word.
        first, part = distinct(self.cell, label)
        parts = Probabilities(
            self.left[first], np.bincount(part, self.shape), self.cell[first], self.log_cells, self.settings
        )
        return dirichlet.log_totals(parts.log_draws_at(positions, rng), label[first])

    def log_draws_of(self, is_wanted: Array, most: int) -> Array:
        """(wanted rules, draws)."""
        n_wanted = int(is_wanted.sum())
        return self.log_draws(most, np.where(is_wanted, np.cumsum(is_wanted) - 1, n_wanted))[:n_wanted]

    def log_draws_at(self, positions: Array, rng: np.random.Generator) -> Array:
        log_p = dirichlet.log_draws(self.shape, self.cell, len(positions), rng)
        log_p[self.is_sampled] += self.log_cells[:, positions][self.cell[self.is_sampled]]
        return log_p

    def table(self, labels: pd.Index, interval: float) -> pd.DataFrame:
        """Exact for each non-terminal that was not sampled."""
        total = np.bincount(self.left, self.shape)[self.left]
        others = (total - self.shape).clip(0)
        lower, upper = (np.where(others > 0, betaincinv(self.shape, others, each), 1) for each in draws.tails(interval))
        sd = np.sqrt(self.shape * others / (total + 1)) / total
        table = pd.DataFrame({"mean": self.mean, "sd": sd, "lower": lower, "upper": upper}, labels)
        if (is_sampled := self.is_sampled).any():
            drawn = np.exp(self.log_draws_of(is_sampled, budgets.RULE_DRAWS.count_for(is_sampled.sum())).T)
            table.loc[is_sampled, "sd":] = draws.means(drawn, labels[is_sampled], interval).loc[:, "sd":]
        return table
