"""Aggregate checks of a classifier's held-out predictions, and the temperature learnt from them."""

from dataclasses import dataclass, field

import numpy as np
import pandas as pd
from scipy.special import log_softmax, softmax

from hbstan.arrays import Array

# Prior sds of the log temperature. Dependent features make softening common; sharpening needs strong evidence.
_SOFTEN_SD, _SHARPEN_SD = 1.0, 0.1


@dataclass(frozen=True)
class HeldOut:
    """Totals only, so that no training row can be read back."""

    scores: pd.DataFrame = field(default_factory=pd.DataFrame)
    reliability: pd.DataFrame = field(default_factory=pd.DataFrame)
    confusion: pd.DataFrame = field(default_factory=pd.DataFrame)

    @staticmethod
    def of(probability: Array, counts: Array, classes: pd.Index, method: str) -> HeldOut:
        """From (rows, classes) of held-out probabilities and of the weight of each true class."""
        total, guess = counts.sum(axis=1), probability.argmax(axis=1)
        confusion = np.column_stack([counts[guess == column].sum(axis=0) for column in range(len(classes))])
        scores = {
            "rows": total.sum(),
            "accuracy": np.trace(confusion) / total.sum(),
            "log loss": -(counts * np.log(probability.clip(1e-300))).sum() / total.sum(),
        }
        band = (probability * 10).astype(int).clip(max=9).ravel()
        size, predicted, observed = (
            np.bincount(band, np.broadcast_to(weight, counts.shape).ravel(), 10)
            for weight in (total[:, None], total[:, None] * probability, counts)
        )
        some = size > 0
        reliability = pd.DataFrame(
            {"predicted": predicted[some] / size[some], "observed": observed[some] / size[some], "count": size[some]}
        )
        return HeldOut(pd.DataFrame([scores], [method]), reliability, pd.DataFrame(confusion, classes, classes))

    @staticmethod
    def of_labels(probability: Array, counts: Array, total: Array, method: str) -> HeldOut:
        """For many labels per row, taking each label as a choice between no and yes."""
        truth = np.column_stack([(total[:, None] - counts).ravel(), counts.ravel()])
        chance = np.column_stack([1 - probability.ravel(), probability.ravel()])
        return HeldOut.of(chance, truth, pd.Index(["no", "yes"], name="label"), f"{method}, per label")


def are_repeats(weight: Array) -> bool:
    """Whether weights count identical rows, one of which can be left out. Other weights leave with their row."""
    return bool(len(weight) and weight.min() == 1 and (weight % 1 == 0).all())


def one_row(counts: Array) -> float:
    """What to leave out of merged rows' non-zero counts: 1, unless every count is a multiple of a larger one."""
    least = counts.min()
    return float(least) if least > 1 and np.allclose(counts / least, np.round(counts / least), rtol=1e-12) else 1


def tempered(
    log_prior: Array, log_likelihood: Array, label: Array, weight: Array, temperature: float, classes: pd.Index
) -> HeldOut:
    truth = (label[:, None] == np.arange(len(classes))) * weight[:, None]
    return HeldOut.of(softmax(log_prior + log_likelihood / temperature, axis=1), truth, classes, "leave-one-out")


def learn_temperature(log_prior: Array, log_likelihood: Array, label: Array, weight: Array) -> float:
    """The most probable divisor of held-out log likelihoods. The class prior is never divided."""
    from scipy.optimize import brentq

    rows = np.arange(len(label))

    def slope(log_temperature: float) -> float:
        tempered = log_likelihood * np.exp(-log_temperature)
        expected = (np.exp(log_softmax(log_prior + tempered, axis=1)) * tempered).sum(axis=1)
        sd = _SOFTEN_SD if log_temperature > 0 else _SHARPEN_SD
        return float(weight @ (tempered[rows, label] - expected)) + log_temperature / sd**2

    low, high = -2.0, 8.0
    return float(np.exp(low if slope(low) > 0 else high if slope(high) < 0 else brentq(slope, low, high, xtol=1e-9)))
