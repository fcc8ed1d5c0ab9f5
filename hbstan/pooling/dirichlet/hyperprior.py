"""The prior on the base and the concentration of tables of counts."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import betaln, gammaln

from hbstan import priors
from hbstan.arrays import Array, log_gamma_draws
from hbstan.errors import OptionError
from hbstan.pooling.dirichlet.laws import Laws
from hbstan.tables.labels import per_label

DEFAULT_CONCENTRATION = priors.Spread(priors.HalfStudentT(3, 1))
DEFAULT_RATE = priors.LogitStudentT(3, 0, 5)
DEFAULT_BASE = priors.Dirichlet(1)
_BY_TABLE = ("fixed_base", "dirichlet", "fixed_concentration")  # the fields that hold arrays


@dataclass(frozen=True)
class Layout:
    """Several tables (features, say) whose levels lie end to end along the last axis of an array."""

    sizes: Array

    @staticmethod
    def of(levels: Sequence[pd.Index]) -> Layout:
        return Layout(np.array([len(each) for each in levels]))

    @cached_property
    def table(self) -> Array:
        return np.repeat(np.arange(len(self.sizes)), self.sizes)

    @cached_property
    def starts(self) -> Array:
        return np.cumsum(self.sizes) - self.sizes

    @property
    def tables(self) -> int:
        return len(self.sizes)

    @property
    def levels(self) -> int:
        return len(self.table)

    def span(self, table: int) -> slice:
        return slice(self.starts[table], self.starts[table] + self.sizes[table])

    def sum(self, values: Array) -> Array:
        return np.add.reduceat(values, self.starts, axis=-1)

    def log_normalised(self, logits: Array) -> Array:
        shifted = logits - np.maximum.reduceat(logits, self.starts, axis=-1)[..., self.table]
        return shifted - np.log(self.sum(np.exp(shifted)))[..., self.table]

    def log_variance(self, log_base: Array) -> Array:
        """The log of the mean of `base * (1 - base)`."""
        if (self.sizes == 2).all():
            return self.sum(log_base)
        return np.log((self.sum(-np.exp(log_base) * np.expm1(log_base)) / self.sizes).clip(1e-100))


@dataclass(frozen=True)
class Hyperprior:
    """Priors for every table of a layout. Exactly one field describes each hyperparameter."""

    layout: Layout
    fixed_base: Array | None = None
    dirichlet: Array | None = None
    logit_t: priors.LogitStudentT | None = None
    fixed_concentration: Array | None = None
    concentration: priors.PositivePrior | Laws | None = None
    on_spread: bool = False
    conjugate: priors.BetaConjugate | None = None

    @staticmethod
    def of(levels: Sequence[pd.Index], base: Any, concentration: Any) -> Hyperprior:
        """From a prior or a fixed value for each hyperparameter."""
        layout = Layout.of(levels)
        return Hyperprior(layout, **_base_fields(base, levels), **_concentration_fields(concentration, layout))

    @staticmethod
    def of_pseudocounts(levels: Sequence[pd.Index], pseudocounts: Any) -> Hyperprior:
        layout = Layout.of(levels)
        shapes = np.concatenate([per_label("pseudocounts", pseudocounts, each) for each in levels])
        totals = layout.sum(shapes)
        return Hyperprior(layout, fixed_base=shapes / totals[layout.table], fixed_concentration=totals)

    @staticmethod
    def joined(parts: Sequence[Hyperprior]) -> Hyperprior:
        """From those of single tables, which must have the same form."""
        forms = {(each.dirichlet is None, each.logit_t, each.concentration is None, each.on_spread) for each in parts}
        if len(forms) > 1:
            raise OptionError(
                "Across the features, a hyperparameter must be fixed for all, or have a prior for all; a narrow prior "
                "can stand in for a number. A Spread must be on all or none, and a LogitStudentT the same for all."
            )
        names = [name for name in _BY_TABLE if getattr(parts[0], name) is not None]
        arrays: Any = {name: np.concatenate([getattr(each, name) for each in parts]) for name in names}
        laws: Any = [each.concentration for each in parts]
        layout = Layout(np.concatenate([each.layout.sizes for each in parts]))
        return replace(parts[0], layout=layout, concentration=Laws.of(laws), **arrays)

    @property
    def is_fixed(self) -> bool:
        return self.fixed_base is not None and self.fixed_concentration is not None

    @property
    def log_minimum(self) -> Array:
        """Of each table's concentration, or of all."""
        laws = self.concentration.each if isinstance(self.concentration, Laws) else [self.concentration]
        return np.array([math.log(law.minimum) if isinstance(law, priors.Pareto) else -math.inf for law in laws])

    @property
    def pseudocounts(self) -> Array:
        """The base's Dirichlet prior, or about what a vague one is worth."""
        return np.full(self.layout.levels, 0.3) if self.dirichlet is None else self.dirichlet

    def taken(self, tables: Array) -> Hyperprior:
        """The prior for the given tables, which may repeat."""
        layout = Layout(self.layout.sizes[tables])
        levels = np.arange(layout.levels) + (self.layout.starts[tables] - layout.starts)[layout.table]
        chosen = dict(zip(_BY_TABLE, (levels, levels, tables)))
        arrays = {name: getattr(self, name)[rows] for name, rows in chosen.items() if getattr(self, name) is not None}
        if isinstance(self.concentration, Laws):
            arrays["concentration"] = Laws.of([self.concentration.each[table] for table in tables])
        return replace(self, layout=layout, **arrays)

    def repeated(self, times: int) -> Hyperprior:
        return self.taken(np.tile(np.arange(self.layout.tables), times))

    def log_concentration(self, free: Array, log_base: Array) -> Array:
        """From the unconstrained coordinate that is sampled, as in the Stan program."""
        if self.fixed_concentration is not None:
            return np.log(self.fixed_concentration) + np.zeros_like(free)
        if self.on_spread:
            return free - self.layout.log_variance(log_base)
        return np.logaddexp(free, self.log_minimum)

    def log_base_density(self, log_base: Array) -> Array:
        """Each table's log density of its logits."""
        layout, starts = self.layout, self.layout.starts
        if self.dirichlet is not None:
            return layout.sum(self.dirichlet * log_base - gammaln(self.dirichlet)) + gammaln(layout.sum(self.dirichlet))
        if self.logit_t is not None:
            return self.logit_t.log_density(log_base[..., starts] - log_base[..., starts + 1])
        return np.zeros(layout.tables)

    def log_concentration_density(self, log_base: Array, log_concentration: Array) -> Array:
        """Each table's log density of its log concentration, given its base."""
        if self.concentration is None:
            return np.zeros(log_concentration.shape)
        if not self.on_spread:
            return self.concentration.log_density(log_concentration)
        log_spread = -0.5 * (log_concentration + self.layout.log_variance(log_base))
        return self.concentration.log_density(log_spread) - math.log(2)

    def log_density(self, log_base: Array, log_concentration: Array) -> Array:
        """Each table's log density of its logits and its log concentration."""
        starts = self.layout.starts
        density = self.log_base_density(log_base) + self.log_concentration_density(log_base, log_concentration)
        if self.conjugate is not None:
            log_a, log_b = (log_concentration + log_base[..., starts + level] for level in (0, 1))
            a, b, joint = np.exp(log_a), np.exp(log_b), self.conjugate
            density += a * math.log(joint.p) + b * math.log(joint.q) - joint.m * betaln(a, b) + log_a + log_b
        return density

    def draws(self, size: int, rng: np.random.Generator) -> tuple[Array, Array]:
        """Draws of the log base and the log concentration. A joint prior has none in closed form."""
        layout = self.layout
        if self.fixed_base is not None:
            logits = np.tile(np.log(self.fixed_base), (size, 1))
        elif self.dirichlet is not None:
            logits = log_gamma_draws(np.tile(self.dirichlet, (size, 1)), rng)
        else:
            assert self.logit_t is not None
            logits = np.zeros((size, layout.levels))
            standard = rng.standard_t(self.logit_t.df, (size, layout.tables))
            logits[:, layout.starts] = self.logit_t.location + self.logit_t.scale * standard
        log_base = layout.log_normalised(logits).clip(-300)
        return log_base, self.concentration_draws(log_base, rng)

    def concentration_draws(self, log_base: Array, rng: np.random.Generator) -> Array:
        """A draw of the log concentration for each draw of the log base."""
        size = len(log_base), self.layout.tables
        if self.concentration is None:
            return self.log_concentration(np.zeros(size), log_base)
        drawn = self.concentration.linked_draws(size, rng).clip(-150, 150)
        return self.log_concentration(-2 * drawn, log_base) if self.on_spread else drawn

    def stan_data(self) -> dict[str, Any]:
        family, parameters = priors.stan_prior(self.concentration)
        logit_t, joint = self.logit_t, self.conjugate
        return {
            "base_dirichlet": np.zeros(self.layout.levels) if self.dirichlet is None else self.dirichlet,
            "base_logit_t": [logit_t.df, logit_t.location, logit_t.scale] if logit_t else [0, 0, 0],
            "family": family,
            "family_parameters": parameters,
            "on_spread": int(self.on_spread),
            "conjugate": int(joint is not None),
            "conjugate_parameters": [math.log(joint.p), math.log(joint.q), joint.m] if joint else [0, 0, 0],
        }


