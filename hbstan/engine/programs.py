"""What a program is built from, and where it is once built: inside a platform wheel, or in the cache."""

import hashlib
import os
import platform
import re
import subprocess
from dataclasses import dataclass
from pathlib import Path

from hbstan import machine
from hbstan.engine.toolchain import program_environment
from hbstan.paths import bundled, cache_folder

SUFFIX = ".exe" if os.name == "nt" else ""
# Matrix products and vectorised functions dominate these, so they have a second form for processors with AVX2.
VECTORISED = {"softmax", "neural", "multilevel"}
_AVX2_FLAGS = {"avx2": "-mavx2", "fma": "-mfma", "bmi1": "-mbmi", "bmi2": "-mbmi2"}
# stanc's optimiser only helps gradients, and it miscompiles returns from inside loops.
_UNOPTIMISED = {"pitman_yor", "multilevel"}
# Range checks slow the inner loops, and hbstan builds every index itself.
_FLAGS = "-fno-math-errno -DNDEBUG -DSTAN_NO_RANGE_CHECKS"


@dataclass(frozen=True)
class Program:
    source: Path
    avx2: bool = False

    @property
    def name(self) -> str:
        return self.source.stem

    @property
    def stanc_flags(self) -> str:
        return "--O0" if self.name in _UNOPTIMISED else "--O1"

    @property
    def compiler_flags(self) -> str:
        return " ".join([_FLAGS, *_AVX2_FLAGS.values()]) if self.avx2 else _FLAGS

    @property
    def text(self) -> list[str]:
        """Of the source and all that it includes."""
        return _texts(self.source)

    @property
    def prebuilt(self) -> Path:
        """Its name changes with the source, so an edited Stan file never finds the wheel's program."""
        return prebuilt_folder() / self._file_name(cmdstan="")

    @property
    def cached(self) -> Path:
        return cache_folder() / "programs" / self._file_name(os.environ.get("CMDSTAN", ""))

    def find(self) -> Path | None:
        return next((path for path in (self.prebuilt, self.cached) if not failure_to_start(path)), None)

    def _file_name(self, cmdstan: str) -> str:
        key = digest(*self.text, self.stanc_flags, self.compiler_flags, platform.system(), platform.machine(), cmdstan)
        return f"{self.name}-{key}{SUFFIX}"


def program_names() -> list[str]:
    return sorted(path.stem for path in bundled("stan").glob("*.stan"))


def for_this_processor(program: str | Path) -> Program:
    """Given the name of one of hbstan's programs, or the path of a Stan file."""
    source = program if isinstance(program, Path) else bundled("stan") / f"{program}.stan"
    return Program(source, avx2=source.stem in VECTORISED and machine.instruction_sets() >= _AVX2_FLAGS.keys())


def prebuilt_folder() -> Path:
    return Path(__file__).parents[1] / "programs"


def failure_to_start(path: Path) -> str:
    """The reason, or nothing if it starts."""
    if not os.path.isfile(path):
        return "there is no such file"
    try:
        run = subprocess.run([path, "info"], capture_output=True, errors="replace", env=program_environment())
    except OSError as error:
        return error.strerror or str(error)
    return (run.stderr.strip() or f"exit code {run.returncode}") if run.returncode else ""


def digest(*parts: str) -> str:
    return hashlib.sha256("\0".join(parts).encode()).hexdigest()[:16]


def _texts(source: Path) -> list[str]:
    text = source.read_text(encoding="utf-8")
    return [text, *(each for name in re.findall(r"#include (\S+)", text) for each in _texts(bundled("stan") / name))]
