"""Numbers and lists as they read in a sentence."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from hbstan.tables.digits import interval_places, rounded
from hbstan.tables.labels import label_texts

MOST_NAMED = 5
_LONGEST_NAME = 60
_VAST = 30
_SENTENCE_DRAWS = 400  # the fewest that a fit may pass with, so that a sentence reads alike for any seed


@dataclass(frozen=True)
class Unit:
    """Values are multiplied by `per`, and followed by `sign`."""

    per: float = 1
    sign: str = ""

    def number(self, value: float) -> str:
        scaled = value * self.per
        places = 1 - math.floor(math.log10(abs(scaled))) if scaled and math.isfinite(scaled) else 0
        return rounded(scaled, max(places, 0) + (self.sign == "%" and 99 < scaled < 100)) + self.sign

    def _texts(self, values: Iterable[float]) -> list[str]:
        centre, lower, upper = np.array(list(values), dtype=float) * self.per
        usual, at_upper = map(float, interval_places(centre, lower, upper, _SENTENCE_DRAWS))
        at_lower = usual
        if lower > 0 and upper > _VAST * centre:  # as a ratio may be, whose lower end must not be rounded to 0
            at_lower = max(usual, -math.floor(math.log10(lower)))
        return [rounded(*pair) + self.sign for pair in ((centre, usual), (lower, at_lower), (upper, at_upper))]

    def estimate(self, values: Iterable[float], after: str = "") -> str:
        """From a centre and its interval's ends, which a fixed value lacks: "7.6% of cases (5.6% to 10.3%)"."""
        centre, lower, upper = self._texts(values)
        return f"{centre}{after}" + (f" ({lower} to {upper})" if lower != self.sign else "")

    def span(self, values: Iterable[float]) -> str:
        """The interval alone."""
        return "{1} to {2}".format(*self._texts(values))


PLAIN, PERCENT = Unit(), Unit(100, "%")


def ends(row: pd.Series, centre: str = "mean") -> list[float]:
    return [row[centre], row["lower"], row["upper"]]


def name(label: Any) -> str:
    text = label_texts([label])[0]
    return text if len(text) <= _LONGEST_NAME else text[: _LONGEST_NAME - 1] + "…"


def quoted(label: Any) -> str:
    """For a label that may be an ordinary word, such as "the"."""
    return f'"{name(label)}"'


def listed(labels: Iterable[Any], most: int = MOST_NAMED) -> str:
    """Such as "A, B and 7 more"."""
    every = list(labels)
    names = list(map(name, every[: most + (len(every) == most + 1)]))
    return joined(names + [f"{len(every) - len(names):,} others"] * (len(every) > len(names)))


def members(labels: Iterable[Any], column: Any, most: int = MOST_NAMED) -> str:
    """As `listed`. Numbers and single letters mean little alone, so they follow their column's name: "ward 3 and 7"."""
    every = list(labels)
    is_bare = len(text := name(every[0])) == 1 or text.replace(".", "").isdecimal()
    return (f"{name(column)} " if is_bare and column is not None else "") + listed(every, most)


def joined(phrases: list[str]) -> str:
    *others, last = phrases
    if any(", " in phrase for phrase in phrases):
        return "; ".join([*others, f"and {last}"]) if others else last
    return f"{', '.join(others)} and {last}" if others else last


def counted(number: float, noun: str) -> str:
    """For hbstan's own nouns. A user's column name is never made plural."""
    return f"{number:,.0f} {noun if number == 1 else noun[:-1] + 'ies' if noun.endswith('y') else noun + 's'}"


def capitalised(text: str) -> str:
    """Unless it starts with a name like `log_rr`."""
    return text if "_" in text.partition(" ")[0] else text[:1].upper() + text[1:]
