"""Run a built program and read what it wrote.

The processes are started here because cmdstanpy's runner cannot be interrupted, and importing it takes longer
than a small fit.
"""

import json
import re
import subprocess
import tempfile
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np
import stanio

from hbstan.arrays import Array
from hbstan.engine.build import executable
from hbstan.engine.progress import progress
from hbstan.errors import EngineError

Data = Mapping[str, Any]


def run(program: str | Path, method: str, data: Data, inits: Sequence[Data], seed: int) -> dict[str, Array]:
    """Run one process per entry of `inits`, with `method` as CmdStan's arguments.

    Returns each output variable as (chains, rows) if it is a scalar, and otherwise as (chains, rows, elements)
    in Stan's column-major order.
    """
    binary = executable(program)
    with tempfile.TemporaryDirectory(prefix="hbstan-") as scratch, ExitStack() as cleanup:
        folder = Path(scratch)
        _write_json(folder / "data.json", data)
        processes = []
        for chain, init in enumerate(inits, start=1):
            _write_json(folder / f"init{chain}.json", init)
            arguments = (
                f"id={chain} random seed={seed} data file=data.json init=init{chain}.json "
                f"output file=chain{chain}.csv sig_figs=12 refresh=50 {method}"
            )
            with open(folder / f"chain{chain}.log", "wb") as log:
                process = subprocess.Popen(
                    [binary, *arguments.split()], cwd=folder, stdin=subprocess.DEVNULL, stdout=log, stderr=log
                )
            cleanup.callback(process.wait)
            cleanup.callback(process.kill)
            processes.append(process)
        with progress("sampling", lambda: _fraction_done(folder, len(inits))):
            chains = [_collect(process, folder, chain) for chain, process in enumerate(processes, start=1)]
    return _by_variable(chains[0][0], np.stack([values for _, values in chains]))


def log_density(program: str | Path, data: Data, parameters: Data) -> tuple[float, Array]:
    """The log density and its gradient on the unconstrained scale, for checking a program."""
    from cmdstanpy import CmdStanModel

    model = CmdStanModel(exe_file=executable(program))
    row = model.log_prob(dict(parameters), data, sig_figs=17).to_numpy()[0]
    return float(row[0]), row[1:]


def _write_json(path: Path, values: Data) -> None:
    # stanio.write_stan_json streams value by value, which is several times slower.
    path.write_text(json.dumps(stanio.json.process_dictionary(values)))


def _collect(process: subprocess.Popen[bytes], folder: Path, chain: int) -> tuple[list[str], Array]:
    code = process.wait()
    output = folder / f"chain{chain}.csv"
    lines = []
    if output.exists():
        lines = [line for line in output.read_text().splitlines() if line and not line.startswith("#")]
    if code or len(lines) < 2:
        log = (folder / f"chain{chain}.log").read_text(errors="replace")
        reason = [line for line in log.splitlines() if line.strip() and not re.match(r"\s|\w+ = |Iteration", line)]
        raise EngineError(f"CmdStan stopped with exit code {code}:\n" + "\n".join(reason[-6:]))
    if len(lines) == 2:  # loadtxt is slow on one very wide row
        return lines[0].split(","), np.array(lines[1].split(","), dtype=float)[None]
    return lines[0].split(","), np.loadtxt(lines[1:], delimiter=",", ndmin=2)


def _by_variable(columns: list[str], values: Array) -> dict[str, Array]:
    starts: dict[str, int] = {}
    for position, column in enumerate(columns):
        starts.setdefault(column.partition(".")[0], position)
    stops = [*list(starts.values())[1:], len(columns)]
    return {
        name: values[..., start:stop] if "." in columns[start] else values[..., start]
        for (name, start), stop in zip(starts.items(), stops)
    }


def _fraction_done(folder: Path, chains: int) -> float:
    reports = (
        re.findall(r"Iteration: *(\d+) / (\d+)", log.read_text(errors="replace")) for log in folder.glob("*.log")
    )
    return sum(int(found[-1][0]) / int(found[-1][1]) for found in reports if found) / chains
