"""The container of every saved format: a zip of one JSON manifest and NumPy arrays. Nothing in it is executed."""

import datetime
import decimal
import io
import json
import math
import os
import tokenize
import uuid
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, fields
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from hbstan.errors import DataError, FormatError
from hbstan.paths import PathLike, replacing
from hbstan.version import __version__

FORMAT_VERSION = 2
Record = dict[str, Any]

_SMALL_BYTES = 2**24
_MOST_COMPRESSION = 300  # the level that `write` uses cannot reach this
# What zipfile, json, NumPy and pandas raise on content that makes no sense.
_DAMAGE = (
    zipfile.BadZipFile,
    zlib.error,
    tokenize.TokenError,
    EOFError,
    LookupError,
    ValueError,
    TypeError,
    AttributeError,
    ArithmeticError,
    RuntimeError,
    SyntaxError,
)

# Labels that are saved as text: type, writer, reader. Subclasses come before their parents.
_TEXT_TYPES: dict[str, tuple[type, Callable[[Any], str], Callable[[str], Any]]] = {
    "float": (float, str, float),
    "timestamp": (datetime.datetime, datetime.datetime.isoformat, pd.Timestamp),
    "date": (datetime.date, str, datetime.date.fromisoformat),
    "time": (datetime.time, str, datetime.time.fromisoformat),
    "timedelta": (datetime.timedelta, str, pd.Timedelta),
    "decimal": (decimal.Decimal, str, decimal.Decimal),
    "uuid": (uuid.UUID, str, uuid.UUID),
    "bytes": (bytes, bytes.hex, bytes.fromhex),
}


@dataclass(frozen=True)
class Named:
    """A model or a prior as plain values: what it is, and its fields."""

    name: str
    fields: Record


def record_of(value: Any) -> Record:
    """A small dataclass's fields, not copied. Their names are then part of the format."""
    return {each.name: getattr(value, each.name) for each in fields(value)}


def write(path: PathLike, model: Named) -> None:
    with replacing(path) as scratch, zipfile.ZipFile(scratch, "w") as archive:
        manifest = {"format": "hbstan", "format_version": FORMAT_VERSION, "written_by": __version__}
        text = json.dumps({**manifest, "model": _encode(model, archive)})
        archive.writestr("manifest.json", text, zipfile.ZIP_DEFLATED, compresslevel=1)


@contextmanager
def reading(path: PathLike) -> Iterator[tuple[int, Named]]:
    """A file's format and its model. If the block cannot make sense of them, that is a `FormatError` too."""
    try:
        with zipfile.ZipFile(path) as archive:
            manifest = _manifest(archive)
            if manifest["format"] != "hbstan":
                raise ValueError("another program wrote it")
            if manifest["format_version"] > FORMAT_VERSION:
                raise FormatError(
                    f"{path} has format {manifest['format_version']}, from hbstan {manifest['written_by']}; "
                    f"this version reads up to format {FORMAT_VERSION}. Upgrade hbstan."
                )
            yield manifest["format_version"], _decode(manifest["model"], archive)
    except FormatError:
        raise
    except OSError as error:
        raise FormatError(f"Cannot read {path}: {error.strerror or error}.") from error
    except _DAMAGE as error:
        raise FormatError(f"{path} is not an hbstan model, or is damaged or cut short ({error}).") from error


def _manifest(archive: zipfile.ZipFile) -> Any:
    """A member's stated size is as far as zipfile will inflate it, so checking that refuses a zip bomb cheaply."""
    member = archive.getinfo("manifest.json")
    on_disk = min(member.compress_size, os.path.getsize(archive.filename or ""))
    if member.file_size > max(_SMALL_BYTES, _MOST_COMPRESSION * on_disk):
        raise ValueError("its manifest is far too large")
    with archive.open(member) as file:
        return json.loads(file.read(member.file_size + 1))


def _array(archive: zipfile.ZipFile, name: str) -> np.ndarray:
    """The member is read whole before its header is believed, as only then is its checksum tested."""
    member = archive.getinfo(name)
    if member.compress_type != zipfile.ZIP_STORED and member.file_size > _SMALL_BYTES:
        raise ValueError(f"{name} is compressed")
    with archive.open(member) as file:
        content = io.BytesIO(
            file.read(min(member.file_size, _SMALL_BYTES + os.path.getsize(archive.filename or "")) + 1)
        )
    is_first_version = np.lib.format.read_magic(content) == (1, 0)
    read_header = np.lib.format.read_array_header_1_0 if is_first_version else np.lib.format.read_array_header_2_0
    shape, _, dtype = read_header(content)
    if not dtype.itemsize or math.prod(shape) * dtype.itemsize != member.file_size - content.tell():
        raise ValueError(f"{name} is not the size that it states")
    content.seek(0)
    return np.lib.format.read_array(content, allow_pickle=False)


