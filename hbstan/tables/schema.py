"""What a fitted model needs to be given, for a program that reads its input from a file."""

from dataclasses import dataclass, field
from typing import Any, Literal

import pandas as pd

Task = Literal[
    "rates",
    "events",
    "means",
    "counts",
    "objects",
    "classes",
    "density",
    "responses",
    "formula",
    "sequences",
    "choices",
    "images",
]


@dataclass(frozen=True)
class Schema:
    """The kind of input that a fitted model takes.

    Attributes
    ----------
    task
        What it predicts: `"rates"`, `"events"`, `"means"`, `"counts"`, `"objects"`, `"classes"`, `"density"`,
        `"responses"` of nested groups, the response of a `"formula"`, `"sequences"`, `"choices"`, or
        `"images"`.
    columns
        The columns that `fit` was given, by role.
    labels
        The known labels or bins of each column that holds some, other than the group columns.
    numbers
        The features that are used as numbers.
    groups
        The groups that it was fitted to, if it has any.
    counts
        For rates, events and means, those groups' sums.
    characters
        For sequences, whether every token is one character.
    optional
        For a formula, the columns of `labels` that hold only groups, and may be left out for new ones.
    texts
        The features that hold free text.
    """

    task: Task
    columns: dict[str, Any] = field(default_factory=dict)
    labels: dict[Any, pd.Index] = field(default_factory=dict)
    numbers: list[Any] = field(default_factory=list)
    groups: pd.Index = field(default_factory=lambda: pd.Index([]))
    counts: pd.DataFrame = field(default_factory=pd.DataFrame)
    characters: bool = False
    optional: list[Any] = field(default_factory=list)
    texts: list[Any] = field(default_factory=list)
