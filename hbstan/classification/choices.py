"""A rule that turns a model's probabilities into people's choices, fitted to what they chose."""

from dataclasses import dataclass
from functools import cached_property
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import expit, gammaln, logit, softmax

from hbstan import budgets, priors
from hbstan.arrays import Array, blocks, distinct, evenly, fingerprints
from hbstan.errors import DataError, OptionError, check_between
from hbstan.mcmc import checks
from hbstan.mcmc.draws import Variable, unsampled
from hbstan.mcmc.evidence import Evidence, bridged, with_fixed
from hbstan.mcmc.fit import Fit
from hbstan.mcmc.grid import sample_on_grid
from hbstan.mcmc.sampling import Settings
from hbstan.saving.codec import Record
from hbstan.tables import labels
from hbstan.tables.choices import choice_counts, offered
from hbstan.tables.schema import Schema

MOST_CELLS = 500_000  # distinct trials x options
_NAMES = np.array(["temperature", "lapse"])


def chances(log_offered: Array, points: Array) -> Array:
    """(points, options, trials), from (options, trials) and rows of the log temperature and the logit of the lapse."""
    log_temperature, lapse = points.T[..., None, None]
    is_offered = ~np.isnan(log_offered)
    logs = np.where(is_offered, log_offered, -np.inf) * np.exp(-log_temperature.clip(-100, 100))
    return expit(-lapse) * softmax(logs, axis=1) + expit(lapse) * (is_offered / is_offered.sum(axis=0))


def _logs(probabilities: pd.DataFrame) -> Array:
    with np.errstate(divide="ignore"):
        return np.log(probabilities.to_numpy().T, order="C")


class Posterior:
    """Over points as `chances` takes them, or over their learnt columns."""

    def __init__(self, probabilities: pd.DataFrame, counts: Array, temperature: Any, lapse: Any) -> None:
        if not isinstance(temperature, priors.PositivePrior):
            check_between("temperature, unless it has a prior,", temperature)
        if not isinstance(lapse, priors.Beta) and not (isinstance(lapse, Real) and 0 <= float(lapse) < 1):
            raise OptionError(f"lapse takes a Beta prior, or a number from 0 to below 1, not {lapse!r}.")
        self.is_learnt = np.array([isinstance(each, priors.Prior) for each in (temperature, lapse)])
        self.priors: list[Any] = [each for each in (temperature, lapse) if isinstance(each, priors.Prior)]
        self.fixed = np.array(
            [0.0 if self.is_learnt[0] else np.log(temperature), 0 if self.is_learnt[1] else logit(lapse)]
        )
        first, position = distinct(*probabilities.fillna(-1).to_numpy().T)
        if len(first) * counts.shape[1] > MOST_CELLS:
            raise DataError(
                f"{len(first):,} distinct trials x {counts.shape[1]:,} options is past the limit of {MOST_CELLS:,}. "
                "Round the probabilities, or fit to fewer trials."
            )
        self.logs = _logs(probabilities.iloc[first])
        self.counts = np.array([np.bincount(position, column) for column in counts.T])

    def points(self, learnt: Array) -> Array:
        return with_fixed(learnt, self.is_learnt, self.fixed)

    def log_density(self, learnt: Array) -> Array:
        """With the choices in their order."""
        points, chosen = self.points(learnt), self.counts > 0
        likelihood = [
            np.log(chances(self.logs, points[block])[:, chosen].clip(1e-300)) @ self.counts[chosen]
            for block in blocks(len(points), self.logs.size)
        ]
        return np.concatenate(likelihood) + sum(
            prior.log_density(column) for prior, column in zip(self.priors, learnt.T)
        )


