"""Run a built program and read what it wrote.

The processes are started here because cmdstanpy's runner cannot be interrupted, and importing it takes longer
than a small fit.
"""

import json
import re
import shutil
import subprocess
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import stanio

from hbstan.arrays import Array
from hbstan.engine.build import executable
from hbstan.engine.progress import progress
from hbstan.engine.signals import cleaning_up_first, signals_held
from hbstan.errors import EngineError
from hbstan.paths import is_out_of_room, no_room

Data = Mapping[str, Any]
_LEAST_FREE_BYTES = 2**16


def run(program: str | Path, method: str, data: Data, inits: Sequence[Data], seed: int) -> dict[str, Array]:
    """Run one process per entry of `inits`, with `method` as CmdStan's arguments.

    Returns each output variable as (chains, rows) if it is a scalar, and otherwise as (chains, rows, elements)
    in Stan's column-major order.
    """
    binary = executable(program)
    with cleaning_up_first(), _scratch_folder() as folder, ExitStack() as cleanup:
        _write_json(folder / "data.json", data)
        processes = []
        for chain, init in enumerate(inits, start=1):
            _write_json(folder / f"init{chain}.json", init)
            arguments = (
                f"id={chain} random seed={seed} data file=data.json init=init{chain}.json "
                f"output file=chain{chain}.csv sig_figs=12 refresh=50 {method}"
            )
            with open(folder / f"chain{chain}.log", "wb") as log, signals_held():
                process = subprocess.Popen(
                    [binary, *arguments.split()], cwd=folder, stdin=subprocess.DEVNULL, stdout=log, stderr=log
                )
                cleanup.callback(process.wait)
                cleanup.callback(process.kill)
            processes.append(process)
        with progress("sampling", lambda: _fraction_done(folder, len(inits))):
            chains = [_collect(process, folder, chain) for chain, process in enumerate(processes, start=1)]
        return _by_variable(chains[0][0], np.stack([values for _, values in chains]))


@contextmanager
def _scratch_folder() -> Iterator[Path]:
    """CmdStan carries on when it cannot write, so a full disk shows only as output that is cut short."""
    with tempfile.TemporaryDirectory(prefix="hbstan-") as scratch:
        try:
            yield Path(scratch)
        except Exception as error:
            _check_room(scratch, error)
            raise
        _check_room(scratch, None)


def _check_room(folder: str, error: Exception | None) -> None:
    if is_out_of_room(error) or shutil.disk_usage(folder).free < _LEAST_FREE_BYTES:
        raise EngineError(no_room()) from error


def log_density(program: str | Path, data: Data, parameters: Data) -> tuple[float, Array]:
    """The log density and its gradient on the unconstrained scale, for checking a program."""
    from cmdstanpy import CmdStanModel

    model = CmdStanModel(exe_file=executable(program))
    row = model.log_prob(dict(parameters), data, sig_figs=17).to_numpy()[0]
    return float(row[0]), row[1:]


def sparse_data(name: str, matrix: Any) -> dict[str, Any]:
    """A CSR matrix as Stan's `csr_matrix_times_vector` takes it."""
    return {f"{name}_value": matrix.data, f"{name}_column": matrix.indices + 1, f"{name}_start": matrix.indptr + 1}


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
