"""What each family reads from a table, and what it says of a row given the linear predictor.

Arrays of predictors are (rows, draws), and each of `noise`'s values has one entry per draw.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy import special
from scipy.special import expit, gammaln, log_expit

from hbstan.arrays import Array
from hbstan.regression.likelihoods import Binomial, Gaussian, NegativeBinomial, Poisson, RowLikelihood, StudentT
from hbstan.tables import frames

Noise = dict[str, Array]


@dataclass(frozen=True)
class Observations:
    y: Array  # for an ordinal outcome, the level's position
    size: Array  # trials, exposure, a known standard error, or 1
    weight: Array

    def taken(self, rows: Any) -> Observations:
        return Observations(self.y[rows], self.size[rows], self.weight[rows])


class OutcomeFamily:
    likelihood: type[RowLikelihood]
    size_role: str | None = None
    ratio: str | None = None  # what the exponential of a coefficient is
    noise_names: tuple[str, ...] = ()
    has_units = False
    is_chance = False  # so an interval for a new observation would say nothing

    def sizes(self, column: pd.Series) -> Array:
        values = frames.weights(column)
        if (values == 0).any():
            frames.refuse(
                column, values == 0, f"is not above 0, as {self.size_role} must be. Correct it, or remove the row."
            )
        return values

    def likelihood_rows(self, seen: Observations) -> tuple[Array, Array, Array]:
        """`y` and `n` as the likelihood takes them, and an offset."""
        return seen.y * seen.weight, seen.size * seen.weight, np.zeros(len(seen.y))

    def typical_predictor(self, seen: Observations) -> float:
        """What the prior on the average predictor is centred on."""
        return 0.0

    def mean(self, predictor: Array, noise: Noise) -> Array:
        """(rows, levels or 1, draws), for a size of 1."""
        raise NotImplementedError

    def log_density(self, y: Array, size: Array, predictor: Array, noise: Noise) -> Array:
        raise NotImplementedError

    def simulate(self, size: Array, predictor: Array, noise: Noise, rng: np.random.Generator) -> Array:
        raise NotImplementedError

    def moments(self, size: Array, predictor: Array, noise: Noise) -> tuple[Array, Array]:
        """An observation's mean, and its sd or something in proportion to that."""
        raise NotImplementedError


class NormalFamily(OutcomeFamily):
    """With known standard errors there is no sigma."""

    likelihood: type[RowLikelihood] = Gaussian
    size_role: str | None = "se"
    noise_names: tuple[str, ...] = ("sigma",)
    has_units = True

    def likelihood_rows(self, seen: Observations) -> tuple[Array, Array, Array]:
        return seen.y, seen.weight / seen.size**2, np.zeros(len(seen.y))

    def typical_predictor(self, seen: Observations) -> float:
        return float(np.average(seen.y, weights=seen.weight))

    def mean(self, predictor: Array, noise: Noise) -> Array:
        return predictor[:, None]

    def log_density(self, y: Array, size: Array, predictor: Array, noise: Noise) -> Array:
        sd = size * noise.get("sigma", 1)
        return -0.5 * ((y - predictor) / sd) ** 2 - np.log(sd * np.sqrt(2 * np.pi))

    def simulate(self, size: Array, predictor: Array, noise: Noise, rng: np.random.Generator) -> Array:
        return predictor + size * self.errors(predictor.shape, noise, rng)

    def errors(self, shape: tuple[int, ...], noise: Noise, rng: np.random.Generator) -> Array:
        return rng.standard_normal(shape) * noise.get("sigma", 1)

    def spread_errors(self, probability: Array, noise: Noise) -> Array:
        """The error at a quantile for each draw."""
        return special.ndtri(probability) * noise.get("sigma", 1)

    def moments(self, size: Array, predictor: Array, noise: Noise) -> tuple[Array, Array]:
        return predictor, size * noise.get("sigma", 1)


class StudentFamily(NormalFamily):
    likelihood = StudentT
    size_role = None
    noise_names = ("sigma", "df")

    def typical_predictor(self, seen: Observations) -> float:
        return float(np.median(seen.y))

    def log_density(self, y: Array, size: Array, predictor: Array, noise: Noise) -> Array:
        df, sigma = noise["df"], noise["sigma"]
        constant = np.log(sigma * np.sqrt(df)) + special.betaln(0.5, df / 2)
        return -(df + 1) / 2 * np.log1p(((y - predictor) / sigma) ** 2 / df) - constant

    def errors(self, shape: tuple[int, ...], noise: Noise, rng: np.random.Generator) -> Array:
        return rng.standard_t(noise["df"], shape) * noise["sigma"]

    def spread_errors(self, probability: Array, noise: Noise) -> Array:
        return special.stdtrit(noise["df"], probability) * noise["sigma"]


