"""Choose the action with the least expected cost."""

import numpy as np
import pandas as pd

from hbstan.aliases import Table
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
        so abstaining is an action like any other. The first of tied actions wins.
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
    if not isinstance(costs, dict | pd.DataFrame):
        raise DataError("costs needs labels: a DataFrame with a row per action and a column per true class.")
    costs = frames.as_frame(pd.DataFrame.from_dict(costs, "index") if isinstance(costs, dict) else costs)
    if costs.empty or costs.index.has_duplicates:
        raise DataError(f"costs needs one row for each action, not {costs.index.tolist()}.")
    order = labels.locate(
        costs.columns, table.columns, "class", "costs needs a column per true class, a row per action."
    )
    expected = chances @ np.vstack([frames.numbers(costs.iloc[:, column]) for column in order])
    decisions = pd.DataFrame(
        {"action": costs.index[expected.argmin(axis=1)], "expected_cost": expected.min(axis=1)}, table.index
    )
    if all_actions:
        decisions[[f"cost[{action}]" for action in costs.index]] = expected
    return decisions
