"""Get at the bytes and the text of a path, a pipe or a gzipped file."""

import gzip
import itertools
import shutil
import sys
import tempfile
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from hbstan.cli.files.ledger import Note
from hbstan.errors import DataError
from hbstan.tables.examples import example_path

_HEAD_BYTES = 2**20


def local_file(path: str, cleanup: ExitStack) -> Path:
    """A file that can be read more than once: a pipe is copied, and gzip is left for `open_bytes`."""
    if path.startswith("example:"):
        return example_path(path.removeprefix("example:"))
    if path != "-" and (Path(path).is_file() or not Path(path).exists() or Path(path).is_dir()):
        return Path(path)
    copy = Path(cleanup.enter_context(tempfile.TemporaryDirectory(prefix="hbstan-"))) / "input"
    with sys.stdin.buffer if path == "-" else open(path, "rb") as stream, open(copy, "wb") as target:
        shutil.copyfileobj(stream, target)
    return copy


def is_gzipped(path: Path) -> bool:
    with open(path, "rb") as file:
        return file.read(2) == b"\x1f\x8b"


def open_bytes(path: Path) -> Any:
    return gzip.open(path) if is_gzipped(path) else open(path, "rb")  # noqa: SIM115


def read_ahead(batches: Iterable[Any]) -> Iterator[Any]:
    """Arrow reads the next batch on another core while this one is used."""
    remaining = iter(batches)
    with ThreadPoolExecutor(1) as pool:
        coming = pool.submit(next, remaining, None)
        while (batch := coming.result()) is not None:
            coming = pool.submit(next, remaining, None)
            yield batch


def text_head(path: Path, encoding: str | None, note: Note, skip: int = 0) -> tuple[str, str]:
    """The start of a text file, which reaches well past `skip` lines, and its encoding."""
    from bs4.dammit import UnicodeDammit

    with open_bytes(path) as file:
        head = b"".join(itertools.islice(file, skip)) + file.read(_HEAD_BYTES) + file.readline(16 * _HEAD_BYTES)
        head += file.read(len(head) % 2 * (b"\0" in head))  # whole UTF-16 characters
    encoding = encoding or UnicodeDammit(head, user_encodings=["utf-8", "windows-1252"]).original_encoding or "utf-8"
    if encoding == "windows-1252":
        note("Read as Windows-1252 text. If labels look wrong, name the file's encoding with --encoding.")
    if "\0" in head.decode(encoding, errors="replace"):
        raise DataError(
            "The file is not text, or any format that hbstan knows. If it is UTF-16 text, pass --encoding utf-16-le."
        )
    return head.decode(encoding).removeprefix("\ufeff"), encoding
