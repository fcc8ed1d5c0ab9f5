"""Check a model's probabilities for the options of each trial, and count what was chosen."""

from typing import Any

import numpy as np
import pandas as pd

from hbstan.arrays import Array
from hbstan.errors import DataError
from hbstan.tables import frames, labels

_ROUNDING = 0.03  # that a row's sum may be off by


def offered(data: Any) -> pd.DataFrame:
    """Trials x options of probabilities, missing where an option was not offered."""
    frame = frames.as_frame(data)
    if not len(frame) or frame.shape[1] < 2:
        raise DataError("The probabilities need a row for each trial, and a column for each of two or more options.")
    values = np.full(frame.shape, np.nan)
    for position, (_, column) in enumerate(frame.items()):
        is_given = column.notna().to_numpy()
        values[is_given, position] = frames.numbers(column[is_given])
        if (is_outside := (values[:, position] < 0) | (values[:, position] > 1 + _ROUNDING)).any():
            frames.refuse(column, is_outside, "is not a probability. Give only the options' columns, from 0 to 1.")
    totals = np.nansum(values, axis=1)
    if (is_off := np.abs(totals - 1) > _ROUNDING).any():
        raise DataError(
            f"Row {frames.plain(frame.index[is_off][0])!r}: the probabilities sum to {totals[is_off][0]:.3g}. "
            "Give every option that was offered, and divide each row by its sum."
        )
    return pd.DataFrame(values / totals[:, None], frame.index, frame.columns)


def choice_counts(choices: Any, probabilities: pd.DataFrame, may_lapse: bool) -> Array:
    """Trials x options, from each trial's chosen option or from a table of counts. Rows are matched by position."""
    choices, options = frames.to_pandas(choices), probabilities.columns
    if not pd.api.types.is_list_like(choices):
        raise DataError(f"choices takes an option for each trial, or trials x options of counts, not {choices!r}.")
    is_table = isinstance(choices, dict) or (len(choices) > 0 and np.ndim(choices) == 2)
    given = (
        frames.as_frame(choices) if is_table else pd.Series(choices, name=getattr(choices, "name", None) or "choices")
    )
    if len(given) != len(probabilities):
        raise DataError(f"There are {len(given):,} choices for {len(probabilities):,} trials. Give a row for each.")
    counts, remedy = np.zeros(probabilities.shape), "The options are the columns of the probabilities."
    if isinstance(given, pd.DataFrame):
        is_named = isinstance(choices, dict | pd.DataFrame) or given.shape[1] != len(options)
        columns = labels.locate(options, given.columns, "option", remedy) if is_named else slice(None)
        counts[:, columns] = np.column_stack([frames.counts(column) for _, column in given.items()])
    else:
        codes, chosen = labels.required(given)
        counts[np.arange(len(counts)), labels.locate(options, chosen, "option", remedy)[codes]] = 1
    _check_possible(counts, probabilities.isna(), "was not offered. Give its probability")
    if not may_lapse:
        _check_possible(counts, probabilities == 0, "has probability 0. Allow a lapse")
    return counts


def _check_possible(counts: Array, is_impossible: pd.DataFrame, reason: str) -> None:
    for row, column in np.argwhere((counts > 0) & is_impossible.to_numpy())[:1]:
        trial, option = frames.plain(is_impossible.index[row]), frames.plain(is_impossible.columns[column])
        raise DataError(f"Row {trial!r}: {option!r} was chosen, but {reason}, or remove the row.")
