"""Fetch a conda package in another process, which can have its own proxy and be stopped if it stalls."""

import os
import shutil
import sys
import time
from concurrent.futures import Future, wait
from contextlib import suppress
from pathlib import Path

from hbstan.engine.condarc import CondaSettings, without_secrets
from hbstan.engine.processes import Outcome, workers
from hbstan.engine.progress import progress
from hbstan.errors import EngineError
from hbstan.paths import no_room_to_build, says_out_of_room

_REMEDY = "Behind a firewall, set HTTPS_PROXY, or set HBSTAN_CHANNEL to the URL of a mirror of conda-forge."


def download(package: str, prefix: Path, settings: CondaSettings, otherwise: str) -> None:
    """Install `package` and all that it needs into a new `prefix`. A failure leaves nothing."""
    downloads = prefix.parent / "downloads"
    command = [sys.executable, "-P", Path(__file__).with_name("install_packages.py"), package, prefix, downloads]
    environment = os.environ | settings.variables
    environment |= {"HBSTAN_CHANNEL": settings.channel, "PYTHONPATH": os.pathsep.join(map(str, sys.path))}
    shutil.rmtree(prefix, ignore_errors=True)
    try:
        with progress("fetching CmdStan"), workers(1) as running:
            job = running.submit(running.run, command, env=environment)
            reason = _failure(job, [downloads, prefix], settings.patience)
    finally:
        shutil.rmtree(downloads, ignore_errors=True)
    if reason:
        shutil.rmtree(prefix, ignore_errors=True)
        if says_out_of_room(reason):
            raise EngineError(no_room_to_build())
        message = f"Could not install CmdStan from {settings.channel}: {reason}\n{_REMEDY} {otherwise}"
        raise EngineError(without_secrets(message))


def _failure(job: Future[Outcome], folders: list[Path], patience: float) -> str:
    """The reason, or nothing. py-rattler can limit only a request's whole time, which would fail a slow line too."""
    size, changed = 0, time.monotonic()
    while not wait([job], timeout=patience / 10).done:
        before, size = size, sum(map(_size, folders))
        if size != before:
            changed = time.monotonic()
        elif time.monotonic() - changed > patience:
            return f"nothing arrived for {patience:g} seconds."
    code, lines = job.result()
    return ("\n".join(lines[-8:]) or f"exit code {code}.") if code else ""


def _size(folder: Path) -> int:
    total = 0
    for parent, _, names in os.walk(folder):
        for name in names:
            with suppress(OSError):  # files come and go meanwhile
                total += os.lstat(os.path.join(parent, name)).st_size
    return total
