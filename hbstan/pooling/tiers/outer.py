"""The posterior of the outer groups, and what it says of the groups within them."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from hbstan.arrays import Array, distinct, evenly, log_gamma_draws
from hbstan.errors import check_choice
from hbstan.mcmc.draws import means
from hbstan.mcmc.sampling import Settings
from hbstan.pooling.dirichlet.hyperparameters import Hyperparameters
from hbstan.pooling.dirichlet.hyperprior import Layout
from hbstan.pooling.family import LARGEST_SHAPE, raw_values
from hbstan.tables import labels
from hbstan.tables.tally import Tally


@dataclass(frozen=True)
class OuterTier:
    depth: int  # how many of the group columns name its groups
    log_concentration: Array  # (draws, tables), of its groups about their parents
    log_shares: Array  # (evenly spaced draws, its groups, levels)


def telling_tiers(groups: pd.Index) -> list[tuple[Array, pd.Index]]:
    """As `outer_tiers`, without any whose groups each hold just one: nothing could tell its spread from the next's."""
    tiers = labels.outer_tiers(groups)
    inner_sizes = [len(names) for _, names in tiers[1:]] + [len(groups)]
    return [tier for tier, size in zip(tiers, inner_sizes) if len(tier[1]) < size]


def child_draws(
    layout: Layout, log_parent: Array, log_concentration: Array, rng: np.random.Generator, counts: Array | float = 0
) -> Array:
    """The log shares of groups with these parents and counts."""
    shapes = np.exp(log_parent) * np.exp(log_concentration).clip(max=LARGEST_SHAPE)[..., layout.table]
    return layout.log_normalised(log_gamma_draws(shapes + counts, rng)).clip(-300)


@dataclass(frozen=True)
class Nesting:
    layout: Layout
    groups: pd.Index
    population: Hyperparameters  # the base, and the innermost groups' concentration
    tiers: list[OuterTier]  # outermost first

    @cached_property
    def _members(self) -> list[tuple[Array, pd.Index]]:
        every = labels.outer_tiers(self.groups)
        return [every[tier.depth - 1] for tier in self.tiers]

    @property
    def _kept(self) -> Array:
        return evenly(len(self.population), len(self.tiers[0].log_shares))

    @property
    def names(self) -> list[Any]:
        return tier_names(self.groups, [tier.depth for tier in self.tiers])

    @property
    def parent(self) -> Array:
        return self._members[-1][0]

    @cached_property
    def parents(self) -> Hyperparameters:
        """(draws, parents, ...): what the innermost groups are drawn from."""
        log_base = self.layout.log_normalised(self.tiers[-1].log_shares.astype(float))
        log_concentration = self.population.log_concentration[self._kept, None]
        return Hyperparameters(log_base, log_concentration.repeat(log_base.shape[1], axis=1))

    def concentrations(self) -> Array:
        """(draws, tiers, tables)."""
        logs = [*(tier.log_concentration for tier in self.tiers), self.population.log_concentration]
        return np.exp(np.stack(logs, axis=1))

    def summary(self, by: Any, groups: Any, tally: Tally, table: int, interval: float) -> tuple[pd.Index, pd.DataFrame]:
        """The wanted groups of that outer tier, and a row for each of them and each of one table's levels."""
        check_choice("by", by, self.names[:-1])
        tier, (code, known) = self.tiers[self.names.index(by)], self._members[self.names.index(by)]
        rows = np.arange(len(known)) if groups is None else labels.positions_of(known, groups)
        counts = tally.regrouped(code, known).counts[rows].toarray()
        summary = means(np.exp(tier.log_shares[:, rows, self.layout.span(table)]), None, interval)
        summary.insert(0, "count", counts.ravel())
        summary.insert(1, "raw", raw_values(counts.ravel(), counts.sum(axis=1).repeat(counts.shape[1])))
        return known[rows], summary

    def _positions(self, named: pd.DataFrame) -> Array:
        """(rows, outer tiers): each row's group among the fitted ones, or -1."""
        found = np.full((len(named), len(self.tiers)), -1)
        for tier, (_, known) in enumerate(self._members):
            if set(known.names) <= set(named):
                found[:, tier] = labels.find(known, labels.as_labels(named, known))
        return found

    def new_parents(self, named: pd.DataFrame, settings: Settings) -> Iterator[tuple[Array, Hyperparameters]]:
        """For some rows at a time, what a new innermost group is drawn from. An outer group not yet seen is new too."""
        found, kept = self._positions(named), self._kept
        first, position = distinct(*found.T)
        for number, own in enumerate(found[first]):
            log_base, rng = self.population.log_base[kept], settings.rng(41)
            for tier, group in zip(self.tiers, own):
                if group >= 0:
                    log_base = self.layout.log_normalised(tier.log_shares[:, group].astype(float))
                else:
                    log_base = child_draws(self.layout, log_base, tier.log_concentration[kept], rng)
            yield np.flatnonzero(position == number), Hyperparameters(log_base, self.population.log_concentration[kept])

    def extended(self, named: pd.DataFrame) -> pd.MultiIndex:
        """Codes for the fitted groups and then for a new one for each row, each in outer groups of its own if new."""
        found, new = self._positions(named), len(self.groups) + np.arange(len(named))
        outer = [np.append(code, np.where(own < 0, new, own)) for (code, _), own in zip(self._members, found.T)]
        return pd.MultiIndex.from_arrays([*outer, np.arange(new[-1] + 1)], names=self.names)


def tier_names(groups: pd.Index, depths: list[int]) -> list[Any]:
    """The column that ends each tier's labels, and last that of the innermost groups."""
    return [groups.names[depth - 1] for depth in [*depths, groups.nlevels]]
