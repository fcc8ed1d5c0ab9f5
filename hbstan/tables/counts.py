"""Reduce tables of counts, and tables of objects with features, to tallies."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from hbstan.arrays import Array
from hbstan.errors import DataError, OptionError, advice, option
from hbstan.tables import frames, labels
from hbstan.tables.chunks import is_chunked, reduce_chunks
from hbstan.tables.tally import Tally, add_each

MOST_LEVELS = 100_000


def count_table(data: Any, group: Any = None, level: Any = None, count: Any = None, kind: Any = None) -> list[Tally]:
    """Groups by levels, from wide or long form; and groups by kinds, if `kind` names a column."""
    if level is None and count is not None or (level is not None and group is None):
        raise OptionError(
            f"Long form needs {option('group')} and {option('level')}, "
            f"and {option('count')} unless each row is one observation."
        )
    if sparse.issparse(data):
        return [_from_sparse(data)]
    if is_chunked(data) and group is None:
        raise OptionError("Data in chunks or partitions need group=, the column of labels.")

    def counted(frame: pd.DataFrame) -> list[Tally]:
        if group is None:
            if frame.index.names == [None] and frame.index.dtype.kind == "i" and frame.index.has_duplicates:
                raise DataError("Row numbers repeat in the index. Reset it, or name it if it holds group labels.")
            index = frame.index.set_names([name or "group" for name in frame.index.names]).to_frame()
            groups = labels.encode(index, list(index.columns))
        else:
            groups = labels.encode(frame, frames.names_of(group))
        kinds = [] if kind is None else [Tally.of(groups, labels.required(frames.column(frame, kind)))]
        if level is None:
            roles = [*frames.names_of(group), kind]
            return [_from_wide(frame.drop(columns=[name for name in roles if name in frame]), groups), *kinds]
        weight = None if count is None else frames.counts(frames.column(frame, count))
        return [Tally.of(groups, labels.required(frames.column(frame, level)), weight), *kinds]

    return reduce_chunks(data, counted, add_each)


def _from_wide(frame: pd.DataFrame, groups: tuple[Array, pd.Index]) -> Tally:
    values = frame.to_numpy()
    if values.dtype.kind not in "biuf" or not ((values >= 0) & (values < np.inf) & (values == np.floor(values))).all():
        try:
            values = np.column_stack([frames.counts(column) for _, column in frame.items()] or [values[:, :0]])
        except DataError as error:
            raise DataError(
                f"{error} Every column but {option('group')} and {option('kind')} must hold counts."
            ) from None
    rows = Tally(frame.index, frame.columns, sparse.csr_array(values.astype(float)))
    return rows.regrouped(*groups)


def _from_sparse(data: Any) -> Tally:
    counts = sparse.csr_array(data, dtype=float, copy=True)
    counts.sum_duplicates()
    counts.eliminate_zeros()
    bad = ~np.isfinite(counts.data) | (counts.data < 0) | (counts.data != np.floor(counts.data))
    if bad.any():
        cells, first = counts.tocoo(), np.argmax(bad)
        frames.counts(pd.Series(cells.data[[first]], cells.row[[first]], name=int(cells.col[first])))
    return Tally(pd.RangeIndex(counts.shape[0], name="group"), pd.RangeIndex(counts.shape[1]), counts)


def count_features(
    frame: pd.DataFrame, groups: tuple[Array, pd.Index], features: Sequence[Any], weight: Any = None
) -> list[Tally]:
    """Groups by levels for each feature. Missing values add nothing."""
    return [Tally.of(groups, labels.factorise(frames.column(frame, name)), weight) for name in features]


def declared(tally: Tally, name: Any, levels: Any) -> Tally:
    """The tally over the declared levels, or over its own in sorted order."""
    if levels is None:
        order = labels.level_order(tally.levels)
        return Tally(tally.groups, tally.levels[order], tally.counts[:, order])
    known = pd.Index(frames.names_of(levels), name=tally.levels.name, tupleize_cols=False)
    if known.has_duplicates or not len(known):
        raise OptionError(f"levels for {name!r} must be distinct, and there must be some.")
    return tally.relevelled(
        labels.locate(known, tally.levels, f"level of {name!r}:", advice("Declare it in {}.", "levels")), known
    )


def kind_codes(kinds: Tally) -> tuple[Array, pd.Index]:
    """Each group's one kind."""
    several = np.diff(kinds.counts.indptr) > 1
    if several.any():
        row = np.argmax(several)
        both = kinds.levels[kinds.counts[[row]].indices][:2].tolist()
        raise DataError(
            f"Column {kinds.levels.name!r} gives group {frames.plain(kinds.groups[row])!r} the kinds {both}. Keep one."
        )
    return kinds.counts.indices.astype(np.intp), kinds.levels


def side_by_side(tallies: Sequence[Tally]) -> sparse.csr_array:
    """The features' counts as one matrix, checked against the size limits."""
    for tally in tallies:
        if len(tally.levels) > MOST_LEVELS:
            raise DataError(
                f"Column {tally.levels.name!r} has {len(tally.levels):,} levels; the limit is {MOST_LEVELS:,}. "
                "If it is an identifier, leave it out; otherwise merge its rare levels."
            )
        frames.check_total(tally.counts.sum())
    if not len(tallies) or not len(tallies[0].groups):
        raise DataError("The data have no rows, or no columns to model.")
    return sparse.hstack([tally.counts for tally in tallies], format="csr")


def aligned(tallies: Sequence[Tally], features: Sequence[Any], levels: Sequence[pd.Index]) -> sparse.csr_array:
    """Other counts, over these levels. A lone table's feature is None."""
    parts = zip(tallies, features, levels, strict=True)
    return side_by_side([declared(tally, "the table" if name is None else name, known) for tally, name, known in parts])
