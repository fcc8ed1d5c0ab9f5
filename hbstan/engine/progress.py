"""Progress for people at a terminal or in a notebook. Scripts see none."""

import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

QUIET_SECONDS = 2.0


def interactive() -> bool:
    return "ipykernel" in sys.modules or (sys.stderr is not None and sys.stderr.isatty())


@contextmanager
def progress(label: str, fraction_done: Callable[[], float] | None = None) -> Iterator[None]:
    """Show a bar, or just the elapsed time, once the block has run for a while."""
    if not interactive():
        yield
        return
    finished = threading.Event()

    def watch() -> None:
        if finished.wait(QUIET_SECONDS):
            return
        from tqdm import tqdm

        layout = "{desc} {bar:24} {percentage:3.0f}% {elapsed}" if fraction_done else "{desc} {elapsed}"
        with tqdm(desc=f"hbstan: {label}", total=1.0, leave=False, bar_format=layout) as bar:
            while not finished.wait(0.25):
                bar.n = min(fraction_done(), 1.0) if fraction_done else 0
                bar.refresh()

    watcher = threading.Thread(target=watch, daemon=True)
    watcher.start()
    try:
        yield
    finally:
        finished.set()
        watcher.join()
