"""Reduce a table of outcomes to successes and trials per group."""

import re
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.special import pdtr, pdtrc

from hbstan.arrays import Array
from hbstan.errors import DataError, OptionError, advice, option, suggestion
from hbstan.tables import frames, labels
from hbstan.tables.chunks import reduce_chunks
from hbstan.tables.tally import Tally, add_each
from hbstan.tables.total_checks import refuse_totals, warn_of_totals

_YES = {"1", "yes", "y", "true", "t"}
_NO = {"0", "no", "n", "false", "f"}


@dataclass(frozen=True)
class RateColumns:
    """Which columns hold what."""

    group: list[Any]
    successes: Any
    trials: Any = None
    success_value: Any = None
    expected: Any = None
    covariates: list[Any] = field(default_factory=list)
    categorical: tuple[Any, ...] = ()  # covariates whose dtype says that they are categories

    def __post_init__(self) -> None:
        if not self.group:
            raise OptionError("group must name at least one column.")
        if self.trials is not None and self.success_value is not None:
            raise OptionError(
                f"Give {option('trials')} (counts per row) or {option('success_value')} (one row per trial), not both."
            )
        names = self.names()
        for name in names:
            # Volume is both the trials and a fair covariate.
            if names.count(name) > (2 if name == self.trials and name in self.covariates else 1):
                raise OptionError(f"Column {name!r} is named twice. Each role needs its own column.")

    def names(self) -> list[Any]:
        optional = [name for name in (self.trials, self.expected) if name is not None]
        return [*self.group, self.successes, *optional, *self.covariates]

    def attributes(self) -> list[Any]:
        """The covariates that are not counts, and so must be constant within a group."""
        return [name for name in self.covariates if name != self.trials]


def count_rates(data: Any, columns: RateColumns) -> Tally:
    """Successes, trials and perhaps expected events, by group and covariates."""
    sums, *outcomes = reduce_chunks(data, lambda frame: _count(frame, columns), add_each)
    if outcomes:
        _check_occurs(columns.success_value, outcomes[0].levels, columns.successes)
    refuse_totals(sums.groups, sums.counts.toarray()[:, :2])
    if columns.trials is not None:
        warn_of_totals(data, columns.group, [columns.successes, columns.trials], sums)
    return sums


