"""Run other programs a few at a time, and leave none behind."""

import os
import signal
import subprocess
import threading
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import FIRST_EXCEPTION, CancelledError, Future, wait
from contextlib import contextmanager, suppress
from queue import SimpleQueue
from typing import Any, NamedTuple

from hbstan.engine.signals import cleaning_up_first, is_main_thread

_KEPT_LINES = 200


class Outcome(NamedTuple):
    code: int
    last_lines: list[str]


class Workers:
    """Threads that each run one process at a time. Signals never interrupt them, so none loses track of its process.

    A `ThreadPoolExecutor` would refuse the work of a thread that outlives the main one.
    """

    def __init__(self, count: int, with_descendants: bool) -> None:
        self._count = count
        self._queue: SimpleQueue[Callable[[], None] | None] = SimpleQueue()
        self._threads: list[threading.Thread] = []
        # Other threads never see KeyboardInterrupt, so their processes must get Ctrl-C from the terminal.
        self._own_groups = with_descendants and is_main_thread() and os.name == "posix"
        self._lock, self._stopped = threading.Lock(), False
        self._started: list[subprocess.Popen[str]] = []

    def submit[T](self, work: Callable[..., T], *arguments: Any, **options: Any) -> Future[T]:
        """Jobs start in the order in which they are submitted."""
        future: Future[T] = Future()

        def job() -> None:
            try:
                future.set_result(work(*arguments, **options))
            except Exception as error:
                future.set_exception(error)

        self._queue.put(job)
        if len(self._threads) < self._count:
            thread = threading.Thread(target=self._work, daemon=True)
            thread.start()
            self._threads.append(thread)
        return future

    def _work(self) -> None:
        for job in iter(self._queue.get, None):
            job()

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
        """Jobs that are still queued fail as soon as they try to start a process."""
        with self._lock:
            self._stopped = True
        for process in self._started:
            if self._own_groups and process.returncode is None:
                with suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)
            process.kill()
            process.wait()
        for _ in range(self._count):
            self._queue.put(None)
        for thread in self._threads:
            thread.join()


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
