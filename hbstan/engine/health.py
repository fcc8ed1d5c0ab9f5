"""Say which programs and toolchain are in use, and what would stop a fit. Nothing is fetched or built."""

import os
import platform
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path

from hbstan import machine
from hbstan.engine import toolchain
from hbstan.engine.build import BUILD_BYTES, builds_at_once
from hbstan.engine.condarc import conda_settings, without_secrets
from hbstan.engine.programs import Program, failure_to_start, for_this_processor, program_names
from hbstan.errors import EngineError
from hbstan.paths import cache_folder, no_room, no_room_to_build
from hbstan.version import __version__

_ROOM_TO_FETCH = 2 * 10**9
_ROOM_TO_WORK = 10**8


def examine() -> tuple[dict[str, str], list[str]]:
    """Facts by name, and problems. What only a build needs is a problem only if something is left to build."""
    programs = {program: program.find() for program in map(for_this_processor, program_names())}
    memory = machine.memory()
    facts = {
        "hbstan": f"{__version__} in {Path(__file__).parents[1]}",
        "Python": f"{platform.python_version()} on {platform.system()} {platform.machine()}",
        "Cores": f"{machine.cores()}, and {builds_at_once()} for builds",
        "Memory": "unknown" if memory is None else f"{memory / 1e9:.1f} GB",
        "Cache": str(cache_folder()),
        **_toolchain_facts(is_needed=None in programs.values()),
        **{program.name: _state(program, path) for program, path in programs.items()},
    }
    problems = list(_problems_with_running(list(programs)))
    if None in programs.values():
        problems += _problems_with_building()
    return facts, problems


def _state(program: Program, path: Path | None) -> str:
    form = " for AVX2" * program.avx2
    if path:
        return f"prebuilt{form}" if path == program.prebuilt else f"built{form}, in the cache"
    if os.path.isfile(program.cached):
        return f"to be built again, as it does not start: {failure_to_start(program.cached)}"
    return "to be built when it is first needed"


def _toolchain_facts(is_needed: bool) -> dict[str, str]:
    found, own = toolchain.installed_toolchain(), toolchain.users_cmdstan()
    facts = {"CmdStan": str(found.cmdstan) if found else "to be fetched" if is_needed else "none is needed"}
    if own and (reason := toolchain.why_unusable(own)):
        facts["Passed over"] = f"{own}, as {reason}"
    if found:
        facts |= {"make": found.make, "Compiler": found.compiler or "the one that CmdStan's makefile chooses"}
    elif is_needed:
        facts |= _network_facts()
    return facts


def _network_facts() -> dict[str, str]:
    try:
        settings = conda_settings()
    except EngineError:
        return {}  # it is among the problems
    environment = os.environ | settings.variables
    proxy = environment.get("HTTPS_PROXY") or environment.get("https_proxy") or "none"
    return {"Channel": settings.shown_channel, "Proxy": without_secrets(proxy)}


def _problems_with_running(programs: list[Program]) -> Iterator[str]:
    if toolchain.is_windows():
        yield toolchain.WINDOWS_IS_UNTESTED
    for program in programs:
        if os.path.isfile(program.prebuilt) and (reason := failure_to_start(program.prebuilt)):
            yield f"{program.prebuilt} does not start ({reason}). Reinstall hbstan on a disk where programs may run."
    try:
        if shutil.disk_usage(tempfile.gettempdir()).free < _ROOM_TO_WORK:
            yield no_room()
    except FileNotFoundError:
        yield "No temporary folder can be written. Set TMPDIR to one."


def _problems_with_building() -> Iterator[str]:
    found, cache, memory = toolchain.installed_toolchain(), cache_folder(), machine.memory()
    existing = next(folder for folder in (cache, *cache.parents) if os.path.exists(folder))
    if not existing.is_dir() or not os.access(existing, os.W_OK):
        yield f"The cache {cache} cannot be written. Set HBSTAN_CACHE to a writable folder."
    elif shutil.disk_usage(existing).free < (_ROOM_TO_WORK if found else _ROOM_TO_FETCH):
        yield no_room_to_build()
    if memory is not None and memory < BUILD_BYTES:
        yield f"A build takes up to {BUILD_BYTES / 1e9:g} GB of memory. Allow more, or install the platform wheel."
    if not found:
        try:
            toolchain.check_that_it_may_be_fetched()
            conda_settings()
        except EngineError as error:
            yield str(error)
