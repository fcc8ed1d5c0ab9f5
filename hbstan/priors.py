"""Priors. A hyperparameter takes one of these to be learnt, or a number to be fixed."""

import math
from dataclasses import asdict, dataclass, fields
from enum import IntEnum
from typing import Any, ClassVar

import numpy as np

from hbstan.arrays import Array, log_gamma_draws
from hbstan.errors import OptionError, check_between, shortened


@dataclass(frozen=True, repr=False)
class Prior:
    """Base class of the priors."""

    _unrestricted: ClassVar[tuple[str, ...]] = ()

    def __post_init__(self) -> None:
        for name, value in asdict(self).items():
            check_between(f"{type(self).__name__}'s {name}", value, -math.inf if name in self._unrestricted else 0)

    def __repr__(self) -> str:
        values = (getattr(self, field.name) for field in fields(self))
        shown = (f"{value:g}" if isinstance(value, int | float) else str(value) for value in values)
        return f"{type(self).__name__}({', '.join(shown)})"


class Code(IntEnum):
    """How Stan is told which positive prior to use; see `stan/functions/priors.stanfunctions`."""

    FIXED = 0
    GAMMA = 1
    LOG_NORMAL = 2
    PARETO = 3
    HALF_NORMAL = 4
    HALF_STUDENT_T = 5
    LOG_LOGISTIC = 6


def stan_prior(prior: object) -> tuple[int, list[float]]:
    """The code and the two parameters that `positive_prior` takes, for a prior or for a fixed value."""
    code, parameters = prior.stan() if isinstance(prior, PositivePrior) else (Code.FIXED, [0.0, 0.0])
    return int(code), parameters


class PositivePrior(Prior):
    """A prior on a concentration or a scale."""

    def stan(self) -> tuple[Code, list[float]]:
        """The family's code in `positive_prior`, and its two parameters."""
        raise NotImplementedError

    def log_density(self, log_x: Array) -> Array:
        """The normalised log density of `log(x)`."""
        raise NotImplementedError

    def linked_draws(self, size: tuple[int, ...], rng: np.random.Generator) -> Array:
        """Draws of `log(x)`."""
        raise NotImplementedError


@dataclass(frozen=True, repr=False)
class Gamma(PositivePrior):
    """Gamma distribution with mean `shape / rate`."""

    shape: float
    rate: float

    def stan(self) -> tuple[Code, list[float]]:
        return Code.GAMMA, [self.shape, self.rate]

    def log_density(self, log_x: Array) -> Array:
        return self.shape * (log_x + math.log(self.rate)) - self.rate * np.exp(log_x) - math.lgamma(self.shape)

    def linked_draws(self, size: tuple[int, ...], rng: np.random.Generator) -> Array:
        return log_gamma_draws(np.full(size, float(self.shape)), rng) - math.log(self.rate)


@dataclass(frozen=True, repr=False)
class Exponential(PositivePrior):
    """Exponential distribution with mean `1 / rate`."""

    rate: float

    def stan(self) -> tuple[Code, list[float]]:
        return Gamma(1, self.rate).stan()

    def log_density(self, log_x: Array) -> Array:
        return Gamma(1, self.rate).log_density(log_x)

    def linked_draws(self, size: tuple[int, ...], rng: np.random.Generator) -> Array:
        return Gamma(1, self.rate).linked_draws(size, rng)


@dataclass(frozen=True, repr=False)
class LogNormal(PositivePrior):
    """The logarithm is normal, with mean `mu` and standard deviation `sigma`."""

    mu: float
    sigma: float
    _unrestricted = ("mu",)

    def stan(self) -> tuple[Code, list[float]]:
        return Code.LOG_NORMAL, [self.mu, self.sigma]

    def log_density(self, log_x: Array) -> Array:
        return -0.5 * ((log_x - self.mu) / self.sigma) ** 2 - math.log(self.sigma * math.sqrt(2 * math.pi))

    def linked_draws(self, size: tuple[int, ...], rng: np.random.Generator) -> Array:
        return rng.normal(self.mu, self.sigma, size)


@dataclass(frozen=True, repr=False)
class Pareto(PositivePrior):
    """Density proportional to `x ** -(shape + 1)` above `minimum`. For concentrations only."""

    minimum: float
    shape: float

    def stan(self) -> tuple[Code, list[float]]:
        return Code.PARETO, [self.minimum, self.shape]

    def log_density(self, log_x: Array) -> Array:
        excess = log_x - math.log(self.minimum)
        return np.where(excess >= -1e-12, math.log(self.shape) - self.shape * excess, -np.inf)

    def linked_draws(self, size: tuple[int, ...], rng: np.random.Generator) -> Array:
        return math.log(self.minimum) + rng.standard_exponential(size) / self.shape


@dataclass(frozen=True, repr=False)
class HalfNormal(PositivePrior):
    """The size of a normal variable with standard deviation `scale`."""

    scale: float

    def stan(self) -> tuple[Code, list[float]]:
        return Code.HALF_NORMAL, [self.scale, 0.0]

    def log_density(self, log_x: Array) -> Array:
        relative = log_x - math.log(self.scale)
        return relative - 0.5 * np.exp(2 * relative) + 0.5 * math.log(2 / math.pi)

    def linked_draws(self, size: tuple[int, ...], rng: np.random.Generator) -> Array:
        return np.log(np.abs(rng.normal(0, self.scale, size)))


