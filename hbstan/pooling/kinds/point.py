"""Point estimates of mixtures of kinds, and a comparison of their numbers."""

import numpy as np
import pandas as pd
from scipy import sparse

from hbstan.arrays import single_threaded_blas
from hbstan.mcmc.diagnostics import Diagnostics
from hbstan.mcmc.draws import Run
from hbstan.pooling.dirichlet.hyperprior import Hyperprior
from hbstan.pooling.kinds.partition_prior import PartitionPrior
from hbstan.pooling.kinds.pools import Pools
from hbstan.pooling.kinds.sampler import Kinds
from hbstan.pooling.kinds.search import Search

_POINT_NOTE = "The kinds and their members are point estimates, so intervals leave out their uncertainty."


def estimate_kinds(
    counts: sparse.csr_array, prior: Hyperprior, partition: PartitionPrior, rng: np.random.Generator
) -> tuple[Kinds, Run]:
    """The posterior mode, with as many kinds as the limit, or else with the number that has most evidence."""
    pools = Pools(counts, prior.layout)
    with single_threaded_blas:
        if partition.limit is None:
            mixture = Search(pools, prior, partition, rng).leading()[0]
        else:
            mixture = Search(pools, prior, None, rng).up_to(partition.limit)[-1]
    assignment, held = pd.factorize(mixture.shares.argmax(axis=0))
    notes = [_POINT_NOTE]
    if len(held) < (partition.limit or 0):
        notes.append(f"Only {len(held)} of the {partition.limit} kinds kept any groups.")
    weight = mixture.sizes[held] / mixture.sizes[held].sum()
    kinds = Kinds(mixture.values.taken(held[None]), weight[None], assignment[None])
    return kinds, Run(Diagnostics("empirical_bayes", notes=notes))


def compare_numbers(
    counts: sparse.csr_array, prior: Hyperprior, most: int, log_orderings: float, rng: np.random.Generator
) -> pd.DataFrame:
    with single_threaded_blas:
        mixtures = Search(Pools(counts, prior.layout), prior, None, rng).up_to(most)
    table = pd.DataFrame(
        [
            (each.log_likelihood + log_orderings, each.log_evidence + log_orderings, each.sizes.min())
            for each in mixtures
        ],
        pd.Index([len(each) for each in mixtures], name="kinds"),
        ["log_likelihood", "log_evidence", "smallest_kind"],
    )
    table.insert(2, "behind_best", table["log_evidence"].max() - table["log_evidence"])
    return table
