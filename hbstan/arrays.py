"""Small array tools that every layer uses."""

import contextvars
import copy
import functools
import itertools
import os
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from threadpoolctl import ThreadpoolController

from hbstan.budgets import CACHE_CELLS, MOST_THREADS, THREAD_CELLS
from hbstan.machine import cores

type Array = NDArray[Any]
FloatType = Any  # np.float32 or np.float64
_WORKER = "hbstan-worker"


def blocks(length: int, width: int, cells: int = CACHE_CELLS) -> Iterator[slice]:
    """Slices of `length` rows, so that rows x `width` stays near `cells`."""
    step = max(1, cells // max(width, 1))
    return (slice(start, min(start + step, length)) for start in range(0, length, step))


def side_by_side[T](work: Callable[[Any], T], items: Iterable[Any]) -> list[T]:
    """In threads, for work that is mostly on large arrays, during which NumPy lets other threads run."""
    items = list(items)
    if len(items) < 2 or threading.current_thread().name.startswith(_WORKER):  # a worker must not wait for workers
        return list(map(work, items))
    # Each in its caller's context, which holds NumPy's handling of overflow.
    jobs = [_workers(os.getpid()).submit(contextvars.copy_context().run, work, item) for item in items]
    try:
        return [job.result() for job in jobs]
    finally:
        for job in jobs:
            job.cancel()


@functools.cache
def _workers(process: int) -> ThreadPoolExecutor:
    """One pool for each process, as a fork has none of its parent's threads."""
    return ThreadPoolExecutor(min(cores(), MOST_THREADS), _WORKER)


class _BlasLimit:
    """The limit is the whole process's, so of several threads the first sets it and the last lifts it."""

    def __init__(self) -> None:
        self._lock, self._users = threading.Lock(), 0

    @functools.cached_property
    def _libraries(self) -> ThreadpoolController:
        return ThreadpoolController()

    def __enter__(self) -> None:
        with self._lock:
            if not self._users:
                self._limit = self._libraries.limit(limits=1, user_api="blas")
            self._users += 1

    def __exit__(self, *error: object) -> None:
        with self._lock:
            self._users -= 1
            if not self._users:
                self._limit.restore_original_limits()


# For work that is shared out `side_by_side`, with whose threads BLAS's would only compete.
single_threaded_blas = _BlasLimit()


def shares(length: int, width: int) -> list[slice]:
    """Equal slices of `length` rows for `side_by_side`, each large enough to repay handing it to a thread."""
    count = min(2 * (length * width // (2 * THREAD_CELLS)), length) or 1
    return [slice(length * part // count, length * (part + 1) // count) for part in range(count)]


def in_precision[T](holder: T, kind: FloatType) -> T:
    """A copy of an object, with its arrays of floats in this precision."""
    cast = copy.copy(holder)
    for name, value in vars(holder).items():
        if getattr(value, "dtype", np.dtype(object)).kind == "f":
            setattr(cast, name, value.astype(kind, copy=False))
    return cast


def distinct(*columns: Array) -> tuple[Array, Array]:
    """One row of each distinct combination, in sorted order, and each row's position among them."""
    key, size = np.zeros(len(columns[0]), dtype=np.int64), 1
    for column in columns:
        codes, values = pd.factorize(column, sort=True)
        if size * len(values) >= 2**62:
            key, seen = pd.factorize(key, sort=True)
            size = len(seen)
        key, size = key * len(values) + codes, size * len(values)
    position, seen = pd.factorize(key, sort=True)
    return first_rows(position, len(seen)), position


def fingerprints(index: pd.Index, *columns: Any) -> pd.Series:
    """A hash of each row of these columns or constants."""
    return pd.util.hash_pandas_object(pd.DataFrame(dict(enumerate(columns)), index), index=False)


def first_rows(codes: Array, size: int) -> Array:
    """The first row at which each of `size` codes occurs."""
    rows = np.empty(size, dtype=np.intp)
    rows[codes[::-1]] = np.arange(len(codes) - 1, -1, -1)
    return rows


def evenly(total: int, most: int) -> Array:
    """At most `most` evenly spaced positions out of `total`."""
    count = min(total, most)
    return ((np.arange(count) + 0.5) * total / max(count, 1)).astype(np.intp)


def quantiles(values: Array, probabilities: Any) -> Array:
    """As `np.quantile` along the last axis. NumPy's sort is vectorised, and far quicker than that function's search."""
    ordered, position = np.sort(values), np.multiply(probabilities, values.shape[-1] - 1)
    below, above = ordered[..., np.floor(position).astype(int)], ordered[..., np.ceil(position).astype(int)]
    return np.moveaxis(below + position % 1 * (above - below), -1, 0)


def log_sum_exp(logs: Array, axis: int) -> Array:
    """Several times quicker than SciPy's on the small arrays of a sampler's inner loop."""
    largest = logs.max(axis=axis, keepdims=True)
    return np.log(np.exp((logs - largest).clip(-300)).sum(axis=axis)) + largest.squeeze(axis)


def choose(log_weights: Array, rng: np.random.Generator, axis: int = -1) -> Array:
    """Draw one position along an axis, in proportion to the weights."""
    passed = np.cumsum(np.exp(log_weights - log_weights.max(axis=axis, keepdims=True)), axis=axis)
    total = passed.take([-1], axis=axis)
    return (passed <= total * rng.random(total.shape)).sum(axis=axis)


def log_gamma_draws(shape: Array, rng: np.random.Generator) -> Array:
    """Logs of Gamma draws, finite even where a tiny shape makes the draw underflow."""
    shape = np.maximum(shape, 1e-300)
    return np.log(rng.standard_gamma(shape + 1)) - rng.standard_exponential(shape.shape) / shape


def triangular_factor(matrix: Array) -> Array:
    """The square R of a QR decomposition, with a diagonal that is not negative."""
    triangle = np.asarray(np.linalg.qr(matrix, mode="r"))
    triangle = np.pad(triangle, [(0, matrix.shape[1] - len(triangle)), (0, 0)])
    return triangle * np.where(triangle.diagonal() < 0, -1, 1)[:, None]


def spans(sizes: Sequence[int]) -> list[slice]:
    """Slices of these sizes, end to end."""
    return [slice(*ends) for ends in itertools.pairwise(np.cumsum([0, *sizes]).tolist())]