def _student_t(x: Array, df: float) -> Array:
    constant = math.lgamma((df + 1) / 2) - math.lgamma(df / 2) - 0.5 * math.log(df * math.pi)
    return constant - (df + 1) / 2 * np.log1p(x**2 / df)


@dataclass(frozen=True, repr=False)
class HalfStudentT(PositivePrior):
    """The size of a Student-t variable. One degree of freedom is the half-Cauchy."""

    df: float
    scale: float

    def stan(self) -> tuple[Code, list[float]]:
        return Code.HALF_STUDENT_T, [self.df, self.scale]

    def log_density(self, log_x: Array) -> Array:
        relative = log_x - math.log(self.scale)
        return relative + _student_t(np.exp(relative), self.df) + math.log(2)

    def linked_draws(self, size: tuple[int, ...], rng: np.random.Generator) -> Array:
        return np.log(np.abs(rng.standard_t(self.df, size)) * self.scale)


@dataclass(frozen=True, repr=False)
class LogLogistic(PositivePrior):
    """Median `scale`, with polynomial tails. `LogLogistic(1, 1)` has density `1 / (1 + x) ** 2`."""

    scale: float
    shape: float

    def stan(self) -> tuple[Code, list[float]]:
        return Code.LOG_LOGISTIC, [self.scale, self.shape]

    def log_density(self, log_x: Array) -> Array:
        standard = self.shape * (log_x - math.log(self.scale))
        return math.log(self.shape) + standard - 2 * np.logaddexp(0, standard)

    def linked_draws(self, size: tuple[int, ...], rng: np.random.Generator) -> Array:
        return rng.logistic(math.log(self.scale), 1 / self.shape, size)


def described(value: Any) -> str:
    """A prior or a fixed value, in a few words."""
    if value is None:
        return "weak, and set from the data"
    return repr(value) if isinstance(value, Prior) else f"fixed at {shortened(value)}"


def check_scale_prior(name: str, prior: Any) -> PositivePrior:
    if not isinstance(prior, PositivePrior) or isinstance(prior, Pareto):
        raise OptionError(f"{name} needs a prior that reaches zero, such as HalfNormal(1), not {prior!r}.")
    return prior


@dataclass(frozen=True, repr=False)
class Spread(Prior):
    """A prior for a concentration, stated on how much groups differ on the logit or log scale.

    The spread is `(concentration * mean(base * (1 - base))) ** -0.5`, so the same prior suits common and rare
    events. For events over an exposure it is `(concentration * base) ** -0.5`, the rates' sd over their mean.
    """

    prior: PositivePrior

    def __post_init__(self) -> None:
        check_scale_prior("Spread", self.prior)


@dataclass(frozen=True, repr=False)
class Normal(Prior):
    """A prior for a regression coefficient or for the base of means, in its own units."""

    mean: float
    sd: float
    _unrestricted = ("mean",)

    def log_density(self, x: Array) -> Array:
        return LogNormal(self.mean, self.sd).log_density(x)

    def linked_draws(self, size: tuple[int, ...], rng: np.random.Generator) -> Array:
        return rng.normal(self.mean, self.sd, size)


@dataclass(frozen=True, repr=False)
class Beta(Prior):
    """A prior for a base rate, with mean `a / (a + b)`."""

    a: float
    b: float

    def log_density(self, logit: Array) -> Array:
        constant = math.lgamma(self.a + self.b) - math.lgamma(self.a) - math.lgamma(self.b)
        return constant - self.a * np.logaddexp(0, -logit) - self.b * np.logaddexp(0, logit)

    def linked_draws(self, size: tuple[int, ...], rng: np.random.Generator) -> Array:
        return log_gamma_draws(np.full(size, float(self.a)), rng) - log_gamma_draws(np.full(size, float(self.b)), rng)


@dataclass(frozen=True, repr=False)
class Dirichlet(Prior):
    """A prior for a base distribution. `a` is one number for all levels, or one per level."""

    a: Any

    def __post_init__(self) -> None:
        for value in np.ravel(self.a).tolist():
            check_between("Dirichlet's a", value)
        if isinstance(self.a, list | np.ndarray):
            object.__setattr__(self, "a", tuple(np.ravel(self.a).tolist()))


@dataclass(frozen=True, repr=False)
class StudentT(Prior):
    """A prior for the base of means, in their own units."""

    df: float
    location: float
    scale: float
    _unrestricted = ("location",)

    def log_density(self, linked: Array) -> Array:
        return _student_t((linked - self.location) / self.scale, self.df) - math.log(self.scale)

    def linked_draws(self, size: tuple[int, ...], rng: np.random.Generator) -> Array:
        return self.location + self.scale * rng.standard_t(self.df, size)


@dataclass(frozen=True, repr=False)
class LogitStudentT(StudentT):
    """A prior for a base rate: its logit is Student-t."""


@dataclass(frozen=True, repr=False)
class BetaConjugate(Prior):
    """The joint prior on a Beta's two shapes, proportional to `p**a * q**b / B(a, b)**m`.

    It is what `m` observed rates would give, `p` being their product and `q` that of their complements.
    """

    p: float
    q: float
    m: float
    _unrestricted = ("m",)

    def __post_init__(self) -> None:
        super().__post_init__()
        proper = self.p < 1 and self.q < 1 and self.m > -1
        if not proper or (self.m > 0 and self.p ** (1 / self.m) + self.q ** (1 / self.m) >= 1):
            raise OptionError(
                f"{self!r} is improper. It needs p < 1, q < 1, m > -1 and, if m > 0, p**(1/m) + q**(1/m) < 1."
            )
