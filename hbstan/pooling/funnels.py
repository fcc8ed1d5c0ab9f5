"""The limits of funnel plots: where a group's raw value would fall by noise alone, and with the groups' spread."""

from dataclasses import replace

import numpy as np
import pandas as pd

from hbstan import budgets
from hbstan.arrays import Array, blocks
from hbstan.pooling import mixtures
from hbstan.pooling.family import Family, matched
from hbstan.pooling.outliers import merged_prior
from hbstan.pooling.posterior import GroupPosterior

_BELOW = {"lower_99.8": 0.001, "lower_95": 0.025, "upper_95": 0.975, "upper_99.8": 0.999}
_CANTELLI = 32  # sds, beyond which no distribution has 0.001 of its probability


def limits(groups: GroupPosterior, centre: Array) -> pd.DataFrame:
    """For each group's own size and population. The limits of noise alone are about `centre`."""
    family, bands, parts = groups.family, budgets.FUNNEL_BANDS.count_for(len(groups)), []
    for block in blocks(len(groups), groups.n_draws, budgets.PRODUCT_CELLS):
        size, middle = groups.size[block], centre[block]
        even = np.full((len(size), groups.n_draws), 1 / groups.n_draws)
        populations = {
            family.noise: (np.ones((len(size), 1)), middle[:, None], np.zeros((len(size), 1))),
            "overdispersed": merged_prior(groups, block, even, bands),
        }
        columns = {"centre": middle}
        for name, mixture in populations.items():
            columns |= {f"{name}_{side}": limit for side, limit in zip(_BELOW, _raw_quantiles(family, size, *mixture))}
        parts.append(pd.DataFrame(columns))
    return pd.concat(parts).set_axis(groups.labels)


def by_size(typical: GroupPosterior, centre: float, sizes: Array) -> pd.DataFrame:
    """For one group's population at these sizes. The limits are smooth, so many sizes are interpolated."""
    nodes = np.unique(sizes)
    if len(nodes) > budgets.FUNNEL_SIZES:
        nodes = np.geomspace(nodes[0], nodes[-1], budgets.FUNNEL_SIZES)
    copies = typical.taken(np.zeros(len(nodes), dtype=np.intp))
    table = limits(replace(copies, size=nodes), np.full(len(nodes), centre))
    return pd.DataFrame({name: np.interp(-(sizes**-0.5), -(nodes**-0.5), limit) for name, limit in table.items()})


def _raw_quantiles(family: Family, size: Array, share: Array, mean: Array, within: Array) -> list[Array]:
    """A limit falls between whole counts, so that about the stated share of groups is beyond it."""
    (a, b), concentration = matched(family, mean, within), family.concentration(mean, within)
    centre = (share * mean).sum(axis=1)
    variance = (share * (within + (mean - centre[:, None]) ** 2)).sum(axis=1)
    variance = variance + np.exp(family.log_unit_variance(family.link(centre))) / size
    low, high = ((centre + side * _CANTELLI * np.sqrt(variance)).clip(*family.limits) for side in (-1, 1))

    def distribution(rows: Array, raw: Array) -> tuple[Array, Array]:
        sizes = size[rows, None]
        total = raw[:, None] * sizes
        above = family.tail(total + 0.5 * family.is_count, sizes, a[rows], b[rows], False)
        density = np.exp(family.log_marginal(total, sizes, mean[rows], concentration[rows]).clip(-600))
        per_raw = sizes if family.is_count else 1
        return 1 - (share[rows] * above).sum(axis=1), (share[rows] * density * per_raw).sum(axis=1)

    at_low, at_high = (distribution(np.arange(len(size)), end)[0] for end in (low, high))
    found = []
    for probability in _BELOW.values():
        start = family.quantile(*matched(family, centre, variance), probability)
        ends = np.where(at_high <= probability, high, low), np.where(at_low >= probability, low, high)
        found.append(mixtures.quantile(distribution, probability, start, *ends))
    return found