def rate_table(tally: Tally, columns: RateColumns) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The checked counts and the covariates, each with one row per group."""
    table = tally.frame()
    if table.empty:
        raise DataError("The data have no rows.")
    frames.check_total(table["trials"].sum())
    attributes = pd.DataFrame(index=table.index)
    if names := columns.attributes():
        attributes = table.index.to_frame(index=False)[names]
        table.index = attributes.index = table.index.droplevel(list(range(len(columns.group), table.index.nlevels)))
    if table.index.has_duplicates:
        group = table.index[table.index.duplicated()][0]
        rows = attributes[table.index.isin([group])]
        name = rows.columns[rows.nunique() > 1][0]
        raise DataError(
            f"Covariate {name!r} has the values {rows[name].unique()[:2].tolist()} in group "
            f"{frames.plain(group)!r}. A covariate describes a whole group."
            + advice("Adjust for case mix with {}.", "expected")
        )
    if columns.trials in columns.covariates:
        attributes[columns.trials] = table["trials"]
    if columns.expected is not None:
        check_expected(table["expected"].rename(columns.expected), table["trials"])
    return table, attributes


def check_expected_total(table: pd.DataFrame, name: Any) -> None:
    """A risk model can be some way out. Threefold, or by just what reading a percentage as a count gives, it is not."""
    observed, expected = table["successes"].sum(), table["expected"].sum()
    ratio = max(observed, expected) / max(min(observed, expected), 1e-9)
    as_percent = table["expected"] @ table["trials"] / 100
    is_percent = ratio > 1.5 and _poisson_tail(observed, as_percent) > 1e-3
    if _poisson_tail(observed, expected) < 1e-6 and (ratio > 3 or is_percent):
        raise DataError(
            f"Column {name!r} adds up to {expected:,.1f} events, but {observed:,.0f} were observed. It must hold "
            "expected counts: multiply a rate by the trials. If the risk model is that far out, rescale it."
        )


def _poisson_tail(count: float, mean: float) -> float:
    return min(pdtr(count, mean), pdtrc(count - 1, mean) if count else 1)


def check_expected(expected: pd.Series, trials: pd.Series) -> None:
    impossible = (trials > 0) & ((expected <= 0) | (expected >= trials))
    if impossible.any():
        frames.refuse(expected, impossible, "is not an expected count above 0 and below the group's trials.")


def paired_counts(frame: pd.DataFrame, successes: Any, trials: Any) -> tuple[Array, Array]:
    some, total = (frames.counts(frames.column(frame, name)) for name in (successes, trials))
    if (some > total).any():
        problem = (
            f"is more than the {total[np.argmax(some > total)]:.0f} in {trials!r}. Correct it, or swap the columns."
        )
        frames.refuse(frames.column(frame, successes), some > total, problem)
    return some, total


def trials_for(groups: pd.Index, trials: Any) -> Array:
    """From one number, one for each group in order, or a mapping by label."""
    if isinstance(trials, dict | pd.Series) and set(groups) <= set(trials.keys()):
        trials = [trials[label] for label in groups]
    future = frames.counts(pd.Series(np.asarray(trials).ravel(), name="trials"))
    if len(future) not in (1, len(groups)):
        raise DataError(f"trials needs one number or {len(groups)}, not {len(future)}.")
    return np.broadcast_to(future, len(groups))


def _count(frame: pd.DataFrame, columns: RateColumns) -> list[Tally]:
    codes, groups = labels.encode(frame, [*columns.group, *columns.attributes()])
    outcome = frames.column(frame, columns.successes)
    values: dict[str, Array | None]
    outcomes = []
    if columns.trials is None:
        outcome_codes, seen = labels.required(outcome)
        values = {"successes": _successes(outcome, outcome_codes, seen, columns.success_value), "trials": None}
        outcomes.append(Tally.of((np.zeros(len(frame), np.intp), pd.RangeIndex(1)), (outcome_codes, seen)))
    else:
        values = dict(zip(("successes", "trials"), paired_counts(frame, columns.successes, columns.trials)))
    if columns.expected is not None:
        values["expected"] = frames.weights(frames.column(frame, columns.expected))
    sums = np.column_stack([np.bincount(codes, weight, len(groups)) for weight in values.values()])
    return [Tally(groups, pd.Index(list(values)), sparse.csr_array(sums.astype(float))), *outcomes]


def binary_outcomes(outcome: pd.Series, success_value: Any) -> Array:
    codes, seen = labels.required(outcome)
    _check_occurs(success_value, seen, outcome.name)
    return _successes(outcome, codes, seen, success_value)


def _check_occurs(success_value: Any, seen: pd.Index, name: Any) -> None:
    if success_value is not None and len(seen) > 1 and _normalised(success_value) not in set(map(_normalised, seen)):
        raise DataError(
            f"{option('success_value', 'success_value')} {success_value!r} never occurs in column {name!r}. "
            + suggestion(success_value, seen.tolist())
        )


def _normalised(value: Any) -> str:
    return re.sub(r"^(-?\d+)\.0*$", r"\1", str(value).strip().casefold())


def _successes(outcome: pd.Series, codes: Array, seen: pd.Index, success_value: Any) -> Array:
    words = [_normalised(value) for value in seen]
    if success_value is not None:
        return np.array([word == _normalised(success_value) for word in words], dtype=float)[codes]
    unclear = np.array([word not in _YES | _NO for word in words], dtype=bool)
    if unclear.any():
        problem = "is not a yes/no outcome." + advice("Name the outcome that counts with {}.", "success_value")
        problem += advice("If these are counts, name their denominator with {}.", "trials")
        frames.refuse(outcome, unclear[codes], problem)
    return np.array([word in _YES for word in words], dtype=float)[codes]
