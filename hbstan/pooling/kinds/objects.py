"""The fit of objects in categories, given or discovered, with a table of counts for each feature."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from hbstan.arrays import Array, distinct
from hbstan.errors import DataError, OptionError, advice, check_between, option
from hbstan.mcmc.sampling import Settings
from hbstan.pooling.dirichlet.distributions import Distributions
from hbstan.pooling.dirichlet.hyperprior import Layout
from hbstan.pooling.dirichlet.options import check_declared
from hbstan.pooling.kinds import partitions
from hbstan.pooling.kinds.categories import discover_categories
from hbstan.pooling.kinds.fit import GroupedFit, KindOptions
from hbstan.pooling.kinds.sampler import Kinds
from hbstan.saving.codec import Record, record_of
from hbstan.tables import counts, frames, labels, measurements
from hbstan.tables.chunks import with_example
from hbstan.tables.counts import count_objects
from hbstan.tables.schema import Schema
from hbstan.tables.tally import Tally, add_each

MOST_UNLABELLED = 2000
# Below this many effective draws, an exemplar is too surprising to add by reweighting, and the model is refitted.
_ENOUGH_DRAWS = 100
Factors = list[tuple[Distributions, Any]]


@dataclass(frozen=True, kw_only=True, eq=False)
class ObjectsFit(GroupedFit):
    objects: list[Tally] | None = None  # when categories are discovered
    categories: Array | None = None

    def choose(self, candidates: Any, group: Any, exemplar: Any, kind: Any, options: KindOptions) -> pd.Series:
        frame, names = frames.as_rows(candidates), list(self.groups.names)
        by_row = group is None and exemplar is None and set(names) <= set(frame)
        if (group is None) == (exemplar is None) and not by_row:
            raise OptionError(f"Give the group of a fitted category, or {option('exemplar')} for a new one.")
        if not any(name in frame for name in self.features) or frame.empty:
            raise DataError(f"The candidates need rows, and at least one of the columns {self.features}.")
        contest, groups = labels.encode(frame, names) if by_row else (np.zeros(len(frame), dtype=np.intp), [group])
        features = frame.reindex(columns=self.features)
        first, position = distinct(contest, frames.distinct_rows(features)[1])
        matrix = self._comparable(features.iloc[first], contest[first])
        if exemplar is None:
            parts = self._factors(self.distributions(groups)[0], matrix)
        else:
            parts = self._exemplar_factors(frames.as_rows(exemplar), kind, matrix, options)
        logs = sum(source.object_log_probability(part, contest[first]) for source, part in parts)
        odds = np.exp(logs - pd.Series(logs).groupby(contest[first]).transform("max").to_numpy())[position]
        return pd.Series(odds / np.bincount(contest, odds)[contest], frame.index, name="probability")

    def _comparable(self, features: pd.DataFrame, contest: Array) -> sparse.csr_array:
        """A one at each candidate's levels, in the features that all its contest's candidates have."""
        matrix = self.aligned(self._tallies(features, np.arange(len(features))))
        complete = features.notna().groupby(contest).all().to_numpy()
        cells = matrix.tocoo()
        matrix.data *= complete[contest[cells.row], Layout.of(self.levels).table[cells.col]]
        matrix.eliminate_zeros()
        return matrix

    def _tallies(self, frame: pd.DataFrame, codes: Array) -> list[Tally]:
        groups = codes, pd.RangeIndex(codes.max(initial=0) + 1)
        return counts.count_features(frame.reindex(columns=self.features), groups, self.features)

    def _factors(self, source: Distributions, matrix: sparse.csr_array) -> Factors:
        """Given one kind and the categories, features are independent; averaging each alone has less noise."""
        if self.learns_kinds or self.objects is not None or (source.assignment is None and source.weight.shape[1] > 1):
            return [(source, matrix)]
        return [(source.table(table), matrix[:, source.layout.span(table)]) for table in range(source.layout.tables)]

    def _exemplar_factors(
        self, rows: pd.DataFrame, kind: Any, matrix: sparse.csr_array, options: KindOptions
    ) -> Factors:
        if not any(name in rows for name in self.features):
            raise DataError(f"The exemplar has none of the columns {self.features}.")
        seen = self._tallies(rows, np.zeros(len(rows), dtype=np.intp))
        parts = self._factors(self.new_groups(self.aligned(seen), kind), matrix)
        effective = min(1 / (source.membership() ** 2).sum() for source, _ in parts)
        if (
            effective >= min(_ENOUGH_DRAWS, len(self.kinds.values) / 10)
            or self.known_kinds is not None
            or kind is not None
        ):
            return parts
        size = len(self.groups)
        fitted = [Tally(pd.RangeIndex(size), each.levels, each.counts) for each in self.tallies]
        tallies = add_each([fitted, [Tally(pd.Index([size]), each.levels, each.counts) for each in seen]])
        other = _fit_tallies(self.columns | {"group": "group"}, tallies, None, options, self.settings)
        other.run.diagnostics.warn_if_failed()
        return other._factors(other.distributions([size])[0], matrix)

    def discovered(self) -> tuple[Array, pd.Index]:
        if self.objects is None or self.categories is None:
            raise OptionError("The categories were given. Fit with group=None to discover them.")
        return self.categories, self.objects[0].groups

    def fitted_to(self) -> str:
        size = (
            f"{len(self.groups):,} categories"
            if self.objects is None
            else f"{len(self.objects[0].groups):,} unlabelled objects"
        )
        return f"{size} with {len(self.tallies):,} features"

    def schema(self) -> Schema:
        return Schema("objects", self.columns, dict(zip(self.features, self.levels)), groups=self.groups)

    def stored(self) -> Record:
        record = super().stored()
        record["data"]["objects"] = None if self.objects is None else list(map(record_of, self.objects))
        record["posterior"]["categories"] = self.categories
        return record

    @classmethod
    def _fields_from(cls, record: Record) -> dict[str, Any]:
        objects = record["data"]["objects"] and [Tally(**each) for each in record["data"]["objects"]]
        return super()._fields_from(record) | {"objects": objects, "categories": record["posterior"]["categories"]}


def fit_objects(
    data: Any, group: Any, features: Any, kind: Any, options: KindOptions, settings: Settings
) -> ObjectsFit:
    data, example = with_example(data)
    features = frames.names_of(features) or [
        name for name in example.columns if name not in [*frames.names_of(group), kind]
    ]
    tallies, declared = count_objects(data, group, features, kind), check_declared(options.levels, features)
    for name, tally in zip(features, tallies):
        if name not in declared and measurements.is_measurement(tally, rows_per_code=0):
            raise DataError(
                f"Column {name!r} is a measurement, with {len(tally.levels):,} values such as "
                f"{frames.plain(tally.levels[0])!r}, and this model takes levels. Cut it into a few bins."
                + advice("If the values are labels, declare them in {}.", "levels")
            )
    columns, kinds = {"group": group, "features": features, "kind": kind}, None if kind is None else tallies[-1]
    return _fit_tallies(columns, tallies[: len(features)], kinds, options, settings)


def fit_more_objects(
    before: ObjectsFit, data: Any, changed: dict[str, Any], options: KindOptions, settings: Settings
) -> ObjectsFit:
    if frames.names_of(changed.get("features", before.features)) != before.features:
        raise OptionError("partial_fit needs the same features as the first fit.")
    more, size = count_objects(data, **(before.columns | changed)), len(before.features)
    if before.objects is None:
        tallies, kinds = add_each([before.tallies, more[:size]]), before.added_kinds(more[size:])
        return _fit_tallies(before.columns, tallies, kinds, options, settings)
    index = before.objects[0].groups.append(more[0].groups)
    index = index if index.is_unique else pd.RangeIndex(len(index), name="object")
    parts = (before.objects, index[: -len(more[0].groups)]), (more, index[-len(more[0].groups) :])
    tallies = add_each([[Tally(rows, each.levels, each.counts) for each in part] for part, rows in parts])
    return _fit_tallies(before.columns, tallies, None, options, settings)


def _fit_tallies(
    columns: dict[str, Any], tallies: list[Tally], kinds: Tally | None, options: KindOptions, settings: Settings
) -> ObjectsFit:
    levels = check_declared(options.levels, columns["features"])
    tallies = [counts.declared(tally, name, levels.get(name)) for tally, name in zip(tallies, columns["features"])]
    for name, tally in zip(columns["features"], tallies):
        if len(tally.groups) and not len(tally.levels):
            raise DataError(
                f"Column {name!r} has only missing values. Leave it out."
                + advice("To keep it, declare it in {}.", "levels")
            )
    if columns["group"] is None:
        return _discover(columns, tallies, options, settings)
    return ObjectsFit.learnt(columns, tallies, kinds, options, settings)


def _discover(columns: dict[str, Any], objects: list[Tally], options: KindOptions, settings: Settings) -> ObjectsFit:
    if options.kinds != 1 or columns["kind"] is not None or options.method != "nuts":
        raise OptionError(f"Discovering categories, without {option('group')}, needs one kind and the default method.")
    matrix = counts.side_by_side(objects)
    if matrix.shape[0] > MOST_UNLABELLED or matrix.shape[1] > 10 * MOST_UNLABELLED:
        raise DataError(
            f"Categories can be discovered among {MOST_UNLABELLED:,} objects with {10 * MOST_UNLABELLED:,} levels, "
            f"not {matrix.shape[0]:,} with {matrix.shape[1]:,}."
            + advice("If they have labels, name the column with {}.", "group")
        )
    concentration = check_between("category_concentration", options.category_concentration)
    prior = options.prior.over([tally.levels for tally in objects])
    values, categories, run = discover_categories(matrix, prior, concentration, settings, columns["features"])
    category = partitions.representative(categories)
    groups = pd.RangeIndex(1, category.max() + 2, name="category")
    partition = np.zeros(len(groups), dtype=np.intp)
    return ObjectsFit(
        run=run,
        settings=settings,
        columns=columns,
        tallies=[tally.regrouped(category, groups) for tally in objects],
        known_kinds=None,
        kinds=Kinds(values.taken((slice(None), None)), np.ones((len(values), 1)), partition[None]),
        partition=partition,
        objects=objects,
        categories=categories,
    )
