"""Coefficients as sentences."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from hbstan.reports.findings.words import MOST_NAMED, PLAIN, capitalised, ends, listed, name
from hbstan.tables.features import Features


@dataclass(frozen=True)
class Outcome:
    name: str
    ratio: str | None  # "odds" or "rate", if a coefficient is the log of a ratio

    @property
    def scale(self) -> str:
        """What a coefficient is added to."""
        return self.name if self.ratio is None else f"the log {self.ratio} of {self.name}"

    def change(self, row: pd.Series) -> str:
        values = np.array(ends(row), dtype=float)
        if self.ratio is None:
            size, side = (values, "higher") if values[0] > 0 else (-values[[0, 2, 1]], "lower")
            return f"{self.name} is {side} by {PLAIN.estimate(size)}"
        verb = "are" if self.ratio == "odds" else "is"
        return f"the {self.ratio} of {self.name} {verb} multiplied by {PLAIN.estimate(np.exp(values.clip(max=700)))}"


def comparisons_of(features: Features, form: str, referenced: Iterable[Any]) -> dict[str, str]:
    """What each coefficient of a number or a level compares.

    `form` names a level, from its column and itself. In the `referenced` columns, levels are set against the first.
    """
    phrases = {str(column): f"for each unit more of {name(column)}" for column in features.numeric}
    for column in referenced:
        first, *others = features.level_names(column)
        for level in others:
            phrases[form.format(column, level)] = f"where {name(column)} is {name(level)} rather than {name(first)}"
    return phrases


def clearest(table: pd.DataFrame) -> pd.DataFrame:
    """The rows whose intervals leave out zero, furthest from it first."""
    clear = table[(table["lower"] > 0) | (table["upper"] < 0)]
    return clear.iloc[np.argsort(-(clear["mean"].abs() / (clear["upper"] - clear["lower"])).to_numpy(), kind="stable")]


def effect_sentences(table: pd.DataFrame, phrases: dict[str, str], outcome: Outcome) -> list[str]:
    """From a row per coefficient. One with no phrase, such as an interaction's, is given by its name."""
    if table["lower"].isna().all():
        return ["The coefficients are point estimates, with no intervals to say which are clear."] * bool(len(table))
    clear = clearest(table)
    sentences = [
        capitalised(f"{phrases.get(str(term), f'for each unit of the term {name(term)}')}, {outcome.change(row)}.")
        for term, row in clear.iloc[:MOST_NAMED].iterrows()
    ]
    if len(clear) > MOST_NAMED:
        sentences.append(f"There are clear effects of {listed(clear.index[MOST_NAMED:])} too.")
    if len(unclear := table.index[table["lower"].notna()].difference(clear.index, sort=False)):
        sentences.append(f"The direction of the effect is unclear for {listed(unclear)}.")
    if len(clear) and len(table) > 1:
        sentences.append("Each effect holds the other terms fixed, and is an association, not proof of a cause.")
    return sentences
