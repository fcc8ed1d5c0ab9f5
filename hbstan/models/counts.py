"""What the models of counts share: how their priors are given, and how they learn them."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from hbstan import priors
from hbstan.arrays import Array
from hbstan.errors import OptionError, suggestion
from hbstan.inference import hyperprior
from hbstan.inference.dirichlet import Hyperparameters
from hbstan.inference.hyperprior import Hyperprior, Layout
from hbstan.models.base import Model, Plots, described
from hbstan.posterior.draws import Variable
from hbstan.reports import plots
from hbstan.tables.labels import label_texts


class CountModel(Model):
    """A model whose groups' distributions come from Dirichlet(concentration x base)."""

    base: Any = None
    concentration: Any = None
    pseudocounts: Any = None
    prior: Any = None
    _default_base: Any = hyperprior.DEFAULT_BASE
    _default_concentration: Any = hyperprior.DEFAULT_CONCENTRATION

    def _base_and_concentration(self) -> tuple[Any, Any]:
        base = self._default_base if self.base is None else self.base
        return base, self._default_concentration if self.concentration is None else self.concentration

    def _hyperprior(self, levels: Sequence[pd.Index]) -> Hyperprior:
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
        if type(self.prior) is not type(self) or not self.prior._is_fitted():
            raise OptionError(
                f"prior takes BetaConjugate or a fitted {type(self).__name__}, not {self.prior!r}. "
                "A prior on one hyperparameter goes in base= or concentration=."
            )
        return self.prior._hyperprior(levels)

    def _past(self) -> list[Any]:
        """The fitted models given as the prior. Learning from their groups too is exactly that prior."""
        return [self.prior, *self.prior._past()] if isinstance(self.prior, CountModel) else []

    def _priors(self) -> dict[str, str]:
        if self.pseudocounts is not None:
            return {"pseudocounts": described(self.pseudocounts)}
        if isinstance(self.prior, CountModel) and self.prior._is_fitted():
            return {"prior": f"learnt from {self.prior._fitted_to()}", **self.prior._priors()}
        if self.prior is not None:
            return {"prior": repr(self.prior)}
        return dict(zip(("base", "concentration"), map(described, self._base_and_concentration())))

    def _prior_plot(self, levels: Sequence[pd.Index], log_concentration: Array) -> Plots:
        """Prior against posterior for the concentration, where it was sampled under a prior of its own."""
        prior = self._hyperprior(levels)
        if prior.concentration is None or len(log_concentration) == 1:
            return {}

        def draw(ax: Any) -> Any:
            before = np.exp(prior.draws(4000, self._settings().rng(2))[1][:, 0])
            return plots.prior_posterior(before, np.exp(log_concentration), "Concentration", ax=ax)

        return {"prior_posterior": draw}


def check_declared(levels: Any, features: Sequence[Any]) -> dict[Any, Any]:
    if not isinstance(levels, dict | None):
        raise OptionError(f"levels takes {{feature: possible values}}, not {levels!r}.")
    for name in set(levels or {}) - set(features):
        raise OptionError(f"levels names {name!r}, which is not a feature. {suggestion(name, features)}")
    return levels or {}


def hyperparameter_variables(
    values: Hyperparameters, features: Sequence[Any], levels: Sequence[pd.Index], kinds: pd.Index | None = None
) -> dict[str, Variable]:
    """Labelled draws. `features` is [None] for a lone table."""
    outer: dict[str, Any] = {} if kinds is None else {"kind": kinds}
    if list(features) == [None]:
        tables, cells = outer, outer | {"level": levels[0]}
    else:
        names = [f"{name}={level}" for name, each in zip(features, levels) for level in label_texts(each)]
        tables, cells = outer | {"feature": features}, outer | {"level": names}
    return {
        name: Variable(draws.reshape(len(draws), *map(len, dims.values())), dims)
        for name, draws, dims in (("concentration", values.concentration, tables), ("base", values.base, cells))
    }


def parameter_names(tables: Sequence[Any], levels: Sequence[pd.Index]) -> list[str]:
    """Names for every level's base and then every table's concentration. A lone table may be None."""
    prefixes = ["" if table is None else f"{table}=" for table in tables]
    bases = [f"base[{prefix}{level}]" for prefix, each in zip(prefixes, levels) for level in label_texts(each)]
    return [*bases, *("concentration" if table is None else f"concentration[{table}]" for table in tables)]
