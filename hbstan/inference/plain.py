"""The textbook programs in `stan/plain`, and their data."""

from dataclasses import asdict
from pathlib import Path
from typing import Any, NamedTuple, NoReturn

import numpy as np
from scipy import sparse

from hbstan import priors
from hbstan.arrays import Array
from hbstan.errors import OptionError
from hbstan.inference.hyperprior import Hyperprior
from hbstan.paths import bundled

_MOST_CELLS = 100_000_000


class PlainProgram(NamedTuple):
    program: Path
    data: dict[str, Any]


def no_twin(what: str) -> NoReturn:
    raise OptionError(f"There is no plain Stan program for {what}. The nearest to adapt is in {_folder()}.")


def _folder() -> Path:
    return bundled("stan") / "plain"


def _program(name: str, **data: Any) -> PlainProgram:
    return PlainProgram(_folder() / f"{name}.stan", data)


def _whole(counts: Array | sparse.csr_array) -> Array:
    if np.prod(counts.shape, dtype=float) > _MOST_CELLS:
        no_twin(f"a table of over {_MOST_CELLS:,} cells")
    counts = counts.toarray() if isinstance(counts, sparse.csr_array) else counts
    if (counts % 1 != 0).any() or counts.max() >= 2**31:
        no_twin("counts that are fractional, or too large for Stan's integers")
    return counts.astype(np.int64)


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
    return {**sizes, **spans, "counts": _whole(counts), "base_pseudocounts": _base_prior(prior)}


def hierarchical_beta(successes: Array, trials: Array, prior: Hyperprior) -> PlainProgram:
    if prior.logit_t is None:
        no_twin("a base whose prior is not LogitStudentT")
    base = {f"base_{name}": value for name, value in asdict(prior.logit_t).items()}
    counts = {"G": len(trials), "successes": _whole(successes), "trials": _whole(trials)}
    return _program("hierarchical_beta", **counts, **base, **_spread_prior(prior))


def dirichlet_multinomial(counts: sparse.csr_array, prior: Hyperprior) -> PlainProgram:
    table = {"G": counts.shape[0], "L": counts.shape[1], "counts": _whole(counts)}
    return _program("dirichlet_multinomial", **table, base_pseudocounts=_base_prior(prior), **_spread_prior(prior))


def overhypothesis(counts: sparse.csr_array, prior: Hyperprior) -> PlainProgram:
    gamma = prior.concentration
    gamma = priors.Gamma(1, gamma.rate) if isinstance(gamma, priors.Exponential) else gamma
    if prior.on_spread or not isinstance(gamma, priors.Gamma):
        no_twin("a concentration whose prior is not Gamma or Exponential")
    shape_and_rate = {"concentration_shape": gamma.shape, "concentration_rate": gamma.rate}
    return _program("overhypothesis", **_features(counts, prior), **shape_and_rate)


def naive_bayes(counts: sparse.csr_array, prior: Hyperprior, class_counts: Array, pseudocounts: float) -> PlainProgram:
    if (prior.layout.sizes < 2).any():
        no_twin("a feature with only one level")
    classes = {"class_counts": class_counts, "class_pseudocounts": pseudocounts}
    return _program("naive_bayes", **_features(counts, prior), **classes, **_spread_prior(prior))


def softmax_regression(
    x: Array, counts: Array, unit: Array, scale_of: Array, scale: object, intercept_sd: float
) -> PlainProgram:
    """`scale_of` gives each column of `x` its scale, from 0. Those on the first are centred here."""
    if not isinstance(scale, priors.HalfNormal):
        no_twin("a scale whose prior is not HalfNormal")
    centre = np.average(x, axis=0, weights=counts.sum(axis=1)) * (scale_of == 0)
    sizes = {"N": len(x), "T": x.shape[1], "C": counts.shape[1], "S": int(scale_of.max(initial=0)) + 1}
    terms = {"x": x - centre, "unit": np.where(np.isinf(unit), 1, unit), "scale_of": scale_of + 1}
    return _program(
        "softmax_regression", **sizes, **terms, counts=counts, scale_sd=scale.scale, intercept_sd=intercept_sd
    )
