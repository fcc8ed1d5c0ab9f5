"""The ways in which a model of counts is given its prior."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from numbers import Real
from typing import Any

import pandas as pd

from hbstan import priors
from hbstan.errors import OptionError, shortened, suggestion
from hbstan.pooling.dirichlet import hyperprior
from hbstan.pooling.dirichlet.hyperprior import Hyperprior, Layout
from hbstan.priors import described

_MAY_DIFFER = ("base", "concentration", "pseudocounts")


@dataclass(frozen=True)
class Past:
    """A fitted model that serves as a prior. Learning from its groups too is exactly that prior."""

    fit: Any
    prior: CountPrior


@dataclass(frozen=True)
class CountPrior:
    """The constructor's options, not yet checked."""

    base: Any = None
    concentration: Any = None
    pseudocounts: Any = None
    prior: Any = None
    default_base: Any = hyperprior.DEFAULT_BASE
    default_concentration: Any = hyperprior.DEFAULT_CONCENTRATION
    features: Sequence[Any] | None = None  # their names, if the options may differ by feature

    def stated(self, joint: bool = True) -> CountPrior:
        """These options or, if their prior is a fitted model, those that it began with. `joint` allows a conjugate."""
        separate = self.base is not None or self.concentration is not None
        if separate + (self.pseudocounts is not None) + (self.prior is not None) > 1:
            raise OptionError("Give the prior one way: by its hyperparameters, or pseudocounts, or prior.")
        if isinstance(self.prior, Past):
            return self.prior.prior.stated(joint)
        if self.prior is not None and not (joint and isinstance(self.prior, priors.BetaConjugate)):
            raise OptionError(
                f"prior takes {'BetaConjugate or ' * joint}a fitted model of the same class, not "
                f"{shortened(self.prior)}. A prior on one hyperparameter goes in that one's own option, such as base=."
            )
        return self

    def over(self, levels: Sequence[pd.Index]) -> Hyperprior:
        stated = self.stated()
        if self._by_feature():
            return Hyperprior.joined([self._of(own.name).over([own]) for own in levels])
        if stated.pseudocounts is not None:
            return Hyperprior.of_pseudocounts(levels, stated.pseudocounts)
        if stated.prior is None:
            return Hyperprior.of(levels, *stated._base_and_concentration())
        hyperprior.require_two_levels(stated.prior, levels)
        return Hyperprior(Layout.of(levels), conjugate=stated.prior)

    def _by_feature(self) -> dict[str, Mapping[Any, Any]]:
        """The options that map features to their own values. A mapping of levels to numbers is for every feature."""

        def names_features(name: str, value: Mapping[Any, Any]) -> bool:
            is_numbers = all(isinstance(each, Real) for each in value.values())
            return name == "concentration" or not is_numbers or any(key in value for key in self.features or [])

        options = {name: getattr(self, name) for name in _MAY_DIFFER if self.features is not None}
        return {
            name: value for name, value in options.items() if isinstance(value, Mapping) and names_features(name, value)
        }

    def check_features(self) -> None:
        features = self.features or []
        for name, value in self._by_feature().items():
            for key in (key for key in value if key not in features):
                raise OptionError(f"{name} names {key!r}, which is not a feature. {suggestion(key, features)}")

    def _of(self, feature: Any) -> CountPrior:
        """A feature that is not named has the default."""
        return replace(self, features=None, **{name: value.get(feature) for name, value in self._by_feature().items()})

    def past_fits(self) -> list[Any]:
        return [self.prior.fit, *self.prior.prior.past_fits()] if isinstance(self.prior, Past) else []

    def in_words(self) -> dict[str, str]:
        if by_feature := self._by_feature():
            named = dict.fromkeys(key for value in by_feature.values() for key in value)
            others = self._of(None).in_words()
            own = ((name, key, words) for key in named for name, words in self._of(key).in_words().items())
            return {f"{name} of {key}": words for name, key, words in own if words != others.get(name)} | (
                {} if "pseudocounts" in by_feature else others
            )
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
