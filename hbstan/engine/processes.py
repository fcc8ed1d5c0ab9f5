"""Run other programs a few at a time, and leave none behind."""

import os
import signal
import subprocess
import threading
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import FIRST_EXCEPTION, CancelledError, Future, ThreadPoolExecutor, wait
from contextlib import contextmanager, suppress
from typing import Any, NamedTuple

from hbstan.engine.signals import cleaning_up_first, is_main_thread

_KEPT_LINES = 200


class Outcome(NamedTuple):
    code: int
    last_lines: list[str]


class Workers:
    """Threads that each run one process at a time. Signals never interrupt them, so none loses track of its process."""

    def __init__(self, count: int, with_descendants: bool) -> None:
        self.pool = ThreadPoolExecutor(count)
        # Other threads never see KeyboardInterrupt, so their processes must get Ctrl-C from the terminal.
        self._own_groups = with_descendants and is_main_thread() and os.name == "posix"
        self._lock, self._stopped = threading.Lock(), False
        self._started: list[subprocess.Popen[str]] = []

    def run(self, command: Sequence[Any], on_line: Callable[[str], None] | None = None, **options: Any) -> Outcome:
        """The output goes to a pipe, so even if Python is killed outright, the process dies when it next prints."""
        pipes: dict[str, Any] = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        with self._lock:
            if self._stopped:
                raise CancelledError
            process = subprocess.Popen(
                command, errors="replace", start_new_session=self._own_groups, **pipes, **options
            )
            self._started.append(process)
        lines: deque[str] = deque(maxlen=_KEPT_LINES)
        with process:
            for line in filter(str.strip, process.stdout or ()):
                lines.append(line.rstrip())
                if on_line:
                    on_line(line)
        return Outcome(process.returncode, list(lines))

    def stop(self) -> None:
        with self._lock:
            self._stopped = True
        for process in self._started:
            if self._own_groups and process.returncode is None:
                with suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)
            process.kill()
            process.wait()
        self.pool.shutdown(cancel_futures=True)


@contextmanager
def workers(count: int, with_descendants: bool = False) -> Iterator[Workers]:
    """However the block ends, every process has ended too."""
    with cleaning_up_first():
        running = Workers(count, with_descendants)
        try:
            yield running
        finally:
            running.stop()


def results[T](jobs: Sequence[Future[T]]) -> list[T]:
    """In order. The first error is raised as soon as it happens."""
    pending = set(jobs)
    while pending:
        # Python handles a signal that reached another thread only once this one wakes.
        finished, pending = wait(pending, timeout=0.2, return_when=FIRST_EXCEPTION)
        for job in finished:
            job.result()
    return [job.result() for job in jobs]
