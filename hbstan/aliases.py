"""Names for the kinds of value that the public methods take."""

from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from typing import Any, Protocol

import numpy as np
import pandas as pd
from scipy import sparse

from hbstan.arrays import Array
from hbstan.priors import Prior


class ArrowLike(Protocol):
    """A Polars frame or an Arrow table."""

    def to_pandas(self) -> Any: ...


class Partitioned(Protocol):
    """A Dask DataFrame or Series."""

    def to_delayed(self) -> Any: ...


type Label = Hashable  # of a column, a group, a level or a class; a nested group's is a tuple
type Labels = Label | Iterable[Label]
type Table = pd.DataFrame | ArrowLike | Mapping[Any, Any] | Sequence[Any] | Array | sparse.sparray
type Tables = Table | Partitioned | Iterator[Table]
type Groups = Labels | Table  # labels, or a table that has the group columns
type PerRow = str | int | pd.Series | Partitioned | Table  # a column's name, or the values themselves
type PerLabel = float | Sequence[float] | Mapping[Any, float] | pd.Series | Array  # for all, in order, or by label
type Hyperparameter = Prior | PerLabel | str  # a prior to learn it under, or its fixed value
type Sequences = Iterable[Iterable[Label]]
type Seed = int | np.random.Generator | np.random.RandomState
