"""Errors and warnings that a user can cause."""

import difflib
import inspect
import math
import os
import reprlib
import warnings
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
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


_command_flags: ContextVar[Collection[str] | None] = ContextVar("command_flags", default=None)
_FLAGS = {"n_draws": "--draws", "random_state": "--seed"}


@contextmanager
def worded_for_command(flags: Collection[str]) -> Iterator[None]:
    """Within the block, messages name these flags in place of Python's arguments."""
    token = _command_flags.set(flags)
    try:
        yield
    finally:
        _command_flags.reset(token)


def option(name: str, in_python: str | None = None) -> str:
    """An option as its user writes it: `name=`, unless Python has another way, or a command's `--name`."""
    if _command_flags.get() is None:
        return in_python or f"{name}="
    return _FLAGS.get(name, "--" + name.replace("_", "-"))


def advice(sentence: str, name: str, in_python: str | None = None) -> str:
    """A space and the sentence, with the option in place of `{}`; or nothing, in a command that lacks the option."""
    flags, written = _command_flags.get(), option(name, in_python)
    return " " + sentence.format(written) if flags is None or written in flags else ""


def warn(message: str, category: type[Warning]) -> None:
    """From the user's own line, so that Python shows it once for each place."""
    level, frame, package = 1, inspect.currentframe(), os.path.dirname(__file__) + os.sep
    while frame is not None and frame.f_code.co_filename.startswith(package):
        level, frame = level + 1, frame.f_back
    warnings.warn(message, category, stacklevel=level)


def shortened(value: Any) -> str:
    short = reprlib.Repr()
    short.maxother = 60
    return short.repr(value)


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
