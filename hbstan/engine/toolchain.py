"""Find the user's CmdStan, or install conda-forge's with its compiler."""

import os
import re
import shutil
import sys
from dataclasses import dataclass, field
from pathlib import Path

from hbstan.errors import EngineError
from hbstan.paths import cache_folder

OLDEST_CMDSTAN = (2, 37)
INSTALLED_CMDSTAN = "2.39"
_OWN_CMDSTAN = (
    "To use your own CmdStan (2.37 or later), run `conda install -c conda-forge cmdstan` or "
    "`python -m cmdstanpy.install_cmdstan`, or set CMDSTAN to its folder."
)
WINDOWS_IS_UNTESTED = "hbstan has not been run on Windows itself. The tested route is Linux, which WSL provides."
_READY = "hbstan-ready"


@dataclass(frozen=True)
class Toolchain:
    cmdstan: Path
    make: str = "make"
    make_variables: list[str] = field(default_factory=list)
    search_path: list[Path] = field(default_factory=list)

    @property
    def compiler(self) -> str | None:
        return next((each.removeprefix("CXX=") for each in self.make_variables if each.startswith("CXX=")), None)

    def environment(self) -> dict[str, str]:
        folders = [*map(str, self.search_path), os.environ.get("PATH", "")]
        return {**os.environ, "PATH": os.pathsep.join(folders)}


def is_windows() -> bool:
    return sys.platform == "win32"


def find_toolchain() -> Toolchain:
    return users_toolchain() or _install_once()


def installed_toolchain() -> Toolchain | None:
    """What `find_toolchain` gives, if it need fetch nothing."""
    return users_toolchain() or (_private_toolchain() if (private_prefix() / _READY).exists() else None)


def program_environment() -> dict[str, str] | None:
    """Windows looks for a program's libraries, such as TBB, on the path. Elsewhere the program says where they are."""
    toolchain = installed_toolchain() if is_windows() else None
    return toolchain.environment() if toolchain else None


def private_prefix() -> Path:
    return cache_folder() / f"cmdstan-{INSTALLED_CMDSTAN}"


def check_that_it_may_be_fetched() -> None:
    if os.environ.get("HBSTAN_NO_DOWNLOAD", "0") not in ("", "0"):
        raise EngineError(f"No CmdStan was found, and HBSTAN_NO_DOWNLOAD forbids fetching it. {_OWN_CMDSTAN}")
    _check_for_spaces(private_prefix())


def _check_for_spaces(prefix: Path) -> None:
    if " " in str(prefix):
        raise EngineError(f"CmdStan cannot build in {prefix}. Set HBSTAN_CACHE to a folder without spaces.")


def users_cmdstan() -> Path | None:
    """The folder that the user chose or installed, whether or not it will do."""
    if chosen := os.environ.get("CMDSTAN"):
        return None if chosen == "none" else Path(chosen).absolute()
    home = Path.home() / ".cmdstan"
    if not os.path.isdir(home):
        return None
    from cmdstanpy.utils import get_latest_cmdstan  # cmdstan_path would write to the user's environment

    latest = get_latest_cmdstan(str(home))
    return home / latest if latest else None


def why_unusable(cmdstan: Path) -> str:
    """The reason, or nothing if it can build."""
    if not os.path.isfile(cmdstan / "makefile"):
        return "it has no makefile"
    version = re.search(r"CMDSTAN_VERSION := (\d+)\.(\d+)", (cmdstan / "makefile").read_text(errors="replace"))
    if not version or tuple(map(int, version.groups())) < OLDEST_CMDSTAN:
        return "it is older than {}.{}".format(*OLDEST_CMDSTAN)
    return "" if _users_make() else "make is not on the path"


def users_toolchain() -> Toolchain | None:
    cmdstan = users_cmdstan()
    if not cmdstan or why_unusable(cmdstan):
        return None
    return Toolchain(cmdstan, _users_make(), search_path=[cmdstan / "stan/lib/stan_math/lib/tbb"] * is_windows())


def _users_make() -> str:
    names = [os.environ["MAKE"]] if "MAKE" in os.environ else ["mingw32-make"] * is_windows() + ["make"]
    return next(filter(None, map(shutil.which, names)), "")


def _install_once() -> Toolchain:
    from filelock import FileLock

    prefix = private_prefix()
    _check_for_spaces(prefix)
    if not (prefix / _READY).exists():
        with FileLock(f"{prefix}.lock"):
            if not (prefix / _READY).exists():
                _install(prefix)
                (prefix / _READY).touch()
    return _private_toolchain()


def _private_toolchain() -> Toolchain:
    """The prefix is not activated, and may have been moved, so make is told where everything is."""
    prefix = private_prefix()
    root = prefix / "Library" if is_windows() else prefix
    folders = [root / "bin", root / "usr/bin", root / "mingw-w64/bin"] if is_windows() else [root / "bin"]
    patterns = ("*-conda-*-c++", "*-apple-*-clang++", "*-mingw32-g++.exe")
    compilers = [path for pattern in patterns for folder in folders for path in folder.glob(pattern)]
    makes = [path for folder in folders for path in (folder / "make", folder / "make.exe") if path.exists()]
    variables = [f"CXX={path.as_posix()}" for path in compilers[:1]]
    variables += [f"TBB_INC={root.as_posix()}/include", f"TBB_LIB={root.as_posix()}/lib"]
    if sys.platform == "linux":  # programs find their libraries even after the cache has moved
        variables.append(f"LDFLAGS_OPTIM=-Wl,-rpath,'$$ORIGIN/../{prefix.name}/lib'")
    return Toolchain(root / "bin/cmdstan", str(makes[0]) if makes else "make", variables, folders)


def _install(prefix: Path) -> None:
    from hbstan.engine.condarc import conda_settings
    from hbstan.engine.download import download

    check_that_it_may_be_fetched()
    if is_windows():
        print(WINDOWS_IS_UNTESTED, file=sys.stderr)
    settings = conda_settings()
    print(
        f"hbstan: fetching CmdStan {INSTALLED_CMDSTAN} and a C++ compiler from {settings.shown_channel} into {prefix} "
        "(once; about 210 MB, 1 GB on disk). Set HBSTAN_NO_DOWNLOAD=1 to forbid this.",
        file=sys.stderr,
    )
    download(f"cmdstan {INSTALLED_CMDSTAN}.*", prefix, settings, otherwise=_OWN_CMDSTAN)
