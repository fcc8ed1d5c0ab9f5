"""Clocks and counters for the benchmarks."""

import contextlib
import subprocess
import sys
import time
from collections.abc import Callable
from typing import Any

import numpy as np
import psutil
from arviz_stats.base import array_stats


def timed(job: Callable[[], Any], budget: float = 4.0) -> tuple[float, Any]:
    """The median seconds of up to five runs, and the last result. A first, cold run counts only if it is slow."""
    times: list[float] = []
    while len(times) < 6 and (sum(times[1:]) < budget and (not times or times[0] < 6 * budget)):
        start = time.perf_counter()
        result = job()
        times.append(time.perf_counter() - start)
    return float(np.median(times[1:] or times)), result


def once(job: Callable[[], Any]) -> tuple[float, Any]:
    start = time.perf_counter()
    result = job()
    return time.perf_counter() - start, result


def smallest_ess(draws: list[np.ndarray]) -> float:
    """ArviZ's bulk effective sample size, for hbstan and its peers alike."""
    return min(float(np.nanmin(array_stats.ess(each, chain_axis=0, draw_axis=1))) for each in draws)


def measured(*arguments: Any) -> tuple[float, float, str]:
    """Run Python with these arguments: seconds, peak GB with its children, and what it printed."""
    start, peak = time.perf_counter(), 0
    process = psutil.Popen([sys.executable, *map(str, arguments)], stdout=subprocess.PIPE, text=True)
    while True:
        try:
            output = process.communicate(timeout=0.1)[0]
            break
        except subprocess.TimeoutExpired:
            with contextlib.suppress(psutil.Error):
                peak = max(peak, sum(each.memory_info().rss for each in [process, *process.children(recursive=True)]))
    if process.returncode:
        raise RuntimeError(f"{arguments} exited with {process.returncode}")
    return time.perf_counter() - start, peak / 1e9, output.strip()


def row(*cells: Any) -> None:
    """Print a row of a Markdown table."""
    texts = (
        cell if not isinstance(cell, float) else f"{cell:,.0f}" if cell >= 100 else f"{cell:.3g}" for cell in cells
    )
    print("|", " | ".join(map(str, texts)), "|", flush=True)
