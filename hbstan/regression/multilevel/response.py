"""Read a regression's outcome, with its trials, exposure or standard errors, and its weights."""

import re
from typing import Any

import numpy as np
import pandas as pd

from hbstan.arrays import Array
from hbstan.errors import DataError, OptionError, option
from hbstan.regression.multilevel.families import FAMILIES, Observations
from hbstan.tables import frames, labels
from hbstan.tables.rates import binary_outcomes, paired_counts

MOST_ORDINAL_LEVELS = 100
SIZE_ROLES = ("trials", "exposure", "se")


def ordinal_levels(outcome: pd.Series, declared: Any) -> pd.Index:
    """In their order: declared, that of ordered categories, or that of numbers."""
    if declared is not None:
        levels = pd.Index(frames.names_of(declared), tupleize_cols=False)
    elif isinstance(outcome.dtype, pd.CategoricalDtype) and outcome.dtype.ordered:
        levels = outcome.dtype.categories
    else:
        levels = labels.required(outcome)[1]
        if not all(re.fullmatch(labels.NUMBER, str(level)) for level in levels[: MOST_ORDINAL_LEVELS + 1]):
            raise DataError(
                f"Column {outcome.name!r} has levels with no known order: {levels[:8].tolist()}. "
                f"List them from lowest to highest in {option('levels')}."
            )
        levels = levels[labels.level_order(levels)]
    if not 2 <= len(levels) <= MOST_ORDINAL_LEVELS or levels.has_duplicates:
        raise DataError(
            f"An ordinal outcome needs 2 to {MOST_ORDINAL_LEVELS} distinct levels, "
            f"and {outcome.name!r} has {len(levels):,}."
        )
    return levels.rename(outcome.name)


def observations(
    frame: pd.DataFrame, outcome: pd.Series, family: str, columns: dict[str, Any], levels: pd.Index | None
) -> Observations:
    role = FAMILIES[family].size_role
    for other in (*SIZE_ROLES, "success_value"):
        allowed = other == role or (other == "success_value" and family == "binomial" and columns["trials"] is None)
        if columns[other] is not None and not allowed:
            raise OptionError(f"{option(other)} does not apply to this outcome of family {family!r}. Leave it out.")
    size = sizes(frame, family, columns)
    if levels is not None:
        y = labels.codes_in(levels, outcome)
        if (y < 0).any():
            frames.refuse(outcome, y < 0, f"is not one of the levels {levels[:8].tolist()}. Correct it, or declare it.")
    elif family == "binomial" and columns["trials"] is None:
        y = binary_outcomes(outcome, columns["success_value"])
    elif family == "binomial":
        y = paired_counts(
            pd.concat([outcome, frames.column(frame, columns["trials"])], axis=1), outcome.name, columns["trials"]
        )[0]
    else:
        y = frames.numbers(outcome) if FAMILIES[family].has_units else frames.counts(outcome)
    weight = np.ones(len(y)) if columns["weight"] is None else frames.weights(frames.column(frame, columns["weight"]))
    frames.check_total(weight.sum())
    return Observations(y.astype(float), size, weight)


def sizes(frame: pd.DataFrame, family: str, columns: dict[str, Any]) -> Array:
    name = columns.get(FAMILIES[family].size_role or "")
    return np.ones(len(frame)) if name is None else FAMILIES[family].sizes(frames.column(frame, name))