def _encode(value: Any, archive: zipfile.ZipFile) -> Any:
    if isinstance(value, np.generic):
        value = value.item()
    if value is None or isinstance(value, str | int) or (isinstance(value, float) and math.isfinite(value)):
        return value
    if isinstance(value, list):
        return value if set(map(type, value)) <= {str} else [_encode(each, archive) for each in value]
    if isinstance(value, np.ndarray) and value.dtype != object:
        name = f"arrays/{len(archive.filelist)}.npy"
        with archive.open(name, "w", force_zip64=True) as member:
            np.save(member, value, allow_pickle=False)
        return {"array": name}
    if isinstance(value, dict) and all(type(name) is str for name in value):
        return {"fields": {name: _encode(each, archive) for name, each in value.items()}}
    tag, parts = _parts(value)
    return {tag: _encode(parts, archive)}


def _parts(value: Any) -> tuple[str, Any]:
    if value is pd.NA or value is pd.NaT:
        return "float", "nan"
    match value:
        case Named():
            return "object", [value.name, value.fields]
        case dict():
            return "dict", [list(item) for item in value.items()]
        case tuple():
            return "tuple", list(value)
        case range():
            return "range", [value.start, value.stop, value.step]
        case np.ndarray():
            return "objects", [list(value.shape), value.ravel().tolist()]
        case sparse.csr_array():
            return "sparse", [value.data, value.indices, value.indptr, list(value.shape)]
        case pd.MultiIndex():
            return "multi_index", [list(value.levels), list(value.codes), list(value.names)]
        case pd.CategoricalIndex():
            return "categorical", [value.codes, value.categories, value.ordered, value.name]
        case pd.Index():
            plain = isinstance(value.dtype, np.dtype) and value.dtype != object
            return "index", [value.to_numpy() if plain else value.tolist(), str(value.dtype), value.name]
        case pd.Series():
            return "series", [pd.Index(value, tupleize_cols=False), value.index]
        case pd.DataFrame():
            columns = [pd.Index(column, tupleize_cols=False) for _, column in value.items()]
            return "frame", [columns, value.index, value.columns]
        case pd.Interval():
            return "interval", [value.left, value.right, value.closed]
        case pd.Period():
            return "period", [str(value), value.freqstr]
    for tag, (kind, to_text, _) in _TEXT_TYPES.items():
        if isinstance(value, kind):
            return tag, to_text(value)
    raise DataError(f"Cannot save {value!r} of type {type(value).__name__}. Convert such labels to text.")


def _index(values: Any, dtype: str, name: Any) -> pd.Index:
    try:
        kind = pd.api.types.pandas_dtype(dtype)
    except TypeError, NotImplementedError:
        kind = None  # pandas cannot parse the names that it gives some Arrow types and time zones
    return pd.Index(values, dtype=kind, name=name, tupleize_cols=False)


_BUILDERS: dict[str, Callable[..., Any]] = {
    "object": Named,
    "dict": lambda *items: dict(items),
    "tuple": lambda *items: items,
    "range": range,
    "objects": lambda shape, items: np.fromiter(items, object, len(items)).reshape(shape),
    "sparse": lambda data, indices, starts, shape: sparse.csr_array((data, indices, starts), tuple(shape)),
    "multi_index": lambda levels, codes, names: pd.MultiIndex(levels, codes, names=names),
    "categorical": lambda codes, levels, ordered, name: pd.Index(
        pd.Categorical.from_codes(codes, levels, ordered), name=name
    ),
    "index": _index,
    "series": lambda values, index: pd.Series(values, index),
    "frame": lambda values, index, names: pd.DataFrame(dict(enumerate(values)), index).set_axis(names, axis=1),
    "interval": pd.Interval,
    "period": pd.Period,
}


def _decode(value: Any, archive: zipfile.ZipFile) -> Any:
    if isinstance(value, list):
        return [_decode(each, archive) if isinstance(each, list | dict) else each for each in value]
    if not isinstance(value, dict):
        return value
    ((tag, parts),) = value.items()
    if tag == "array":
        return _array(archive, parts)
    if tag == "fields":
        return {name: _decode(each, archive) for name, each in parts.items()}
    return _TEXT_TYPES[tag][2](parts) if tag in _TEXT_TYPES else _BUILDERS[tag](*_decode(parts, archive))
