"""Choose the action with the least expected cost."""

from typing import Any

import numpy as np
import pandas as pd

from hbstan.aliases import Table
from hbstan.arrays import Array
from hbstan.errors import DataError
from hbstan.tables import frames, labels


def decide(probabilities: Table, costs: Table, *, all_actions: bool = False) -> pd.DataFrame:
    """The best `action` for each row, and its `expected_cost`.

    Parameters
    ----------
    probabilities
        Rows x classes, with the classes as column names.
    costs
        Actions x true classes, matched by label: a DataFrame, or `{action: {class: cost}}`. It need not be square,
        so abstaining is an action like any other. The first of tied actions wins. In the dictionary, a cost may have a
        value for each row, in order. An array, of actions x classes or rows x actions x classes, follows the order of
        the classes; its actions are those classes if it has as many, and are otherwise numbered.
    all_actions
        Add a `cost[action]` column for every action.

    Returns
    -------
    DataFrame
        A row per row of `probabilities`.

    Examples
    --------
    >>> import hbstan as hb
    >>> costs = {"treat": {"ill": 0, "well": 1}, "wait": {"ill": 10, "well": 0}}
    >>> hb.decide({"ill": [0.2], "well": [0.8]}, costs)
      action  expected_cost
    0  treat            0.8
    """
    table = frames.as_rows(probabilities)
    chances = np.column_stack([frames.weights(column) for _, column in table.items()])
    off = np.abs(chances.sum(axis=1) - 1) > 0.011
    if off.any():
        frames.refuse(
            pd.Series(chances.sum(axis=1), table.index, name="(sum)"), off, "is not 1. Give every class's probability."
        )
    actions, by_row = _cost_table(costs, table)
    expected = np.einsum("rc,rac->ra", chances, by_row)
    decisions = pd.DataFrame(
        {"action": actions[expected.argmin(axis=1)], "expected_cost": expected.min(axis=1)}, table.index
    )
    if all_actions:
        decisions[[f"cost[{action}]" for action in actions]] = expected
    return decisions


def _cost_table(costs: Any, table: pd.DataFrame) -> tuple[pd.Index, Array]:
    """The actions, and their costs as (rows, actions, classes)."""
    if not isinstance(costs, dict | pd.DataFrame):
        return _unlabelled(costs, table)
    costs = frames.as_frame(pd.DataFrame.from_dict(costs, "index") if isinstance(costs, dict) else costs)
    if costs.empty or costs.index.has_duplicates:
        raise DataError(f"costs needs one row for each action, not {costs.index.tolist()}.")
    order = labels.locate(
        costs.columns, table.columns, "class", "costs needs a column per true class, a row per action."
    )
    columns = [_of_class(costs.iloc[:, column], table.index) for column in order]
    cells = np.stack(np.broadcast_arrays(*columns), axis=2)
    return costs.index, np.broadcast_to(cells, (len(table), *cells.shape[1:]))


def _of_class(costs: pd.Series, rows: pd.Index) -> Array:
    """One class's costs, as (1, actions) or, if any has a value for each row, as (rows, actions)."""
    varies = costs.map(pd.api.types.is_list_like).to_numpy(dtype=bool)
    result = frames.numbers(costs.mask(varies, 0) if varies.any() else costs)[None]
    result = result.repeat(len(rows) if varies.any() else 1, axis=0)
    for position in np.flatnonzero(varies):
        name = f"the cost of {costs.index[position]!r} for {frames.plain(costs.name)!r}"
        values = pd.Series(frames.to_pandas(costs.iloc[position]), name=name)
        if len(values) != len(rows):
            raise DataError(
                f"There are {len(rows):,} rows, but {len(values):,} values of {name}. Give one, or one each."
            )
        result[:, position] = frames.numbers(values)
    return result


def _unlabelled(costs: Any, table: pd.DataFrame) -> tuple[pd.Index, Array]:
    """As many actions as classes are predictions of those classes. Others are numbered."""
    rows, classes = table.shape
    try:
        cells = np.asarray(costs, dtype=float)
    except (TypeError, ValueError) as error:
        raise DataError(f"costs must hold numbers: {error}.") from error
    if (
        cells.ndim not in (2, 3)
        or cells.shape[-1] != classes
        or cells.shape[:-2] not in ((), (rows,))
        or not cells.shape[-2]
    ):
        raise DataError(
            f"An array of costs needs shape (actions, {classes}) or ({rows}, actions, {classes}), not {cells.shape}."
        )
    if not np.isfinite(cells).all():
        raise DataError(f"costs{np.argwhere(~np.isfinite(cells))[0].tolist()} is not a finite number. Correct it.")
    actions = table.columns if cells.shape[-2] == classes else pd.RangeIndex(cells.shape[-2])
    return actions, np.broadcast_to(cells, (rows, len(actions), classes))
