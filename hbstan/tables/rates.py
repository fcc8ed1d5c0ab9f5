"""Reduce a table of outcomes to successes and trials per group."""

import re
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import pdtr, pdtrc

from hbstan.arrays import Array
from hbstan.errors import DataError, OptionError, advice, option, suggestion
from hbstan.tables import frames, labels
from hbstan.tables.chunks import reduce_chunks
from hbstan.tables.groups import GroupColumns, summed
from hbstan.tables.tally import Tally, add_each
from hbstan.tables.total_checks import refuse_totals, warn_of_totals

_YES = {"1", "yes", "y", "true", "t"}
_NO = {"0", "no", "n", "false", "f"}


@dataclass(frozen=True, kw_only=True)
class RateColumns(GroupColumns):
    task = "rates"
    successes: Any
    trials: Any = None
    success_value: Any = None
    expected: Any = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.trials is not None and self.success_value is not None:
            raise OptionError(
                f"Give {option('trials')} (counts per row) or {option('success_value')} (one row per trial), not both."
            )

    def outcomes(self) -> dict[str, Any]:
        return {"successes": self.successes} | self._named("trials", "expected")

    def volume(self) -> dict[Any, str]:
        return {self.trials: "trials"}

    def tallied(self, data: Any) -> Tally:
        sums, *outcomes = reduce_chunks(data, self._count, add_each)
        if outcomes:
            _check_occurs(self.success_value, outcomes[0].levels, self.successes)
        refuse_totals(sums.groups, sums.counts.toarray()[:, :2])
        if self.trials is not None:
            warn_of_totals(data, self.group, [self.successes, self.trials], sums)
        return sums

    def _count(self, frame: pd.DataFrame) -> list[Tally]:
        codes, groups = self.encoded(frame)
        outcome = frames.column(frame, self.successes)
        values: dict[str, Array | None]
        outcomes = []
        if self.trials is None:
            outcome_codes, seen = labels.required(outcome)
            values = {"successes": _successes(outcome, outcome_codes, seen, self.success_value), "trials": None}
            outcomes.append(Tally.of((np.zeros(len(frame), np.intp), pd.RangeIndex(1)), (outcome_codes, seen)))
        else:
            values = dict(zip(("successes", "trials"), paired_counts(frame, self.successes, self.trials)))
        if self.expected is not None:
            values["expected"] = frames.weights(frames.column(frame, self.expected))
        return [summed(codes, groups, values), *outcomes]

    def check(self, table: pd.DataFrame) -> None:
        frames.check_total(table["trials"].sum())
        if self.expected is not None:
            _check_expected(table["expected"].rename(self.expected), table["trials"].to_numpy())
            _check_expected_total(table, self.expected)

    def expected_of(self, frame: pd.DataFrame) -> tuple[Array, Array] | None:
        if self.expected is None or self.expected not in frame:
            return None
        expected = frames.weights(frame[self.expected])
        trials = np.ones(len(frame)) if self.trials is None else frames.counts(frames.column(frame, self.trials))
        _check_expected(pd.Series(expected, frame.index, name=self.expected), trials)
        return expected, trials

    def statistics(self, table: pd.DataFrame) -> tuple[Array, Array]:
        return table["successes"].to_numpy(), table["trials"].to_numpy()

    def described(self, table: pd.DataFrame) -> str:
        successes, trials = (f"{table[name].sum():,.0f}" for name in ("successes", "trials"))
        if self.trials is None:
            return f"{trials} rows, {successes} of them with {self.outcome_name()}"
        return f"{successes} {self.successes} in {trials} {self.trials}"

    def outcome_name(self) -> str:
        return super().outcome_name() + ("" if self.success_value is None else f" = {self.success_value}")


def _check_expected_total(table: pd.DataFrame, name: Any) -> None:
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


def _check_expected(expected: pd.Series, trials: Array) -> None:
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
