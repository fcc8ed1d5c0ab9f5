"""The prior on a population of groups, from the options of each family."""

import math
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from hbstan import priors
from hbstan.arrays import Array
from hbstan.errors import OptionError, check_between
from hbstan.pooling.beta import BETA
from hbstan.pooling.dirichlet.hyperprior import DEFAULT_CONCENTRATION, check_concentration
from hbstan.pooling.dirichlet.options import CountPrior
from hbstan.pooling.family import Family
from hbstan.pooling.gamma import GAMMA
from hbstan.pooling.normal import NORMAL
from hbstan.tables.labels import per_label

RATE_LEVELS = pd.Index(["success", "failure"])
BasePrior = priors.StudentT | priors.Normal | priors.Beta | priors.PositivePrior


@dataclass(frozen=True)
class GroupPrior:
    """A number is fixed. Samplers move the base on the link's scale, and a `free` form of the concentration."""

    family: Family
    base: float | BasePrior
    concentration: float | priors.Spread | priors.PositivePrior
    unit: float = 1.0  # about the largest spread that is likely, on the link's scale

    @property
    def learns_base(self) -> bool:
        return isinstance(self.base, priors.Prior)

    @property
    def learns_concentration(self) -> bool:
        return isinstance(self.concentration, priors.Prior)

    @property
    def on_spread(self) -> bool:
        return isinstance(self.concentration, priors.Spread)

    @property
    def law(self) -> priors.PositivePrior | None:
        """Of the spread or of the concentration, unless that is fixed."""
        law = self.concentration.prior if isinstance(self.concentration, priors.Spread) else self.concentration
        return law if isinstance(law, priors.PositivePrior) else None

    @property
    def fixed_base(self) -> float:
        return float(self.family.link(np.array(self.base)))

    @property
    def fixed_log_concentration(self) -> float:
        return float(np.log(np.array(self.concentration)))

    def log_base_density(self, base: Array) -> Array:
        return self.base.log_density(base) if isinstance(self.base, BasePrior) else np.zeros_like(base)

    def log_concentration(self, free: Array, base: Array | float) -> Array:
        if self.on_spread:
            return free - self.family.log_unit_variance(np.asarray(base))
        return np.logaddexp(free, math.log(self.law.minimum)) if isinstance(self.law, priors.Pareto) else free

    def log_free_density(self, free: Array) -> Array:
        assert self.law is not None
        if self.on_spread:
            return self.law.log_density(-0.5 * free) - math.log(2)
        log_concentration = self.log_concentration(free, 0)
        return self.law.log_density(log_concentration) + free - log_concentration

    def draws(self, size: int, tiers: int, rng: np.random.Generator) -> tuple[Array, Array]:
        """The base, as (draws, 1), and each tier's log concentration."""
        if isinstance(self.base, BasePrior):
            base = self.base.linked_draws((size, 1), rng)
            base = base.clip(-250, 250) if self.family.is_count else base
        else:
            base = np.full((size, 1), self.fixed_base)
        if self.law is None:
            return base, np.full((size, tiers), self.fixed_log_concentration)
        drawn = self.law.linked_draws((size, tiers), rng).clip(-150, 150)
        return base, self.log_concentration(-2 * drawn, base) if self.on_spread else drawn

    def stan_data(self) -> dict[str, Any]:
        base, base_t = self.base, [0.0, 0.0, 0.0]
        if isinstance(base, priors.StudentT):
            base_t = [base.df, base.location, base.scale]
        elif isinstance(base, priors.Normal):
            base_t = [math.inf, base.mean, base.sd]
        (base_code, base_parameters), (code, (a, b)) = priors.stan_prior(base), priors.stan_prior(self.law)
        return {
            "family": self.family.code,
            "base_t": base_t,
            "base_beta": [base.a, base.b] if isinstance(base, priors.Beta) else [0, 0],
            "base_code": base_code,
            "base_parameters": base_parameters,
            "prior_code": code,
            "prior_a": a,
            "prior_b": b,
            "on_spread": int(self.on_spread),
        }


def of_rates(options: CountPrior, total: Array, size: Array) -> GroupPrior:
    prior = options.over([RATE_LEVELS])
    base: Any = prior.logit_t
    if prior.dirichlet is not None:
        base = priors.Beta(*prior.dirichlet.tolist())
    elif prior.fixed_base is not None:
        base = float(prior.fixed_base[0])
    if prior.fixed_concentration is not None:
        return GroupPrior(BETA, base, float(prior.fixed_concentration[0]))
    law: Any = prior.concentration
    return GroupPrior(BETA, base, priors.Spread(law) if prior.on_spread else law)


def of_events(options: CountPrior, total: Array, size: Array) -> GroupPrior:
    """The base's default is nearly flat, and falls away above the data so that a new group's mean is finite."""
    options = options.stated(joint=False)
    if options.pseudocounts is not None:
        if np.ndim(options.pseudocounts) == 0 and not isinstance(options.pseudocounts, dict):
            raise OptionError(f"pseudocounts takes two numbers, events and exposure, not {options.pseudocounts!r}.")
        events, exposure = per_label("pseudocounts", options.pseudocounts, pd.Index(GAMMA.statistics)).tolist()
        return GroupPrior(GAMMA, events / exposure, exposure)
    base = options.base
    if base is None:
        total, size = (total[size > 0], size[size > 0]) if size.any() else (np.zeros(1), np.ones(1))
        typical = max(float(GAMMA.pooled(total.sum(), size.sum())), float(np.mean(total / size)))
        base = priors.HalfStudentT(3, 5 * typical)
    elif isinstance(base, Real):
        base = check_between("base", base)
    elif not isinstance(base, priors.PositivePrior) or isinstance(base, priors.Pareto):
        raise OptionError(f"base takes a positive number, or a prior such as Gamma or LogNormal, not {base!r}.")
    concentration = DEFAULT_CONCENTRATION if options.concentration is None else options.concentration
    return GroupPrior(GAMMA, base, check_concentration(concentration))


def of_means(options: CountPrior, total: Array, size: Array) -> GroupPrior:
    """The options' `concentration` holds the scale. The defaults follow the estimates' own origin and unit."""
    options, raw = options.stated(joint=False), total / size
    unit, base, scale = math.sqrt(raw.var() + np.median(1 / size)), options.base, options.concentration
    if base is None:
        base = priors.StudentT(3, float(np.median(raw)), 10 * unit)
    elif isinstance(base, Real):
        base = check_between("base", base, -math.inf)
    elif type(base) not in (priors.Normal, priors.StudentT):
        raise OptionError(f"base takes a number, Normal or StudentT, not {base!r}.")
    if isinstance(scale, Real):
        return GroupPrior(NORMAL, base, math.inf if scale == 0 else check_between("scale", scale) ** -2, unit)
    law = priors.HalfStudentT(3, 3 * unit) if scale is None else priors.check_scale_prior("scale", scale)
    return GroupPrior(NORMAL, base, priors.Spread(law), unit)
