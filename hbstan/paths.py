"""Where hbstan's own files are, and how it writes the user's."""

import errno
import os
import shutil
import tempfile
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from hbstan.errors import HbstanError

PathLike = str | os.PathLike[str]
_OUT_OF_ROOM = (errno.ENOSPC, errno.EDQUOT)


def bundled(folder: str) -> Path:
    """`stan` or `data`: inside the package in a wheel, beside it in a checkout."""
    package = Path(__file__).parent
    return package / folder if (package / folder).is_dir() else package.parent / folder


def cache_folder() -> Path:
    import platformdirs

    chosen = os.environ.get("HBSTAN_CACHE") or platformdirs.user_cache_dir("hbstan")
    return Path(chosen).expanduser().absolute()


def is_out_of_room(error: BaseException | None) -> bool:
    return isinstance(error, OSError) and error.errno in _OUT_OF_ROOM


def says_out_of_room(output: str) -> bool:
    """Of what another program printed."""
    return any(os.strerror(code) in output for code in _OUT_OF_ROOM)


def no_room() -> str:
    return f"The disk is full. Free some space, or set TMPDIR to a folder with more than {tempfile.gettempdir()} has."


def no_room_to_build() -> str:
    return f"The disk is full at {cache_folder()}. Free some space, or set HBSTAN_CACHE to a folder with 2 GB free."


@contextmanager
def replacing(path: PathLike) -> Iterator[Path]:
    """Yield a scratch path that replaces `path` only if the block succeeds."""
    target = Path(path).expanduser()
    if target.exists() and not target.is_file() and not target.is_dir():
        yield target  # a pipe or device cannot be replaced
        return
    target = target.resolve()
    scratch = target.with_name(f".{uuid.uuid4().hex}.tmp")
    try:
        scratch.touch()
        if target.is_file():
            shutil.copymode(target, scratch)
        yield scratch
        os.replace(scratch, target)
    except OSError as error:
        raise HbstanError(f"Cannot write {path}: {error.strerror or error}.") from error
    finally:
        if scratch.exists():
            scratch.unlink()
