"""Whether a page of the manual shows what its code gives, allowing for Monte Carlo error.

A seed repeats a fit only on one machine, so another machine's run is like a run with another seed. A page is first run
as it stands. Only if that differs is it run with other seeds, whose scatter measures each number's Monte Carlo error.
"""

import io
import re
from dataclasses import dataclass
from decimal import Decimal

import numpy as np
from PIL import Image
from refresh_docs import Output, examples, run

SEEDS = range(1, 10)
RANGES = 2  # the range of nine runs is about 3 sds, so twice that beyond them is about 7 sds from their mean
THUMBNAIL, GREY_LEVELS = (8, 8), 3
NUMBER = re.compile(r"(?<![\w.])[-+]?\d+(?:,\d{3})*(?:\.\d+)?(?:e[-+]?\d+)?")


@dataclass(frozen=True)
class Shown:
    """A line of output, or a picture."""

    name: str
    words: list[str]
    numbers: np.ndarray
    rounding: np.ndarray | int

    def agrees_with(self, runs):
        alike = np.array([each.numbers for each in runs if each.words == self.words])
        if len(alike) == 0:
            return False
        beyond = np.maximum(alike.min(axis=0) - self.numbers, self.numbers - alike.max(axis=0))
        return bool((beyond <= 1.001 * self.rounding + RANGES * np.ptp(alike, axis=0)).all())


def line(text):
    numbers = [Decimal(found.replace(",", "")) for found in NUMBER.findall(text)]
    last_digits = np.array([10.0 ** number.as_tuple().exponent for number in numbers])
    return Shown(text, NUMBER.sub("#", text).split(), np.array(numbers, float), last_digits)


def picture(png):
    thumbnail = Image.open(io.BytesIO(png)).convert("L").resize(THUMBNAIL, Image.Resampling.BILINEAR)
    return Shown("a picture", [], np.array(thumbnail, float).ravel(), GREY_LEVELS)


def parts(output):
    return [*map(line, output.text.splitlines()), *map(picture, output.pictures)]


def differences(shown, runs):
    """What one example shows that none of its runs supports."""
    shown = parts(shown)
    runs = [each for each in map(parts, runs) if len(each) == len(shown)]
    if not runs:
        return ["another number of lines"]
    return [part.name for part, *others in zip(shown, *runs) if not part.agrees_with(others)]


def stale(page, kernel, seeds=SEEDS):
    """The differences that remain, by the code of their example."""
    shown = examples(page)
    outputs = [Output(each.text, [path.read_bytes() for path in each.picture_paths]) for each in shown]
    runs = []
    for seed in seeds:
        runs.append(run(page, kernel, seed))
        found = [(each.code, differences(output, others)) for each, output, *others in zip(shown, outputs, *runs)]
        if not (remaining := {code: names for code, names in found if names}):
            break
    return remaining