class BinomialFamily(OutcomeFamily):
    likelihood = Binomial
    size_role: str | None = "trials"
    ratio = "odds"
    is_chance = True

    def sizes(self, column: pd.Series) -> Array:
        return frames.counts(column)

    def mean(self, predictor: Array, noise: Noise) -> Array:
        return _chance(predictor)[:, None]

    def log_density(self, y: Array, size: Array, predictor: Array, noise: Noise) -> Array:
        orderings = -np.log1p(size) - special.betaln(y + 1, size - y + 1)
        return orderings + y * predictor - size * np.logaddexp(0, predictor)

    def simulate(self, size: Array, predictor: Array, noise: Noise, rng: np.random.Generator) -> Array:
        return rng.binomial(size.astype(np.int64), expit(predictor))

    def moments(self, size: Array, predictor: Array, noise: Noise) -> tuple[Array, Array]:
        return size * expit(predictor), np.sqrt(size * expit(predictor) * expit(-predictor))


class OrdinalFamily(BinomialFamily):
    """The cumulative logit: P(y <= k) = expit(cut[k] - predictor). `noise` holds the cuts, as (cuts, draws)."""

    size_role = None

    def mean(self, predictor: Array, noise: Noise) -> Array:
        return np.diff(_chance(noise["cut"] - predictor[:, None]), axis=1, prepend=0, append=1)

    def log_density(self, y: Array, size: Array, predictor: Array, noise: Noise) -> Array:
        cuts = np.pad(noise["cut"], [(1, 1), (0, 0)], constant_values=[(-np.inf, np.inf), (0, 0)])
        below, above = cuts[y[:, 0].astype(int)], cuts[y[:, 0].astype(int) + 1]
        return log_expit(above - predictor) + log_expit(predictor - below) + np.log(-np.expm1(below - above))

    def simulate(self, size: Array, predictor: Array, noise: Noise, rng: np.random.Generator) -> Array:
        return (rng.logistic(predictor)[:, None] > noise["cut"]).sum(axis=1)

    def moments(self, size: Array, predictor: Array, noise: Noise) -> tuple[Array, Array]:
        chance, position = self.mean(predictor, noise), np.arange(len(noise["cut"]) + 1)
        return position @ chance, np.sqrt((position**2 @ chance - (position @ chance) ** 2).clip(0))


class PoissonFamily(OutcomeFamily):
    likelihood: type[RowLikelihood] = Poisson
    size_role = "exposure"
    ratio = "rate"

    def typical_predictor(self, seen: Observations) -> float:
        return float(np.log((seen.weight @ seen.y + 0.5) / (seen.weight @ seen.size)))

    def mean(self, predictor: Array, noise: Noise) -> Array:
        return np.exp(predictor.clip(max=80))[:, None]

    def log_density(self, y: Array, size: Array, predictor: Array, noise: Noise) -> Array:
        return y * (predictor + np.log(size)) - size * np.exp(predictor) - gammaln(y + 1)

    def simulate(self, size: Array, predictor: Array, noise: Noise, rng: np.random.Generator) -> Array:
        mean = size * self.mean(predictor, noise)[:, 0]
        if "shape" in noise:
            mean = rng.gamma(noise["shape"], mean / noise["shape"])
        return rng.poisson(mean.clip(max=1e18))

    def moments(self, size: Array, predictor: Array, noise: Noise) -> tuple[Array, Array]:
        mean = size * self.mean(predictor, noise)[:, 0]
        return mean, np.sqrt(mean + mean**2 / noise.get("shape", np.inf))


class NegativeBinomialFamily(PoissonFamily):
    likelihood = NegativeBinomial
    noise_names = ("shape",)

    def likelihood_rows(self, seen: Observations) -> tuple[Array, Array, Array]:
        return seen.y, seen.weight, np.log(seen.size)

    def log_density(self, y: Array, size: Array, predictor: Array, noise: Noise) -> Array:
        shape, log_odds = noise["shape"], predictor + np.log(size / noise["shape"])
        orderings = -np.log(y + shape) - special.betaln(y + 1, shape)
        return orderings + y * log_odds - (y + shape) * np.logaddexp(0, log_odds)


def _chance(logit: Array) -> Array:
    """`expit`, by functions that NumPy vectorises."""
    return 1 / (1 + np.exp(np.minimum(-logit, 80)))


FAMILIES: dict[str, OutcomeFamily] = {
    "normal": NormalFamily(),
    "student": StudentFamily(),
    "binomial": BinomialFamily(),
    "poisson": PoissonFamily(),
    "negative_binomial": NegativeBinomialFamily(),
    "ordinal": OrdinalFamily(),
}
