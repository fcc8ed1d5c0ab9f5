"""Find the user's CmdStan, or install conda-forge's with its compiler."""

import asyncio
import os
import re
import shutil
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path

from filelock import FileLock

from hbstan.engine.progress import interactive, progress
from hbstan.errors import EngineError
from hbstan.paths import cache_folder

OLDEST_CMDSTAN = (2, 37)
INSTALLED_CMDSTAN = "2.39"
_OWN_CMDSTAN = (
    "To use your own CmdStan (2.37 or later), run `conda install -c conda-forge cmdstan` or "
    "`python -m cmdstanpy.install_cmdstan`, or set CMDSTAN to its folder."
)


@dataclass(frozen=True)
class Toolchain:
    cmdstan: Path
    make: str = "make"
    make_variables: list[str] = field(default_factory=list)
    search_path: list[Path] = field(default_factory=list)

    def environment(self) -> dict[str, str]:
        folders = [*map(str, self.search_path), os.environ.get("PATH", "")]
        return {**os.environ, "PATH": os.pathsep.join(folders)}


def find_toolchain() -> Toolchain:
    return _users_toolchain() or _private_toolchain()


def _users_toolchain() -> Toolchain | None:
    from cmdstanpy.utils import get_latest_cmdstan

    # cmdstanpy.cmdstan_path would write to the user's environment.
    home = Path.home() / ".cmdstan"
    folder = Path(os.environ.get("CMDSTAN") or home / (home.is_dir() and get_latest_cmdstan(str(home)) or ""))
    makefile, make = folder / "makefile", shutil.which(os.environ.get("MAKE", "make"))
    if not makefile.is_file() or not make:
        return None
    version = re.search(r"CMDSTAN_VERSION := (\d+)\.(\d+)", makefile.read_text(errors="replace"))
    if not version or tuple(map(int, version.groups())) < OLDEST_CMDSTAN:
        return None
    return Toolchain(folder.absolute(), make)


def _private_toolchain() -> Toolchain:
    prefix = cache_folder() / f"cmdstan-{INSTALLED_CMDSTAN}"
    ready = prefix / "hbstan-ready"
    with FileLock(f"{prefix}.lock"):
        if not ready.exists() or _was_moved(prefix):
            _install(prefix)
            ready.touch()
    programs = prefix / "Library" / "bin" if os.name == "nt" else prefix / "bin"
    # The prefix is not activated, so make must be told its compiler.
    compilers = [*programs.glob("*-conda-*-c++*"), *programs.glob("*-apple-*-clang++")]
    compilers = [path for path in compilers if path.stem.endswith("++") or path.name.endswith("++")]
    make = shutil.which("make", path=programs) or "make"
    return Toolchain(programs / "cmdstan", make, [f"CXX={path}" for path in compilers[:1]], [programs])


def _was_moved(prefix: Path) -> bool:
    """conda-forge's CmdStan and compiler hold the path at which they were installed, and work nowhere else."""
    settings = [*prefix.glob("bin/cmdstan/make/local"), *prefix.glob("Library/bin/cmdstan/make/local")]
    folders = [folder for path in settings for folder in re.findall(r"^TBB_LIB=(.+)$", path.read_text(), re.MULTILINE)]
    return not all(Path(folder).is_dir() for folder in folders)


def _install(prefix: Path) -> None:
    if os.environ.get("HBSTAN_NO_DOWNLOAD", "0") not in ("", "0"):
        raise EngineError(f"No CmdStan was found, and HBSTAN_NO_DOWNLOAD forbids fetching it. {_OWN_CMDSTAN}")
    if " " in str(prefix):
        raise EngineError(f"CmdStan cannot build in {prefix}. Set HBSTAN_CACHE to a folder without spaces.")
    print(
        f"hbstan: fetching CmdStan {INSTALLED_CMDSTAN} and a C++ compiler from conda-forge into {prefix} "
        "(once; about 210 MB, 1 GB on disk). Set HBSTAN_NO_DOWNLOAD=1 to forbid this.",
        file=sys.stderr,
    )
    shutil.rmtree(prefix, ignore_errors=True)
    loop = asyncio.new_event_loop()
    task = loop.create_task(_fetch(prefix))
    try:
        # In a thread, because Jupyter already runs an event loop in this one.
        with progress("fetching CmdStan"), ThreadPoolExecutor(1) as pool:
            try:
                pool.submit(loop.run_until_complete, task).result()
            finally:
                loop.call_soon_threadsafe(task.cancel)
    except Exception as error:
        raise EngineError(f"Could not install CmdStan from conda-forge: {error}\n{_OWN_CMDSTAN}") from error
    finally:
        loop.close()


async def _fetch(prefix: Path) -> None:
    from rattler import Gateway, VirtualPackage, install, solve

    downloads = prefix.parent / "downloads"
    records = await solve(
        ["conda-forge"],
        [f"cmdstan {INSTALLED_CMDSTAN}.*"],
        gateway=Gateway(cache_dir=downloads / "index"),
        virtual_packages=VirtualPackage.detect(),
    )
    await install(records, prefix, cache_dir=downloads / "packages", show_progress=interactive())
    shutil.rmtree(downloads, ignore_errors=True)
