"""Reduce a table of objects with features to tallies: by category, or one by one where the category is not given."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from hbstan.arrays import spans
from hbstan.errors import DataError, OptionError, advice, option
from hbstan.tables import counts, frames, labels
from hbstan.tables.chunks import reduce_chunks
from hbstan.tables.tally import Tally, add, add_each

MOST_UNLABELLED = 2000


@dataclass(frozen=True)
class Objects:
    """Each list has a tally per feature, or is empty if there are no such objects."""

    labelled: list[Tally]  # by category
    sizes: Tally | None  # those categories' numbers of objects, in one column
    kinds: Tally | None  # their known kinds
    unlabelled: list[Tally]  # by object

    def __post_init__(self) -> None:
        if self.unlabelled and len(self.unlabelled[0].groups) > MOST_UNLABELLED:
            raise DataError(
                f"Categories can be discovered among {MOST_UNLABELLED:,} objects, and there are more with no label."
                + advice("Give their labels in the column named by {}, or remove those rows.", "group")
            )

    def together(self) -> list[Tally]:
        """Each feature's levels and counts, over all the objects."""
        parts = [part for part in (self.labelled, self.unlabelled) if part]
        return add_each([[replace(tally, groups=pd.RangeIndex(len(tally.groups))) for tally in part] for part in parts])

    def over(self, features: Sequence[Any], declared: dict[Any, Any]) -> Objects:
        """With each feature's declared levels, or else with all that it has, in order."""
        levels = [
            counts.declared(each, name, declared.get(name)).levels for each, name in zip(self.together(), features)
        ]
        for name, own in zip(features, levels):
            if not len(own):
                raise DataError(
                    f"Column {name!r} has only missing values. Leave it out."
                    + advice("To keep it, declare it in {}.", "levels")
                )
        labelled, unlabelled = (
            [each.relevelled(labels.find(own, each.levels), own) for each, own in zip(part, levels)]
            for part in (self.labelled, self.unlabelled)
        )
        return replace(self, labelled=labelled, unlabelled=unlabelled)


def count_objects(data: Any, group: Any, features: Any, kind: Any) -> Objects:
    if group is None and kind is not None:
        raise OptionError(f"Known kinds are those of categories, so {option('kind')} needs {option('group')}.")
    names, features = frames.names_of(group), frames.names_of(features)

    def counted(frame: pd.DataFrame) -> Objects:
        lacks_label = np.full(len(frame), group is None)
        if len(names) == 1 and kind is None:
            lacks_label = frames.column(frame, names[0]).isna().to_numpy()
        unlabelled = []
        if lacks_label.any():
            rows = (frame.index if frame.index.is_unique else pd.RangeIndex(len(frame)))[lacks_label]
            unlabelled = counts.count_features(frame[lacks_label], (np.arange(len(rows)), rows), features)
            frame = frame[~lacks_label]
        if not len(frame):
            return Objects([], None, None, unlabelled)
        groups = labels.encode(frame, names)
        sizes = Tally.of(groups, (np.zeros(len(frame), dtype=np.intp), pd.RangeIndex(1)))
        kinds = None if kind is None else Tally.of(groups, labels.required(frames.column(frame, kind)))
        return Objects(counts.count_features(frame, groups, features), sizes, kinds, unlabelled)

    return reduce_chunks(data, counted, add_objects)


def add_objects(parts: Sequence[Objects]) -> Objects:
    sizes, kinds = [part.sizes for part in parts if part.sizes], [part.kinds for part in parts if part.kinds]
    return Objects(
        add_each([part.labelled for part in parts if part.labelled]),
        add(sizes) if sizes else None,
        add(kinds) if kinds else None,
        _stacked([part.unlabelled for part in parts if part.unlabelled]),
    )


def _stacked(parts: list[list[Tally]]) -> list[Tally]:
    """Objects keep their rows' labels, unless those repeat."""
    if len(parts) < 2:
        return parts[0] if parts else []
    index = parts[0][0].groups.append([part[0].groups for part in parts[1:]])
    index = index if index.is_unique else pd.RangeIndex(len(index), name="object")
    own_rows = spans([len(part[0].groups) for part in parts])
    return add_each([[replace(tally, groups=index[rows]) for tally in part] for part, rows in zip(parts, own_rows)])
