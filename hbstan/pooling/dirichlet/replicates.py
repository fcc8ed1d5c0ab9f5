"""Predictive checks of counts: groups beside new ones of the same sizes and kinds."""

from collections.abc import Callable

import numpy as np
import pandas as pd

from hbstan import budgets
from hbstan.arrays import Array, evenly, log_gamma_draws
from hbstan.mcmc.checks import predictive_table
from hbstan.pooling.dirichlet.hyperparameters import Hyperparameters
from hbstan.pooling.dirichlet.hyperprior import Layout

# From a draw's number to some groups' counts, and each one's kind in that draw.
GroupsAt = Callable[[int], tuple[Array, Array]]


def checked_rows(groups: int, layout: Layout) -> Array:
    return evenly(groups, budgets.CHECKED_BAGS.count_for(layout.levels))


def check_counts(layout: Layout, values: Hyperparameters, groups_at: GroupsAt, seed: int) -> pd.DataFrame:
    """The groups may differ between draws, as discovered categories do."""
    rng, observed, replicated = np.random.default_rng(seed), [], []
    last_counts = None
    for draw in np.resize(evenly(len(values), budgets.REPLICATES), budgets.REPLICATES):
        counts, kinds = groups_at(draw)
        if counts is not last_counts:
            last_counts, totals = counts, layout.sum(counts).astype(np.int64)
            seen = _statistics(layout, counts, totals)
        own = values.taken((draw, kinds))
        shapes = own.base * own.concentration.clip(max=1e14)[:, layout.table]
        shares = np.exp(layout.log_normalised(log_gamma_draws(shapes, rng)))
        drawn = [rng.multinomial(totals[:, table], shares[:, layout.span(table)]) for table in range(layout.tables)]
        observed.append(seen)
        replicated.append(_statistics(layout, np.hstack(drawn), totals))
    return predictive_table(_by_name(observed), _by_name(replicated))


def _statistics(layout: Layout, counts: Array, totals: Array) -> dict[str, float]:
    shares = counts / totals.clip(1)[:, layout.table]
    return {
        "levels seen per group": (counts > 0).sum() / totals.size,
        "largest share": np.maximum.reduceat(shares, layout.starts, axis=1).mean(),
        # A level is known because it was seen, and a replicate may lack it. That biases a mean of sds.
        "sd of shares": np.sqrt(shares.var(axis=0).mean()),
    }


def _by_name(rows: list[dict[str, float]]) -> dict[str, Array]:
    return {name: np.array([row[name] for row in rows]) for name in rows[0]}
