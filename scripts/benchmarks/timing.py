"""Clocks and counters for the benchmarks."""

import contextlib
import multiprocessing
import subprocess
import sys
import time
import warnings
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np
import psutil
from arviz_stats.base import array_stats

MOST_BYTES = psutil.virtual_memory().total / 2
_PROCESSES = multiprocessing.get_context("forkserver")


class Stopped(Exception):
    """A job took too long or too much memory."""


def timed(job: Callable[[], Any], budget: float = 4.0) -> tuple[float, Any]:
    """The median seconds of up to five runs, and the last result. A first, cold run counts only if it is slow."""
    times: list[float] = []
    while len(times) < 6 and sum(times[1:]) < budget and (not times or times[0] < 15):
        seconds, result = once(job)
        times.append(seconds)
    return float(np.median(times[1:] or times)), result


def once(job: Callable[[], Any]) -> tuple[float, Any]:
    start = time.perf_counter()
    result = job()
    return time.perf_counter() - start, result


def preload(modules: list[str]) -> None:
    """Import these once, for all the processes of `limited`."""
    _PROCESSES.set_forkserver_preload(["__main__", *modules])


def limited(job: Callable[[], Iterator[Any]], limit: float) -> Iterator[Any]:
    """What a generator yields in a process of its own, if each item takes under `limit` seconds and half the memory."""
    receiver, sender = _PROCESSES.Pipe(duplex=False)
    process = _PROCESSES.Process(target=_send_all, args=(job, sender))
    process.start()
    sender.close()
    watched = psutil.Process(process.pid)
    try:
        receiver.recv()
        while True:
            deadline = time.monotonic() + limit
            while not receiver.poll(0.2):
                if time.monotonic() > deadline:
                    raise Stopped(f"over {limit:g} s")
                if _memory(watched) > MOST_BYTES:
                    raise Stopped(f"over {MOST_BYTES / 1e9:.0f} GB")
            yield receiver.recv()
    except EOFError:
        process.join()
        if process.exitcode:
            raise Stopped("failed") from None
    finally:
        with contextlib.suppress(psutil.Error):
            for child in watched.children(recursive=True):
                child.kill()
        process.kill()
        process.join()


def _send_all(job: Callable[[], Iterator[Any]], sender: Any) -> None:
    warnings.simplefilter("ignore")
    sender.send("started")
    for item in job():
        sender.send(item)


def _memory(process: psutil.Process) -> int:
    try:
        return sum(each.memory_info().rss for each in [process, *process.children(recursive=True)])
    except psutil.Error:  # one has just ended
        return 0


def smallest_ess(draws: Iterable[np.ndarray]) -> float:
    """ArviZ's bulk effective sample size, for hbstan and its peers alike."""
    return min(float(np.nanmin(array_stats.ess(each, chain_axis=0, draw_axis=1))) for each in draws)


def measured(*arguments: Any) -> tuple[float, float, str]:
    """Run Python with these arguments: seconds, peak GB with its children, and what it printed."""
    start, peak = time.perf_counter(), 0
    process = psutil.Popen(
        [sys.executable, *map(str, arguments)], stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True
    )
    while True:
        try:
            output, errors = process.communicate(timeout=0.1)
            break
        except subprocess.TimeoutExpired:
            peak = max(peak, _memory(process))
    if process.returncode:
        raise RuntimeError(f"{arguments} exited with {process.returncode}: {errors}")
    return time.perf_counter() - start, peak / 1e9, output.strip()


def row(*cells: Any) -> None:
    """Print a row of a Markdown table."""
    texts = (
        cell if not isinstance(cell, float) else f"{cell:,.0f}" if cell >= 100 else f"{cell:.3g}" for cell in cells
    )
    print("|", " | ".join(map(str, texts)), "|", flush=True)
