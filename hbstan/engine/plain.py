"""The textbook programs in `stan/plain`."""

from pathlib import Path
from typing import Any, NamedTuple, NoReturn

import numpy as np
from scipy import sparse

from hbstan.arrays import Array
from hbstan.errors import OptionError
from hbstan.paths import bundled

_MOST_CELLS = 100_000_000


class PlainProgram(NamedTuple):
    program: Path
    data: dict[str, Any]


def no_twin(what: str) -> NoReturn:
    raise OptionError(f"There is no plain Stan program for {what}. The nearest to adapt is in {_folder()}.")


def _folder() -> Path:
    return bundled("stan") / "plain"


def plain_program(name: str, **data: Any) -> PlainProgram:
    return PlainProgram(_folder() / f"{name}.stan", data)


def whole_counts(counts: Array | sparse.csr_array) -> Array:
    if np.prod(counts.shape, dtype=float) > _MOST_CELLS:
        no_twin(f"a table of over {_MOST_CELLS:,} cells")
    counts = counts.toarray() if isinstance(counts, sparse.csr_array) else counts
    if (counts % 1 != 0).any() or counts.max() >= 2**31:
        no_twin("counts that are fractional, or too large for Stan's integers")
    return counts.astype(np.int64)
