"""Word a message for the command that shows it."""

import re
from collections.abc import Collection
from typing import Any

# Messages are written for Python's arguments; these are their options.
_OPTIONS: dict[str, Any] = {
    r"\b(success_value|allow_new|min_count)(=True|=)?": lambda found: "--" + found[1].replace("_", "-"),
    r"\b(trials|group|kinds?|levels?|count|expected|pseudocounts|exemplar)=(?![\w\"])": r"--\1",
    r"\bn_draws\b": "--draws",
    r"\brandom_state\b": "--seed",
    r"predict_proba\(\)": "--means",
    r"give it the category dtype": "name it in --categorical",
}
# The user's own text is quoted, and may hold anything.
_QUOTED = r"""(?<!\w)'(?:[^'\\]|\\.)*'|(?<!\w)"(?:[^"\\]|\\.)*\""""


def for_the_shell(message: str, options: Collection[str]) -> str:
    """With options in place of Python's arguments, and without advice that needs one that the command lacks."""
    for pattern, option in _OPTIONS.items():
        message = re.sub(rf"(?<!['\w]){pattern}(?!')", option, message)
    unquoted = re.sub(_QUOTED, lambda found: "_" * len(found[0]), message)
    starts = [0, *(gap.end() for gap in re.finditer(r"(?<=[.?]) (?=[A-Z(])", unquoted)), len(message)]
    sentences = [
        message[start:stop]
        for start, stop in zip(starts, starts[1:])
        if not start or all(option in options for option in re.findall(r"--[a-z][a-z-]+", unquoted[start:stop]))
    ]
    return "".join(sentences).rstrip()
