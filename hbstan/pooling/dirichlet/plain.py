"""The data for the plain twins of the models of counts."""

from typing import Any

from scipy import sparse

from hbstan import priors
from hbstan.arrays import Array
from hbstan.engine.plain import PlainProgram, no_twin, plain_program, whole_counts
from hbstan.pooling.dirichlet.hyperprior import Hyperprior


def _spread_prior(prior: Hyperprior) -> dict[str, float]:
    if not prior.on_spread or not isinstance(prior.concentration, priors.HalfStudentT):
        no_twin("a concentration whose prior is not Spread(HalfStudentT(...))")
    return {"spread_df": prior.concentration.df, "spread_scale": prior.concentration.scale}


def _base_prior(prior: Hyperprior) -> Array:
    if prior.dirichlet is None:
        no_twin("a base whose prior is not a Dirichlet")
    return prior.dirichlet


def _features(counts: sparse.csr_array, prior: Hyperprior) -> dict[str, Any]:
    layout = prior.layout
    sizes = {"C": counts.shape[0], "F": layout.tables, "L": layout.levels}
    spans = {"first": layout.starts + 1, "last": layout.starts + layout.sizes}
    return {**sizes, **spans, "counts": whole_counts(counts), "base_pseudocounts": _base_prior(prior)}


def dirichlet_multinomial(counts: sparse.csr_array, prior: Hyperprior) -> PlainProgram:
    table = {"G": counts.shape[0], "L": counts.shape[1], "counts": whole_counts(counts)}
    return plain_program("dirichlet_multinomial", **table, base_pseudocounts=_base_prior(prior), **_spread_prior(prior))


def overhypothesis(counts: sparse.csr_array, prior: Hyperprior) -> PlainProgram:
    gamma = prior.concentration
    gamma = priors.Gamma(1, gamma.rate) if isinstance(gamma, priors.Exponential) else gamma
    if prior.on_spread or not isinstance(gamma, priors.Gamma):
        no_twin("a concentration whose prior is not Gamma or Exponential")
    shape_and_rate = {"concentration_shape": gamma.shape, "concentration_rate": gamma.rate}
    return plain_program("overhypothesis", **_features(counts, prior), **shape_and_rate)


def naive_bayes(counts: sparse.csr_array, prior: Hyperprior, class_counts: Array, pseudocounts: float) -> PlainProgram:
    if (prior.layout.sizes < 2).any():
        no_twin("a feature with only one level")
    classes = {"class_counts": class_counts, "class_pseudocounts": pseudocounts}
    return plain_program("naive_bayes", **_features(counts, prior), **classes, **_spread_prior(prior))