@dataclass(frozen=True, kw_only=True, eq=False)
class ChoicesFit(Fit):
    probabilities: pd.DataFrame  # trials x options, missing where one was not offered
    counts: Array
    points: Array

    def variables(self) -> dict[str, Variable]:
        return {"temperature": Variable(np.exp(self.points[:, 0])), "lapse": Variable(expit(self.points[:, 1]))}

    def predict_proba(self, data: Any) -> pd.DataFrame:
        table = offered(data)
        logs = _logs(table)
        points = self.points[evenly(len(self.points), budgets.CHOICE_DRAWS.count_for(table.size))]
        total = sum(chances(logs, points[block]).sum(axis=0) for block in blocks(len(points), logs.size))
        return pd.DataFrame(np.transpose(total) / len(points), table.index, table.columns)

    def sample(self, data: Any, rng: np.random.Generator) -> pd.Series:
        table = offered(data)
        passed = chances(_logs(table), rng.choice(self.points, 1))[0].cumsum(axis=0)
        return pd.Series(
            table.columns[(passed < passed[-1] * rng.random(len(table))).sum(axis=0)], table.index, name="choice"
        )

    @cached_property
    def _log_orderings(self) -> Array:
        return gammaln(self.counts.sum(axis=1) + 1) - gammaln(self.counts + 1).sum(axis=1)

    def log_likelihood(self) -> dict[str, Variable]:
        self.check_draws_fit(len(self.counts))
        logs = _logs(self.probabilities)
        parts = [
            (np.log(chances(logs, self.points[block]).clip(1e-300)) * self.counts.T).sum(axis=1)
            for block in blocks(len(self.points), logs.size)
        ]
        return {"choice": Variable(np.vstack(parts) + self._log_orderings, {"trial": pd.RangeIndex(len(self.counts))})}

    def outcomes(self) -> pd.Series:
        order = np.argsort(labels.label_texts(self.probabilities.columns))
        return fingerprints(pd.RangeIndex(len(self.counts)), *self.counts.T[order])

    def evidence(self, temperature: Any, lapse: Any) -> Evidence:
        posterior = Posterior(self.probabilities, self.counts, temperature, lapse)
        in_order = bridged(self.points[:, posterior.is_learnt], posterior.log_density, self.settings)
        return in_order + Evidence(float(self._log_orderings.sum()))

    def check(self) -> pd.DataFrame:
        """How often the model's favourite was chosen, on the trials where it was less sure and more."""
        rng, rows = self.settings.rng(3), evenly(len(self.counts), budgets.CHECKED_ROWS)
        table, counts = self.probabilities.iloc[rows].fillna(0).to_numpy(), self.counts[rows]
        favourite, sizes, sureness = table.argmax(axis=1), counts.sum(axis=1).astype(np.int64), table.max(axis=1)
        points = self.points[np.resize(evenly(len(self.points), budgets.REPLICATES), budgets.REPLICATES)]
        logs, trials = _logs(self.probabilities.iloc[rows]), np.arange(len(rows))
        replicates = np.array(
            [rng.binomial(sizes, chances(logs, point[None])[0, favourite, trials].clip(0, 1)) for point in points]
        )
        low, high = np.quantile(sureness, [1 / 3, 2 / 3])
        thirds = {"least": sureness <= low, "fairly": (low < sureness) & (sureness <= high), "most": high < sureness}
        shares = {
            f"favourite chosen where {name} sure": own / sizes[own].sum()
            for name, own in thirds.items()
            if sizes[own].any()
        }
        observed = {name: counts[trials, favourite] @ share for name, share in shares.items()}
        return checks.predictive_table(observed, {name: replicates @ share for name, share in shares.items()})

    def checks(self) -> dict[str, pd.DataFrame]:
        return {"Posterior predictive checks": self.check()}

    def fitted_to(self) -> str:
        return f"{self.counts.sum():,.0f} choices among {self.counts.shape[1]:,} options"

    def schema(self) -> Schema:
        return Schema("choices", numbers=self.probabilities.columns.tolist())

    def stored(self) -> Record:
        data = {
            "options": self.probabilities.columns,
            "probabilities": self.probabilities.to_numpy(),
            "counts": self.counts,
        }
        return super().stored() | {"data": data, "posterior": {"points": self.points}}

    @classmethod
    def _fields_from(cls, record: Record) -> dict[str, Any]:
        data = record["data"]
        probabilities = pd.DataFrame(data["probabilities"], columns=data["options"])
        return {"probabilities": probabilities, "counts": data["counts"], "points": record["posterior"]["points"]}


def fit_choices(data: Any, choices: Any, temperature: Any, lapse: Any, settings: Settings) -> ChoicesFit:
    probabilities = offered(data)
    counts = choice_counts(choices, probabilities, may_lapse=lapse != 0)
    posterior = Posterior(probabilities, counts, temperature, lapse)
    if posterior.priors:
        starts = np.column_stack([prior.linked_draws((100,), settings.rng()) for prior in posterior.priors]).clip(
            -30, 30
        )
        learnt, run = sample_on_grid(posterior.log_density, starts, _NAMES[posterior.is_learnt].tolist(), settings)
    else:
        learnt, run = np.empty((1, 0)), unsampled("exact", "The rule is fixed, so nothing was learnt.")
    return ChoicesFit(
        run=run, settings=settings, probabilities=probabilities, counts=counts, points=posterior.points(learnt)
    )
