"""The marginal likelihood of tables of counts."""

import numpy as np
from scipy import sparse

from hbstan.arrays import Array, blocks
from hbstan.mcmc.evidence import Evidence, bridged, no_evidence, with_fixed
from hbstan.mcmc.sampling import Settings
from hbstan.pooling.dirichlet.hyperparameters import Hyperparameters
from hbstan.pooling.dirichlet.hyperprior import Hyperprior
from hbstan.pooling.dirichlet.likelihood import GroupLikelihood, Statistics
from hbstan.pooling.dirichlet.options import CountPrior


def check_has_constant(options: CountPrior) -> None:
    if options.prior is not None:
        no_evidence("a prior given as prior= has no known normalising constant")


def of_tables(
    counts: sparse.csr_array, prior: Hyperprior, values: Hyperparameters, settings: Settings, stream: int = 0
) -> Evidence:
    """Of one ordering of each group's counts. The tables are independent, so each has a bridge of its own."""
    evidence, layout = Evidence(), prior.layout
    for table in np.flatnonzero(layout.sizes > 1).tolist():
        own = Hyperparameters(values.log_base[:, layout.span(table)], values.log_concentration[:, [table]])
        part = counts[:, layout.span(table)]
        evidence += _of_table(part, prior.taken(np.array([table])), own, settings, stream * layout.tables + table)
    return evidence


def _of_table(
    counts: sparse.csr_array, prior: Hyperprior, values: Hyperparameters, settings: Settings, stream: int
) -> Evidence:
    layout, statistics = prior.layout, Statistics.of(counts, prior.layout)
    is_learnt = np.repeat([prior.fixed_base is None, prior.fixed_concentration is None], [layout.levels - 1, 1])
    points = np.hstack([values.log_base[:, :-1] - values.log_base[:, -1:], values.log_concentration])

    def log_density(learnt: Array) -> Array:
        every = with_fixed(learnt, is_learnt, points[0])
        parts = []
        for block in blocks(len(every), len(statistics.nodes.owner) + layout.levels):
            point = layout.log_normalised(np.pad(every[block, :-1], [(0, 0), (0, 1)])), every[block, -1:]
            parts.append((statistics.log_likelihood(*point) + prior.log_density(*point))[:, 0])
        return np.concatenate(parts)

    # The nodes' small relative error can add up over many counts, but hardly varies over the posterior.
    first = values.log_base[:1], values.log_concentration[:1]
    correction = GroupLikelihood(counts, layout)(*first).sum() - statistics.log_likelihood(*first).sum()
    return bridged(points[:, is_learnt], log_density, settings, stream) + Evidence(float(correction))
