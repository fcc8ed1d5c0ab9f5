"""The ways in which a model of counts is given its prior."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import pandas as pd

from hbstan import priors
from hbstan.errors import OptionError, suggestion
from hbstan.pooling.dirichlet import hyperprior
from hbstan.pooling.dirichlet.hyperprior import Hyperprior, Layout
from hbstan.priors import described


@dataclass(frozen=True)
class Past:
    """A fitted model that serves as a prior. Learning from its groups too is exactly that prior."""

    fit: Any
    prior: "CountPrior"


@dataclass(frozen=True)
class CountPrior:
    """The constructor's options, not yet checked."""

    base: Any = None
    concentration: Any = None
    pseudocounts: Any = None
    prior: Any = None
    default_base: Any = hyperprior.DEFAULT_BASE
    default_concentration: Any = hyperprior.DEFAULT_CONCENTRATION

    def over(self, levels: Sequence[pd.Index]) -> Hyperprior:
        separate = self.base is not None or self.concentration is not None
        if separate + (self.pseudocounts is not None) + (self.prior is not None) > 1:
            raise OptionError("Give the prior one way: base and concentration, or pseudocounts, or prior.")
        if self.pseudocounts is not None:
            return Hyperprior.of_pseudocounts(levels, self.pseudocounts)
        if self.prior is None:
            return Hyperprior.of(levels, *self._base_and_concentration())
        if isinstance(self.prior, priors.BetaConjugate):
            hyperprior.require_two_levels(self.prior, levels)
            return Hyperprior(Layout.of(levels), conjugate=self.prior)
        if not isinstance(self.prior, Past):
            raise OptionError(
                f"prior takes BetaConjugate or a fitted model of the same class, not {self.prior!r}. "
                "A prior on one hyperparameter goes in base= or concentration=."
            )
        return self.prior.prior.over(levels)

    def past_fits(self) -> list[Any]:
        return [self.prior.fit, *self.prior.prior.past_fits()] if isinstance(self.prior, Past) else []

    def in_words(self) -> dict[str, str]:
        if self.pseudocounts is not None:
            return {"pseudocounts": described(self.pseudocounts)}
        if isinstance(self.prior, Past):
            return {"prior": f"learnt from {self.prior.fit.fitted_to()}", **self.prior.prior.in_words()}
        if self.prior is not None:
            return {"prior": repr(self.prior)}
        return dict(zip(("base", "concentration"), map(described, self._base_and_concentration())))

    def _base_and_concentration(self) -> tuple[Any, Any]:
        base = self.default_base if self.base is None else self.base
        return base, self.default_concentration if self.concentration is None else self.concentration


def check_declared(levels: Any, features: Sequence[Any]) -> dict[Any, Any]:
    if not isinstance(levels, dict | None):
        raise OptionError(f"levels takes {{feature: possible values}}, not {levels!r}.")
    for name in set(levels or {}) - set(features):
        raise OptionError(f"levels names {name!r}, which is not a feature. {suggestion(name, features)}")
    return levels or {}
