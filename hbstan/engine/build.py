"""Build each Stan program once, into a locked cache keyed on its content."""

import functools
import hashlib
import os
import platform
import re
import shutil
import signal
import subprocess
import tempfile
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

from hbstan.engine.progress import progress
from hbstan.engine.signals import cleaning_up_first, is_main_thread, signals_held
from hbstan.errors import EngineError
from hbstan.paths import bundled, cache_folder

# Matrix products and vectorised functions dominate these, so they are worth building for this processor.
NATIVE_PROGRAMS = {"softmax", "neural", "multilevel"}
_SUFFIX = ".exe" if os.name == "nt" else ""
# stanc's optimiser only helps gradients, and it miscompiles returns from inside loops.
_UNOPTIMISED_PROGRAMS = {"pitman_yor", "multilevel"}
# Range checks slow the inner loops, and hbstan builds every index itself.
_FLAGS = "-fno-math-errno -DNDEBUG -DSTAN_NO_RANGE_CHECKS"


def programs() -> list[str]:
    return sorted(path.stem for path in bundled("stan").glob("*.stan"))


def executable(program: str | Path) -> Path:
    """The built program, given a bundled program's name or the path of a Stan file."""
    source = program if isinstance(program, Path) else bundled("stan") / f"{program}.stan"
    target = cache_folder() / "programs" / f"{source.stem}-{_key(source)}{_SUFFIX}"
    if target in _checked and target.exists():
        return target
    if not _starts(target):
        from filelock import FileLock

        try:
            target.parent.mkdir(parents=True, exist_ok=True)
            with (
                cleaning_up_first(),
                progress(f"building the {source.stem} program (once)"),
                FileLock(f"{target}.lock"),
            ):
                if not _starts(target):
                    _build(source, target)
        except OSError as error:
            raise EngineError(
                f"Cannot build in {cache_folder()}: {error}. Set HBSTAN_CACHE to a writable folder."
            ) from error
    _checked.add(target)
    return target


def build_all() -> Iterator[str]:
    """Build every program, a few at a time as each takes up to 4 GB, yielding their names."""
    with ThreadPoolExecutor(min(os.cpu_count() or 1, 3)) as pool:
        yield from (name for name, _ in zip(programs(), pool.map(executable, programs())))


_checked: set[Path] = set()


@functools.cache
def _processor() -> str:
    """The instruction set, where it can be read: a shared home folder may serve several machines."""
    info = Path("/proc/cpuinfo")
    if platform.machine() != "x86_64" or not info.exists():
        return ""
    return next((line for line in info.read_text().splitlines() if line.startswith("flags")), "")


def _is_native(source: Path) -> bool:
    return source.stem in NATIVE_PROGRAMS and bool(_processor())


def _stanc_flags(source: Path) -> str:
    return "--O0" if source.stem in _UNOPTIMISED_PROGRAMS else "--O1"


def _compiler_flags(source: Path) -> str:
    return _FLAGS + " -march=native" * _is_native(source)


def _texts(source: Path) -> list[str]:
    """Of the source and all that it includes."""
    text = source.read_text(encoding="utf-8")
    return [text, *(each for name in re.findall(r"#include (\S+)", text) for each in _texts(bundled("stan") / name))]


def _key(source: Path) -> str:
    parts = [*_texts(source), _stanc_flags(source), _compiler_flags(source)]
    parts += [platform.system(), platform.machine(), os.environ.get("CMDSTAN", "")]
    if _is_native(source):
        parts.append(_processor())
    return _digest(*parts)


def _digest(*parts: str) -> str:
    return hashlib.sha256("\0".join(parts).encode()).hexdigest()[:16]


def _starts(path: Path) -> bool:
    try:
        return subprocess.run([path, "info"], capture_output=True).returncode == 0
    except OSError:
        return False


def _build(source: Path, target: Path) -> None:
    from hbstan.engine.toolchain import find_toolchain

    toolchain = find_toolchain()
    for abandoned in target.parent.glob(f"{target.name}.building*"):
        shutil.rmtree(abandoned, ignore_errors=True)
    parent = None if " " in str(target.parent) else target.parent  # make cannot handle spaces
    with tempfile.TemporaryDirectory(prefix=f"{target.name}.building", dir=parent) as scratch:
        folder = Path(scratch)
        shutil.copy(source, folder / "program.stan")
        shutil.copytree(bundled("stan") / "functions", folder / "functions")
        built, main = folder / f"program{_SUFFIX}", folder / "main.o"
        # An empty STAN_TARGETS skips dependency files, which are slow and are written into CmdStan's folder.
        command = [toolchain.make, "-j2", *toolchain.make_variables, "STAN_TARGETS=", "PRECOMPILED_HEADERS=false"]
        command.append(f"STANCFLAGS={_stanc_flags(source)} --include-paths={folder.as_posix()}")
        command.append(f"CXXFLAGS_OPTIM={_compiler_flags(source)}")
        kept_main = target.with_name(f"main-{_digest(_FLAGS, _processor(), str(toolchain))}.o")
        if _is_native(source):
            command += _native_arguments(main, kept_main)
        _make([*command, built.as_posix()], toolchain.cmdstan, toolchain.environment())
        if not _starts(built):
            raise EngineError(f"The {source.stem} program was built with {toolchain.cmdstan} but does not start.")
        for made, kept in ((main, kept_main), (built, target)):
            if made.exists():
                os.replace(shutil.move(made, f"{target}.part"), kept)


def _native_arguments(main: Path, kept_main: Path) -> list[str]:
    """CmdStan's prebuilt main aligns matrices differently and would crash, so build one to match."""
    if kept_main.exists():
        shutil.copy(kept_main, main)
    # Little time is spent in main, and -O1 builds it much sooner.
    return [f"CMDSTAN_MAIN_O={main}", f"--eval={main}: O=1"]


def _make(command: list[str], folder: Path, environment: dict[str, str]) -> None:
    # Other threads never see KeyboardInterrupt, so their builds must get Ctrl-C from the terminal.
    interruptible = is_main_thread() and os.name == "posix"
    with ExitStack() as cleanup:
        with signals_held():
            process = subprocess.Popen(
                command,
                cwd=folder,
                env=environment,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                errors="replace",
                start_new_session=interruptible,
            )
            cleanup.callback(process.wait)
            cleanup.callback(process.kill)
            if interruptible:
                cleanup.callback(os.killpg, process.pid, signal.SIGKILL)  # the compiler too
        output, _ = process.communicate()
        cleanup.pop_all()
    if process.returncode:
        lines = [line[:300] for line in output.splitlines() if line.strip()]
        remedy = "If that CmdStan is yours, activate its environment, or set CMDSTAN=none to have hbstan fetch one."
        raise EngineError("\n".join([f"Building with the CmdStan in {folder} failed:", *lines[-15:], remedy]))
