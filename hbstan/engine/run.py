"""Run a built program and read what it wrote.

The processes are started here because cmdstanpy's runner cannot be interrupted, and importing it takes longer
than a small fit.
"""

import json
import math
import re
import shutil
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import stanio

from hbstan import machine
from hbstan.arrays import Array
from hbstan.engine.build import executable
from hbstan.engine.processes import Outcome, Workers, results, workers
from hbstan.engine.progress import progress
from hbstan.engine.signals import cleaning_up_first
from hbstan.engine.toolchain import program_environment
from hbstan.errors import EngineError
from hbstan.paths import is_out_of_room, no_room

Data = Mapping[str, Any]
# For a program that is its own sampler.
GENERATE_ONCE = "method=sample num_warmup=0 num_samples=1 adapt engaged=0 algorithm=fixed_param"
_LEAST_FREE_BYTES = 2**16
_LARGE_ARRAY = 500
_KILLED = -9  # which is how Linux enforces a limit on memory


def run(program: str | Path, method: str, data: Data, inits: Sequence[Data], seed: int) -> dict[str, Array]:
    """Run one process per entry of `inits`, with `method` as CmdStan's arguments.

    Returns each output variable as (chains, rows) if it is a scalar, and otherwise as (chains, rows, elements)
    in Stan's column-major order.
    """
    binary = executable(program)
    with cleaning_up_first(), _scratch_folder() as folder:
        _write_json(folder / "data.json", data)
        chains = [_Chain(binary, folder, number, f"random seed={seed} {method}") for number in range(1, len(inits) + 1)]
        for chain, init in zip(chains, inits):
            _write_json(folder / f"init{chain.number}.json", init)
        with progress("sampling", lambda: sum(chain.fraction_done for chain in chains) / len(chains)):
            outputs = _outputs(chains)
        return _by_variable(outputs[0][0], np.stack([values for _, values in outputs]))


def chains_at_once(chains: int) -> int:
    """As few as keep every core busy to the end: four chains on three cores finish sooner all together."""
    rounds = max(chains // machine.cores(), 1)
    return math.ceil(chains / rounds)


class _OutOfMemory(EngineError):
    pass


@dataclass
class _Chain:
    binary: Path
    folder: Path
    number: int
    arguments: str
    fraction_done: float = 0.0
    output: tuple[str, Array] | None = None

    def run(self, running: Workers) -> tuple[str, Array]:
        """The header and the rows of its output. A chain that has finished is not run again."""
        if self.output is None:
            files = f"data file=data.json init=init{self.number}.json output file=chain{self.number}.csv"
            arguments = f"id={self.number} {files} sig_figs=12 refresh=50 {self.arguments}".split()
            outcome = running.run([self.binary, *arguments], self._note, cwd=self.folder, env=program_environment())
            self.output = _read(self.folder / f"chain{self.number}.csv", outcome)
        return self.output

    def _note(self, line: str) -> None:
        if found := re.search(r"Iteration: *(\d+) / (\d+)", line):
            self.fraction_done = int(found[1]) / int(found[2])


def _outputs(chains: list[_Chain]) -> list[tuple[str, Array]]:
    """A chain's memory cannot be known beforehand. If it runs out, they go again one by one, to the same draws."""

    def several(at_once: int) -> list[tuple[str, Array]]:
        with workers(at_once) as running:
            return results([running.submit(chain.run, running) for chain in chains])

    if (at_once := chains_at_once(len(chains))) > 1:
        with suppress(_OutOfMemory):
            return several(at_once)
    return several(1)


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


def _read(output: Path, outcome: Outcome) -> tuple[str, Array]:
    if outcome.code == _KILLED or any("std::bad_alloc" in line for line in outcome.last_lines):
        raise _OutOfMemory("CmdStan ran out of memory, or was killed. Allow it more memory, or fit a smaller model.")
    lines = []
    if output.exists():
        lines = [line for line in output.read_text().split("\n") if line and not line.startswith("#")]
    if outcome.code or len(lines) < 2:
        reason = [line for line in outcome.last_lines if not re.match(r"\s|\w+ = |Iteration", line)]
        raise EngineError(f"CmdStan stopped with exit code {outcome.code}:\n" + "\n".join(reason[-6:]))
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
