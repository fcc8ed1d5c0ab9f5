"""Time every operation of every workload: through Python, through the command line, and with each peer."""

import argparse
import importlib
import os
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from benchmarks.timing import Stopped, limited, measured, once, row, timed
from benchmarks.workloads import WORKLOADS

OPERATIONS = ("Fit", "Summary", "Predict 1", "Save", "Load", "Report", "Predict 1M")
HEADER = ("Model", "Size", "Tool", *OPERATIONS)
REAL = "real"


def operations(args: argparse.Namespace) -> None:
    for name in args.models or WORKLOADS:
        workload, too_slow = WORKLOADS[name], set()
        for size in (REAL, *workload.sizes):
            label = size if size == REAL else f"{size:,}"
            with tempfile.TemporaryDirectory() as folder:
                for tool in (tool for tool in workload.tools if tool not in too_slow):
                    job = partial(_in_python, name, tool, size, args.seed, Path(folder))
                    cells = _collected(limited(job, np.inf if tool == "hbstan" else args.limit))
                    row(name, label, tool, *cells)
                    if isinstance(cells[0], Stopped) and size != REAL:
                        too_slow.add(tool)
                row(name, label, "command line", *_collected(_in_the_shell(name, size, args.seed, Path(folder))))


def _collected(results: Iterator[Any]) -> list[Any]:
    cells = []
    try:
        cells.extend(results)
    except Stopped as reason:
        cells.append(reason)
    return cells + [""] * (len(OPERATIONS) - len(cells))


def _data(name: str, size: Any, seed: int) -> Any:
    return WORKLOADS[name].real() if size == REAL else WORKLOADS[name].simulated(size, seed)


def _million(data: Any) -> Any:
    """Rows, or tokens of text. Numbers are made distinct, or hbstan would merge their rows."""
    if isinstance(data, pd.Series):
        return data.sample(int(1e6 / data.map(len).mean()), replace=True, random_state=0)
    many = data.sample(1_000_000, replace=True, random_state=0, ignore_index=True)
    return many.assign(
        **{name: many[name] + np.linspace(0, 0.1, len(many)) for name in {"x0", "log_depth"} & set(many)}
    )


def _in_python(name: str, tool_name: str, size: Any, seed: int, folder: Path) -> Iterator[Any]:
    """Seconds for each of `OPERATIONS`, leaving out the time to import."""
    tool, data, saved = WORKLOADS[name].tools[tool_name], _data(name, size, seed), folder / tool_name
    for module in tool.imports:
        importlib.import_module(module)
    seconds, model = timed(partial(tool.fit, data), 0.3)
    failed = tool_name == "hbstan" and not model.diagnostics().ok
    yield f"{seconds:.3g} (failed its checks)" if failed else seconds
    yield once(partial(tool.summary, model))[0] if tool.summary else ""
    yield timed(partial(tool.predict, model, data[:1]), 0.1)[0] if tool.predict else ""
    yield once(partial(tool.save, model, saved))[0]
    yield once(partial(tool.load, saved))[0]
    yield once(partial(tool.report, model, folder / "report.html"))[0] if tool.report else ""
    if tool.predict and size == WORKLOADS[name].sizes[1]:
        yield once(partial(tool.predict, model, _million(data)))[0]


def _in_the_shell(name: str, size: Any, seed: int, folder: Path) -> Iterator[Any]:
    """Whole processes. Fitting includes the summary and saving; the others include loading."""
    data, saved = _data(name, size, seed), folder / "hbstan"

    def seconds(*arguments: Any) -> float:
        return measured("-m", "hbstan", *arguments, "-o", os.devnull)[0]

    def written(rows: Any) -> Path:
        text = "\n".join(rows.map(" ".join)) if isinstance(rows, pd.Series) else rows.to_csv(index=False)
        (folder / "data.csv").write_text(text)
        return folder / "data.csv"

    command, *options = WORKLOADS[name].command.split() or [None]
    yield seconds(command, written(data), *options, "--save", saved) if command else ""
    yield from ("", seconds("predict", saved, written(data[:1])), "", "", seconds("report", saved))
    if size == WORKLOADS[name].sizes[1]:
        yield seconds("predict", saved, written(_million(data)))
