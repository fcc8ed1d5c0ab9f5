"""The data for `stan/plain/multilevel_regression.stan`."""

import numpy as np

from hbstan import priors
from hbstan.engine.plain import PlainProgram, no_twin, plain_program, whole_counts
from hbstan.regression.multilevel.families import FAMILIES
from hbstan.regression.multilevel.moves import LKJ
from hbstan.regression.multilevel.specification import Specification


def plain_multilevel(specification: Specification) -> PlainProgram:
    seen, prior, blocks = specification.seen, specification.coefficient_prior, list(specification.blocks())
    noise_prior = (
        specification.noise_priors[0]
        if specification.family.noise_names and not specification.has_se
        else priors.HalfStudentT(3, 1)
    )
    chosen = [noise_prior, *(block.prior for block in blocks)]
    if specification.signs or not all(isinstance(each, priors.HalfStudentT) for each in chosen):
        no_twin("sign=, or a scale or noise whose prior is not HalfStudentT")
    is_whole = not specification.family.has_units
    return plain_program(
        "multilevel_regression",
        N=len(seen.y),
        family=list(FAMILIES).index(specification.options.family) + 1,
        y=seen.y,
        count=whole_counts(seen.y * is_whole),
        trials=whole_counts(seen.size * specification.family.is_chance),
        row_size=seen.size,
        has_se=int(specification.has_se),
        weight=seen.weight,
        P=specification.x.shape[1],
        K=len(prior.mean) - specification.x.shape[1],
        x=specification.x,
        prior_mean=prior.mean,
        prior_root=prior.root,
        B=len(blocks),
        Q=max((len(block.columns) for block in blocks), default=1),
        width=[len(block.columns) for block in blocks],
        levels=[block.levels for block in blocks],
        level=np.array([block.codes + 1 for block in blocks]),
        z=np.hstack([specification.x[:, :0], *(block.z for block in blocks)]),
        scale_prior=[[each.df, each.scale] for each in chosen[1:]],
        noise_prior=[noise_prior.df, noise_prior.scale],
        lkj=LKJ,
    )
