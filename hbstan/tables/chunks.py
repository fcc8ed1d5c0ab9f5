"""Apply the same counting code to one table, a stream of tables, or the partitions of a Dask DataFrame."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd

from hbstan.errors import DataError
from hbstan.tables.frames import as_frame

_FAN_IN = 4


def is_dask(data: Any) -> bool:
    return type(data).__module__.startswith("dask")


def is_chunked(data: Any) -> bool:
    return is_dask(data) or isinstance(data, Iterator)


def reduce_chunks[T](data: Any, count: Callable[[pd.DataFrame], T], add: Callable[[Sequence[T]], T]) -> T:
    """`count` each chunk and `add` the results, always in the chunks' order."""
    if is_dask(data):
        import dask

        parts = [dask.delayed(count)(partition) for partition in data.to_delayed()]
        while len(parts) > 1:
            parts = [dask.delayed(add)(parts[start : start + _FAN_IN]) for start in range(0, len(parts), _FAN_IN)]
        return parts[0].compute()
    if not isinstance(data, Iterator):
        return count(as_frame(data))
    # Adding results of like size, as a binary counter does, keeps the work near linear.
    pending: list[tuple[int, T]] = []
    for chunk in data:
        size, result = 1, count(as_frame(chunk))
        while pending and pending[-1][0] == size:
            size, result = 2 * size, add([pending.pop()[1], result])
        pending.append((size, result))
    if not pending:
        raise DataError("The data have no rows.")
    return add([result for _, result in pending])


def with_example(data: Any) -> tuple[Any, Any]:
    """The data, still whole, and a table that has its columns and their types."""
    if isinstance(data, Iterator):
        return peek(data)[::-1]
    data = data if is_dask(data) else as_frame(data)
    return data, data


def peek(chunks: Iterator[Any]) -> tuple[pd.DataFrame, Iterator[Any]]:
    """The first chunk, and all the chunks."""
    first = as_frame(next(chunks, pd.DataFrame()))
    return first, itertools.chain([first], chunks)


def remembering(data: Any, rows: int) -> tuple[Any, Callable[[], Any]]:
    """The data, and a way to get it for a second pass. A stream can be read once, so keep a random sample."""
    if not isinstance(data, Iterator):
        return data, lambda: data
    rng, keys = np.random.default_rng(0), np.empty(0)
    kept: list[pd.DataFrame] = []

    def stream() -> Iterator[pd.DataFrame]:
        nonlocal kept, keys
        for chunk in map(as_frame, data):
            yield chunk
            keys = np.append(keys, rng.random(len(chunk)))
            chosen = np.sort(np.argsort(keys)[:rows])
            kept, keys = [pd.concat([*kept, chunk]).iloc[chosen]], keys[chosen]

    return stream(), lambda: kept[0]
