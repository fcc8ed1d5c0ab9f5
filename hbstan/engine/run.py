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
import pyarrow as pa
import pyarrow.compute as pc
import stanio

from hbstan.arrays import Array
from hbstan.engine.build import executable
from hbstan.engine.progress import progress
from hbstan.engine.signals import cleaning_up_first, signals_held
from hbstan.errors import EngineError
from hbstan.paths import is_out_of_room, no_room

Data = Mapping[str, Any]
# For a program that is its own sampler.
GENERATE_ONCE = "method=sample num_warmup=0 num_samples=1 adapt engaged=0 algorithm=fixed_param"
_LEAST_FREE_BYTES = 2**16
_LARGE_ARRAY = 500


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
    with open(path, "wb") as file:
        for position, (name, value) in enumerate(values.items()):
            file.write(f'{"," if position else "{"}"{name}":'.encode())
            file.writelines(_json_pieces(value))
        file.write(b"}" if values else b"{}")


def _json_pieces(value: Any) -> list[Any]:
    """Arrow writes a large array several times faster than `json`, and makes no Python object of each number."""
    if not (
        isinstance(value, np.ndarray)
        and value.size > _LARGE_ARRAY
        and value.dtype.kind in "if"
        and np.isfinite(value).all()
    ):
        return [json.dumps(stanio.json.process_value(value)).encode()]
    text = pa.array(value.ravel()).cast(pa.large_string())
    for depth, length in enumerate(value.shape[::-1]):
        lists = pa.LargeListArray.from_arrays(np.arange(0, len(text) + 1, length), text)
        text = pc.binary_join(lists, pa.scalar("]" * depth + "," + "[" * depth, pa.large_string()))
    return [b"[" * value.ndim, text[0].as_buffer(), b"]" * value.ndim]


def _collect(process: subprocess.Popen[bytes], folder: Path, chain: int) -> tuple[str, Array]:
    code = process.wait()
    output = folder / f"chain{chain}.csv"
    lines = []
    if output.exists():
        lines = [line for line in output.read_text().split("\n") if line and not line.startswith("#")]
    if code or len(lines) < 2:
        log = (folder / f"chain{chain}.log").read_text(errors="replace")
        reason = [line for line in log.splitlines() if line.strip() and not re.match(r"\s|\w+ = |Iteration", line)]
        raise EngineError(f"CmdStan stopped with exit code {code}:\n" + "\n".join(reason[-6:]))
    cells = pc.split_pattern(pa.array(lines[1:], pa.large_string()), ",").values
    return lines[0], cells.cast(pa.float64()).to_numpy().reshape(len(lines) - 1, -1)


def _by_variable(header: str, values: Array) -> dict[str, Array]:
    """The header may name millions of elements, so only each variable's ends are looked for."""
    header, variables, place, start = f",{header},", {}, 0, 0
    while place < len(header) - 1:
        name, dot, _ = header[place + 1 : header.index(",", place + 1)].partition(".")
        end = header.index(",", header.rindex(f",{name}.") + 1 if dot else place + 1)
        stop = start + header.count(",", place, end)
        variables[name] = values[..., start:stop] if dot else values[..., start]
        place, start = end, stop
    return variables


def _fraction_done(folder: Path, chains: int) -> float:
    reports = (
        re.findall(r"Iteration: *(\d+) / (\d+)", log.read_text(errors="replace")) for log in folder.glob("*.log")
    )
    return sum(int(found[-1][0]) / int(found[-1][1]) for found in reports if found) / chains
