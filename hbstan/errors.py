"""Errors and warnings that a user can cause."""

import difflib
import math
from collections.abc import Iterable
from numbers import Integral, Real
from typing import Any


class HbstanError(Exception):
    """Base class of every error that a user can cause."""


class DataError(HbstanError, ValueError):
    """The data cannot be used as given."""


class MissingValueError(DataError):
    """A value that the model needs is missing."""


class OptionError(HbstanError, ValueError):
    """A prior or an option is invalid."""


class NotFittedError(HbstanError, ValueError, AttributeError):
    """A result was asked of a model before `fit`."""


class EngineError(HbstanError, RuntimeError):
    """CmdStan could not be installed, built or run."""


class FormatError(HbstanError, ValueError):
    """A file is not a model that this version can read."""


class ConvergenceWarning(UserWarning):
    """The fit failed its diagnostics, so its results may be wrong."""


class DataWarning(UserWarning):
    """The table was used as given, but it may not hold what was meant."""


def suggestion(name: Any, known: Iterable[Any]) -> str:
    """A sentence naming the closest known name, or else the first few."""
    names = {str(each).casefold(): each for each in known}
    close = difflib.get_close_matches(str(name).casefold(), list(names)[:20_000], n=1)
    if close:
        return f"Did you mean {names[close[0]]!r}?"
    shown = ", ".join(repr(each) for each in list(names.values())[:12])
    return f"Known: {shown}{', ...' if len(names) > 12 else ''}."


def check_choice(name: str, value: Any, choices: Iterable[str]) -> None:
    choices = list(choices)
    if value not in choices:
        raise OptionError(f"{name} must be one of {', '.join(map(repr, choices))}, not {value!r}.")


def check_between(name: str, value: Any, low: float = 0, high: float = math.inf) -> float:
    """`value` as a float strictly between the limits."""
    if isinstance(value, bool) or not isinstance(value, Real) or not low < float(value) < high:
        limits = f"above {low:g}" if high == math.inf else f"between {low:g} and {high:g}"
        raise OptionError(f"{name} must be a finite number {limits}, not {value!r}.")
    return float(value)


def check_whole(name: str, value: Any, minimum: int = 1) -> int:
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < minimum:
        raise OptionError(f"{name} must be a whole number of at least {minimum}, not {value!r}.")
    return int(value)