def require_two_levels(prior: Any, levels: Sequence[pd.Index]) -> None:
    if any(len(each) != 2 for each in levels):
        raise OptionError(f"{prior!r} describes two levels. For more, use a Dirichlet prior or one value per level.")


def _base_fields(base: Any, levels: Sequence[pd.Index]) -> dict[str, Any]:
    if isinstance(base, str) and base == "uniform":
        return {"fixed_base": np.concatenate([np.full(len(each), 1 / len(each)) for each in levels])}
    if isinstance(base, priors.Beta | priors.LogitStudentT | Real):
        require_two_levels(base, levels)
    if isinstance(base, priors.LogitStudentT):
        return {"logit_t": base}
    if isinstance(base, priors.Beta | priors.Dirichlet):
        shapes = (base.a, base.b) if isinstance(base, priors.Beta) else base.a
        return {"dirichlet": np.concatenate([per_label("The Dirichlet prior", shapes, each) for each in levels])}
    if isinstance(base, priors.Prior) or (isinstance(base, Real) and not 0 < float(base) < 1):
        raise OptionError(f"base takes Beta, Dirichlet, LogitStudentT or probabilities above 0, not {base!r}.")
    values = (float(base), 1 - float(base)) if isinstance(base, Real) else base
    fixed = [per_label("base", values, each) for each in levels]
    if any(abs(each.sum() - 1) > 1e-6 for each in fixed):
        raise OptionError(f"base must sum to 1, not {base!r}. For counts, use pseudocounts=.")
    return {"fixed_base": np.concatenate([each / each.sum() for each in fixed])}


def check_concentration(concentration: Any) -> float | priors.Spread | priors.PositivePrior:
    if isinstance(concentration, priors.Spread | priors.PositivePrior):
        return concentration
    if not isinstance(concentration, Real) or not float(concentration) > 0:
        raise OptionError(
            f"concentration takes a positive number, math.inf or a prior such as Gamma(2, 0.1), not {concentration!r}."
        )
    return float(concentration)


def _concentration_fields(concentration: Any, layout: Layout) -> dict[str, Any]:
    concentration = check_concentration(concentration)
    if isinstance(concentration, priors.Spread):
        return {"concentration": concentration.prior, "on_spread": True}
    if isinstance(concentration, priors.PositivePrior):
        return {"concentration": concentration}
    return {"fixed_concentration": np.full(layout.tables, concentration)}
