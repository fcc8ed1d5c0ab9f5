"""Drive CmdStan's makefile, writing nothing into CmdStan's own folder."""

import os
import re
import shutil
import sys
from collections.abc import Sequence
from concurrent.futures import Future
from dataclasses import dataclass
from pathlib import Path

from hbstan.engine.processes import Outcome, Workers
from hbstan.engine.programs import SUFFIX, Program, digest, failure_to_start
from hbstan.engine.toolchain import Toolchain
from hbstan.errors import EngineError
from hbstan.paths import bundled, no_room_to_build, says_out_of_room

# Precompiling Stan's header costs about what it saves two programs, and it takes 1 GB of disk meanwhile.
_FEWEST_TO_SHARE_A_HEADER = 3
_ROOM_FOR_HEADERS = 4 * 10**9
# GCC then collects its garbage sooner. It writes the same code, in a little more time.
_LESS_MEMORY = "--param=ggc-min-expand=20"


@dataclass
class Builder:
    toolchain: Toolchain
    folder: Path
    workers: Workers
    is_short_of_memory: bool

    def start(self, programs: Sequence[Program]) -> list[Future[Path]]:
        """A job waits only for jobs that were queued before it, so any number of workers will do."""
        submit = self.workers.submit
        forms = {program.avx2: program for program in programs}
        headers = {
            avx2: submit(self._header, example)
            for avx2, example in forms.items()
            if self._is_worth_a_header(sum(program.avx2 == avx2 for program in programs))
        }
        # CmdStan's own main aligns matrices for the baseline, and would crash beside AVX2.
        mains = {True: submit(self._main, forms[True])} if True in forms else {}
        longest_first = sorted(programs, key=lambda program: -sum(map(len, program.text)))
        jobs = [submit(self._program, each, headers.get(each.avx2), mains.get(each.avx2)) for each in longest_first]
        return [*headers.values(), *mains.values(), *jobs]

    def _is_worth_a_header(self, programs: int) -> bool:
        has_room = shutil.disk_usage(self.folder).free > _ROOM_FOR_HEADERS
        return sys.platform == "linux" and programs >= _FEWEST_TO_SHARE_A_HEADER and has_room

    def _header(self, like: Program) -> Path:
        header = self.folder / f"header-{digest(like.compiler_flags)}.hpp"
        header.write_text("#include <stan/model/model_header.hpp>\n")
        precompiled = Path(f"{header}.gch")
        self._make(like, precompiled, f"--eval={precompiled}: ; $(COMPILE.cpp) -x c++-header {header} -o $@")
        return header

    def _main(self, like: Program) -> Path:
        """In the scratch folder, whose path has no spaces, and kept for later builds."""
        main = self.folder / "main.o"
        kept = like.cached.with_name(f"main-{digest(like.compiler_flags, str(self.toolchain))}.o")
        if not kept.exists():
            # Little time is spent in main, and -O1 builds it much sooner.
            self._make(like, main, f"CMDSTAN_MAIN_O={main.as_posix()}", "O=1")
            _publish(main, kept)
        return Path(shutil.copy(kept, main))

    def _program(self, program: Program, header: Future[Path] | None, main: Future[Path] | None) -> Path:
        folder = self.folder / digest(program.cached.name)
        shutil.copytree(bundled("stan") / "functions", folder / "functions")
        shutil.copy(program.source, folder / "program.stan")
        variables = [f"STANCFLAGS={program.stanc_flags} --include-paths={folder.as_posix()}"]
        if header:
            variables.append(f"CXXFLAGS_PROGRAM=-include {header.result()}")
        self._make(program, folder / "program.o", *variables)
        if main:
            variables.append(f"CMDSTAN_MAIN_O={main.result().as_posix()}")
        built = folder / f"program{SUFFIX}"
        self._make(program, built, *variables)
        if reason := failure_to_start(built):
            raise EngineError(
                f"The {program.name} program was built with {self.toolchain.cmdstan} but does not start: {reason}."
            )
        return _publish(built, program.cached)

    def _make(self, like: Program, target: Path, *arguments: str) -> None:
        flags = f"{like.compiler_flags} {_LESS_MEMORY}" if self.is_short_of_memory else like.compiler_flags
        # An empty STAN_TARGETS skips dependency files, which are slow and are written into CmdStan's folder.
        variables = [*self.toolchain.make_variables, "STAN_TARGETS=", "PRECOMPILED_HEADERS=false"]
        command = [self.toolchain.make, *variables, f"CXXFLAGS_OPTIM={flags}", *arguments, target.as_posix()]
        # The compiler's messages are searched in English, and its temporary files go when the folder does.
        environment = self.toolchain.environment() | {"LC_ALL": "C", "TMPDIR": str(self.folder)}
        outcome = self.workers.run(command, cwd=self.toolchain.cmdstan, env=environment)
        if outcome.code:
            raise EngineError(self._explanation(outcome))

    def _explanation(self, outcome: Outcome) -> str:
        output = "\n".join(outcome.last_lines)
        if says_out_of_room(output):
            return no_room_to_build()
        if re.search("Killed signal|out of memory|memory exhausted", output):
            return (
                "The compiler ran out of memory, or was killed. Allow it 4 GB, or install the platform wheel, "
                "which needs no compiler."
            )
        lines = [line[:300] for line in outcome.last_lines[-15:]]
        remedy = "If that CmdStan is yours, activate its environment, or set CMDSTAN=none to have hbstan fetch one."
        return "\n".join([f"Building with the CmdStan in {self.toolchain.cmdstan} failed:", *lines, remedy])


def _publish(made: Path, kept: Path) -> Path:
    """Nobody sees half a file, even if it comes from another disk."""
    os.replace(shutil.move(made, f"{kept}.part"), kept)
    return kept
