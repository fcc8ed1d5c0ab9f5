"""A fit's labelled draws."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd

from hbstan.arrays import Array, evenly, quantiles
from hbstan.errors import check_between
from hbstan.mcmc.diagnostics import Diagnostics
from hbstan.tables.labels import label_texts


@dataclass(frozen=True)
class Run:
    """How a fit's draws were made: its checks, and the sampler's statistics as (chains, draws)."""

    diagnostics: Diagnostics
    stats: dict[str, Array] = field(default_factory=dict)

    @staticmethod
    def joined(runs: list[Run]) -> Run:
        """Of independent parts of one fit. The sampler's statistics are those of the first that was sampled."""
        first, *_ = runs = sorted(runs, key=lambda run: not run.stats)
        parts = [run.diagnostics for run in runs]
        diagnostics = replace(
            first.diagnostics,
            table=pd.concat([part.table for part in parts]),
            divergences=sum(part.divergences for part in parts),
            attempts=max(part.attempts for part in parts),
            problems=[problem for part in parts for problem in part.problems],
            notes=list(dict.fromkeys(note for part in parts for note in part.notes)),
        )
        return Run(diagnostics, first.stats)

    def with_problems(self, problems: list[str]) -> Run:
        return Run(replace(self.diagnostics, problems=[*self.diagnostics.problems, *problems]), self.stats)

    def after(self, attempts: int) -> Run:
        """Count these earlier attempts too."""
        return Run(replace(self.diagnostics, attempts=self.diagnostics.attempts + attempts), self.stats)

    def with_note(self, note: str) -> Run:
        return Run(replace(self.diagnostics, notes=[*self.diagnostics.notes, note]), self.stats)


def unsampled(method: str, *notes: str) -> Run:
    return Run(Diagnostics(method, notes=list(notes)))


@dataclass(frozen=True)
class Variable:
    """Draws along the first axis, chain after chain, and named labels for the other axes."""

    values: Array
    dims: dict[str, Any] = field(default_factory=dict)

    def names(self, name: str) -> list[str]:
        if not self.dims:
            return [name]
        cells = pd.MultiIndex.from_product([label_texts(labels) for labels in self.dims.values()])
        return [f"{name}[{', '.join(cell)}]" for cell in cells]


def thinned(draws: Array, order: Array, most: int, stretch: bool = True) -> Array:
    """At most `most` draws, spaced evenly along `order` and moved to keep the means and spreads of them all.

    Do not `stretch` coefficients: where two nearly cancel, that would inflate their sum.
    """
    if len(draws) <= most:
        return draws
    some = draws[order[evenly(len(draws), most)]]
    if not np.isfinite(draws).all():
        return some
    factor = draws.std(axis=0) / some.std(axis=0).clip(1e-12) if stretch else 1
    return draws.mean(axis=0) + (some - some.mean(axis=0)) * factor


def tails(interval: float) -> tuple[float, float]:
    """The probabilities at the ends of a central interval."""
    interval = check_between("interval", interval, 0, 1)
    return (1 - interval) / 2, (1 + interval) / 2


def medians(draws: Array, index: Any, interval: float) -> pd.DataFrame:
    """Median and interval of each column of draws. A concentration may have no mean, and may be infinite."""
    nearest = np.quantile(draws.reshape(len(draws), -1), [0.5, *tails(interval)], axis=0, method="nearest")
    nearest = nearest.astype(float)
    nearest[1:, _is_point(draws)] = np.nan
    return pd.DataFrame(nearest.T, index, ["median", "lower", "upper"])


def means(draws: Array, index: Any, interval: float) -> pd.DataFrame:
    """Mean, standard deviation and interval of each column of draws."""
    draws = draws.reshape(len(draws), -1)
    lower, upper = quantiles(draws.T, tails(interval))
    sd = _sd(draws, np.maximum(-lower, upper, dtype=float))
    table = np.column_stack([draws.mean(axis=0, dtype=float), sd, lower, upper]).astype(float)
    table[_is_point(draws), 1:] = np.nan
    return pd.DataFrame(table, index, ["mean", "sd", "lower", "upper"])


def _is_point(draws: Array) -> Array:
    """A value that was fixed, or estimated without its uncertainty, has no interval."""
    return (draws == draws[0]).all(axis=0).ravel()


def _sd(draws: Array, size: Array) -> Array:
    """A coefficient of a feature near 1e-300 is near 1e300, and cannot be squared as it is."""
    if ((size < 1e100) & ((size > 1e-100) | (size == 0))).all():
        return draws.std(axis=0, dtype=float)
    unit = np.where((size > 0) & np.isfinite(size), size, 1)
    return (draws / unit).std(axis=0, dtype=float) * unit


def population_table(variables: dict[str, Variable], interval: float) -> pd.DataFrame:
    parts = [medians(variable.values, variable.names(name), interval) for name, variable in variables.items()]
    return pd.concat(parts or [medians(np.empty((1, 0)), [], interval)]).rename_axis("parameter")
