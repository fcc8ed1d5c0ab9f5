"""Reduce the counts of experiments to each arm's lift over its baseline, with a standard error."""

import numpy as np
import pandas as pd

from hbstan.aliases import Label, Labels, Tables
from hbstan.arrays import Array, first_rows
from hbstan.errors import DataError, suggestion
from hbstan.tables import frames, labels
from hbstan.tables.groups import group_table
from hbstan.tables.rates import RateColumns


def log_lifts(
    data: Tables,
    *,
    arm: Label,
    baseline: Label,
    successes: Label,
    trials: Label | None = None,
    success_value: Label | None = None,
    experiment: Labels | None = None,
    segment: Labels | None = None,
) -> pd.DataFrame:
    """The log of each arm's rate over its baseline's, and its standard error, ready for `HierarchicalNormal`.

    Parameters
    ----------
    data
        The rows, in a table, a Dask DataFrame or an iterator of tables.
    arm
        The column of arms.
    baseline
        The arm that the others are compared with.
    successes, trials, success_value
        As in `HierarchicalBeta.fit`.
    experiment
        The columns that tell experiments apart. Each has its own baseline and its own lifts.
    segment
        Columns, such as device or week, within which arms are compared. Their lifts are combined into one, after
        Mantel and Haenszel, so that a different mix of segments in each arm does not bias it.

    Returns
    -------
    DataFrame
        A row per `comparison`: the experiment's columns, the arm, `log_lift` and `se`.
    """
    shown, strata = [*frames.names_of(experiment), arm], [*frames.names_of(experiment), *frames.names_of(segment)]
    columns = RateColumns(group=[*strata, arm], successes=successes, trials=trials, success_value=success_value)
    table = group_table(columns.tallied(data), columns)[0]
    table = table[table["trials"] > 0]
    keys, counts = table.index.to_frame(index=False), table.to_numpy()
    is_arm, against = _baselines(keys, strata, arm, baseline)
    keys = keys.loc[is_arm, shown]
    codes, comparisons = labels.encode(keys, shown)
    log_lift, se = _mantel_haenszel(counts[is_arm], counts[against], codes)
    index = pd.Index(labels.label_texts(comparisons), name="comparison")
    if index.has_duplicates:
        raise DataError(f"Two comparisons are both written {index[index.duplicated()][0]!r}. Rename one.")
    return keys.iloc[first_rows(codes, len(index))].set_axis(index).assign(log_lift=log_lift, se=se)


def _baselines(keys: pd.DataFrame, strata: list[Label], arm: Label, baseline: Label) -> tuple[Array, Array]:
    """Which rows are other arms, and the row of each one's baseline."""
    is_arm = labels.codes_in(pd.Index([baseline]), keys[arm]) < 0
    if is_arm.all():
        known = suggestion(baseline, keys[arm].unique().tolist())
        raise DataError(f"The baseline {baseline!r} has no trials in column {arm!r}. {known}")
    if not is_arm.any():
        raise DataError(f"Column {arm!r} has no arm with trials but the baseline, {baseline!r}.")
    stratum = labels.encode(keys, strata)[0] if strata else np.zeros(len(keys), dtype=np.intp)
    rows = np.full(stratum.max() + 1, -1)
    rows[stratum[~is_arm]] = np.flatnonzero(~is_arm)
    if (alone := rows[stratum] < 0).any():
        where = ", ".join(f"{name} {frames.plain(value)!r}" for name, value in keys[alone].iloc[0].items())
        raise DataError(f"There are no trials of {baseline!r} to compare with {where}. Add them, or remove those rows.")
    return is_arm, rows[stratum[is_arm]]


def _mantel_haenszel(arms: Array, baselines: Array, codes: Array) -> tuple[Array, Array]:
    """With the variance of Greenland and Robins (1985). Half a success and half a failure keep both finite."""
    added = np.outer(1 / np.bincount(codes)[codes], [0.5, 1])
    (successes, trials), (base_successes, base_trials) = (arms + added).T, (baselines + added).T
    both = trials + base_trials
    above, below = (
        np.bincount(codes, successes * base_trials / both),
        np.bincount(codes, base_successes * trials / both),
    )
    spread = trials * base_trials * (successes + base_successes) / both**2 - successes * base_successes / both
    return np.log(above / below), np.sqrt(np.bincount(codes, spread) / above / below)
