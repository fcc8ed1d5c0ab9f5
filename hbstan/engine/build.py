"""Find each Stan program, or else build it once into the cache."""

import shutil
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from hbstan import machine
from hbstan.engine.make import Builder
from hbstan.engine.processes import results, workers
from hbstan.engine.programs import Program, for_this_processor, program_names
from hbstan.engine.progress import progress
from hbstan.engine.signals import cleaning_up_first
from hbstan.engine.toolchain import find_toolchain
from hbstan.errors import EngineError
from hbstan.paths import cache_folder, is_out_of_room, no_room_to_build

BUILD_BYTES = 3_300_000_000  # a little over the compiler's peak, which is on the main for AVX2
_AMPLE_BYTES = 5 * 10**9
_found: dict[Path, Path] = {}


def executable(name_or_source: str | Path) -> Path:
    """The built program, given the name of one of hbstan's or the path of a Stan file."""
    program = for_this_processor(name_or_source)
    cached = program.cached
    if cached not in _found or not _found[cached].exists():
        _found[cached] = program.find() or build([program])[0]
    return _found[cached]


def build_all() -> list[str]:
    """Make every program ready, and return their names."""
    build([program for program in map(for_this_processor, program_names()) if not program.find()])
    return program_names()


def build(programs: Sequence[Program]) -> list[Path]:
    """Several programs are built sooner together than one by one."""
    if not programs:
        return []
    try:
        with cleaning_up_first(), _locked_scratch_folder() as folder:
            if missing := [program for program in programs if not program.find()]:
                _make(missing, folder)
    except OSError as error:
        remedy = f"Cannot build in {cache_folder()}: {error}. Set HBSTAN_CACHE to a writable folder."
        raise EngineError(no_room_to_build() if is_out_of_room(error) else remedy) from error
    return [program.find() or program.cached for program in programs]


def builds_at_once() -> int:
    memory = machine.memory()
    return max(1, min(machine.cores(), 2 if memory is None else memory // BUILD_BYTES))


def _make(programs: list[Program], folder: Path) -> None:
    toolchain, memory, at_once = find_toolchain(), machine.memory(), builds_at_once()
    is_short_of_memory = memory is not None and memory < at_once * _AMPLE_BYTES
    label = f"the {programs[0].name} program" if len(programs) == 1 else f"{len(programs)} programs"
    with progress(f"building {label} (once)"), workers(at_once, with_descendants=True) as running:
        results(Builder(toolchain, folder, running, is_short_of_memory).start(programs))


@contextmanager
def _locked_scratch_folder() -> Iterator[Path]:
    """There is one lock for the whole cache, so that processes which share it do not multiply the memory."""
    from filelock import FileLock

    folder = cache_folder() / "programs"
    folder.mkdir(parents=True, exist_ok=True)
    lock = FileLock(folder / "build.lock")
    with progress("waiting for another build"):
        lock.acquire()
    try:
        for abandoned in folder.glob("building-*"):
            shutil.rmtree(abandoned, ignore_errors=True)
        parent = None if " " in str(folder) else folder  # make cannot handle spaces
        with tempfile.TemporaryDirectory(prefix="building-", dir=parent) as scratch:
            yield Path(scratch)
    finally:
        lock.release()
