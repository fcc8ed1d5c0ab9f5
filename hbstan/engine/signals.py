"""Let a process that is told to stop first stop the processes that it started."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

_STOPPING = [getattr(signal, name) for name in ("SIGTERM", "SIGHUP") if hasattr(signal, name)]


class _Stopped(BaseException):
    pass


def is_main_thread() -> bool:
    return threading.current_thread() is threading.main_thread()


@contextmanager
def cleaning_up_first() -> Iterator[None]:
    """A signal that would kill Python at once unwinds the block, and then kills it.

    A program's own handlers are left alone. Only the main thread can set any.
    """
    numbers = [number for number in _STOPPING if is_main_thread() and signal.getsignal(number) == signal.SIG_DFL]
    received: list[int] = []

    def unwind(number: int, _: Any) -> None:
        received.append(number)
        if len(received) == 1:  # a second signal must not cut the cleaning short
            raise _Stopped

    try:
        for number in numbers:
            signal.signal(number, unwind)
        yield
    finally:
        for number in numbers:
            signal.signal(number, signal.SIG_DFL)
        if received:
            signal.raise_signal(received[0])
