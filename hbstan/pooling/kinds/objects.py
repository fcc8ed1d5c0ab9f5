"""The fit of objects in categories, given or discovered, with a table of counts for each feature."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from hbstan.arrays import Array, distinct
from hbstan.errors import DataError, OptionError, advice, check_whole, option
from hbstan.mcmc.sampling import Settings
from hbstan.pooling.dirichlet.distributions import Distributions
from hbstan.pooling.dirichlet.hyperprior import Layout
from hbstan.pooling.dirichlet.options import check_declared
from hbstan.pooling.kinds.discovery import Discovery, discover
from hbstan.pooling.kinds.fit import GroupedFit
from hbstan.pooling.kinds.options import KindOptions
from hbstan.saving.codec import Record, record_of
from hbstan.tables import counts, frames, labels, measurements
from hbstan.tables.chunks import with_example
from hbstan.tables.objects import Objects, add_objects, count_objects
from hbstan.tables.schema import Schema
from hbstan.tables.tally import Tally

Factors = list[tuple[Distributions, Any]]


@dataclass(frozen=True, kw_only=True, eq=False)
class ObjectsFit(GroupedFit):
    sizes: Array | None = None  # of the labelled categories
    objects: list[Tally] | None = None  # those with no label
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
            parts = self._factors(self._posterior_of(groups)[0], matrix)
        else:
            parts = self._exemplar_factors(frames.as_rows(exemplar), kind, matrix, options)
        logs = sum(source.object_log_probability(part, contest[first]) for source, part in parts)
        odds = np.exp(logs - pd.Series(logs).groupby(contest[first]).transform("max").to_numpy())[position]
        return pd.Series(odds / np.bincount(contest, odds)[contest], frame.index, name="probability")

    def _comparable(self, features: pd.DataFrame, contest: Array) -> sparse.csr_array:
        """A one at each candidate's levels, in the features that all its contest's candidates have."""
        matrix = self._counted(features, np.arange(len(features)))
        complete = features.notna().groupby(contest).all().to_numpy()
        cells = matrix.tocoo()
        matrix.data *= complete[contest[cells.row], Layout.of(self.levels).table[cells.col]]
        matrix.eliminate_zeros()
        return matrix

    def _counted(self, frame: pd.DataFrame, codes: Array) -> sparse.csr_array:
        groups = codes, pd.RangeIndex(codes.max(initial=0) + 1)
        return self.aligned(counts.count_features(frame.reindex(columns=self.features), groups, self.features))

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
        seen = self._counted(rows, np.zeros(len(rows), dtype=np.intp))
        named = rows.filter(self.groups.names[:-1]).drop_duplicates()
        if named.size > named.shape[1]:
            raise DataError(f"The exemplar is one category, so its rows must agree in {named.columns.tolist()}.")
        [(_, new)] = self.new_groups(seen, kind, named[:1])
        parts = self._factors(new, matrix)
        if all(source.has_enough_draws() for source, _ in parts) or self.known_kinds is not None or kind is not None:
            return parts
        if self.objects is None:
            return self._factors(self.with_new_groups(seen, named[:1], options), matrix)
        return self._factors(self._rediscovered_with(seen, options), matrix)

    def _rediscovered_with(self, exemplar: sparse.csr_array, options: KindOptions) -> Distributions:
        """From another fit, in which the exemplar is a labelled category that no other object may join."""
        sizes = np.append([] if self.sizes is None else self.sizes, 0)
        groups = pd.RangeIndex(len(sizes))
        labelled = self._as_tallies(groups, self.matrix[: len(sizes) - 1], exemplar)
        objects = replace(self.as_objects(), labelled=labelled, sizes=_as_tally(sizes, groups))
        other = _fit_counted(self.columns, objects, options, self.settings)
        other.run.diagnostics.warn_if_failed()
        return other.distributions([groups[-1]])[0]

    @property
    def _has_labels(self) -> bool:
        return self.objects is None or self.sizes is not None

    def as_objects(self) -> Objects:
        if not self._has_labels or not len(self.groups):
            return Objects([], None, None, self.objects or [])
        sizes = self.sizes
        if sizes is None:  # format 1 did not keep them
            sizes = np.max([tally.counts.sum(axis=1) for tally in self.tallies], axis=0)
        return Objects(self.tallies, _as_tally(sizes, self.groups), self.known_kinds, self.objects or [])

    def discovery(self) -> Discovery:
        if self.objects is None or self.categories is None:
            raise OptionError("The categories were given. Fit with group=None to discover them.")
        return Discovery(self.objects, self.categories, self.groups if self._has_labels else pd.Index([]))

    def check(self) -> pd.DataFrame:
        if self.objects is None or self._has_labels:
            return super().check()
        return self.discovery().check(self.distributions()[0], self.settings.seed)

    def _posterior_of(self, groups: Any) -> tuple[Distributions, pd.Index]:
        source, wanted = self.distributions(groups)
        if self.objects is None or not self._has_labels:
            return source, wanted
        return self.discovery().added_to(source, labels.find(self.groups, wanted)), wanted

    def _kind_counts(self, min_share: float | None) -> Array:
        if self.objects is None or min_share is not None or not self.learns_kinds:
            return super()._kind_counts(min_share)
        return np.count_nonzero(self.kinds.weight[:, :-1], axis=1)  # of all of a draw's categories

    def outcomes(self) -> pd.Series:
        if self.objects is not None:
            raise OptionError("Models leave out a category at a time, so every object needs a label to be compared.")
        return super().outcomes()

    def fitted_to(self) -> str:
        parts = [f"{len(self.groups):,} categories"] * self._has_labels
        parts += [] if self.objects is None else [f"{len(self.objects[0].groups):,} unlabelled objects"]
        return f"{' and '.join(parts)} with {len(self.tallies):,} features"

    def schema(self) -> Schema:
        return Schema("objects", self.columns, dict(zip(self.features, self.levels)), groups=self.groups)

    def stored(self) -> Record:
        record = super().stored()
        record["data"]["sizes"] = self.sizes
        record["data"]["objects"] = None if self.objects is None else list(map(record_of, self.objects))
        record["posterior"]["categories"] = self.categories
        return record

    @classmethod
    def _fields_from(cls, record: Record) -> dict[str, Any]:
        data = record["data"]
        objects = data["objects"] and [Tally(**each) for each in data["objects"]]
        own = {"sizes": data.get("sizes"), "objects": objects, "categories": record["posterior"]["categories"]}
        return super()._fields_from(record) | own


def _as_tally(sizes: Array, groups: pd.Index) -> Tally:
    return Tally(groups, pd.RangeIndex(1), sparse.csr_array(sizes[:, None] * 1.0))


def attended(features: list[Any], options: KindOptions, settings: Settings) -> list[Any]:
    """The features that this learner notices."""
    if options.attention is None or check_whole("attention", options.attention) >= len(features):
        return features
    return [features[each] for each in np.sort(settings.rng(40).choice(len(features), options.attention, False))]


def fit_objects(
    data: Any, group: Any, features: Any, kind: Any, options: KindOptions, settings: Settings
) -> ObjectsFit:
    if data is None:
        offered = frames.names_of(features) or list(options.levels or [])
    else:
        data, example = with_example(data)
        roles = [*frames.names_of(group), kind]
        offered = frames.names_of(features) or [name for name in example.columns if name not in roles]
    declared, features = check_declared(options.levels, offered), attended(offered, options, settings)
    options = options.for_features(offered)
    options.prior.check_features()
    columns = {"group": group, "features": features, "kind": kind}
    if data is None:
        if not features or not set(features) <= set(declared):
            raise OptionError(f"A fit with no data needs {option('levels')} for every feature.")
        fit = ObjectsFit.of_no_data(columns, [declared[name] for name in features], options, settings)
    else:
        objects = count_objects(data, group, features, kind)
        refuse_measurements(objects, features, declared)
        fit = _fit_counted(columns, objects, options, settings)
    if len(features) == len(offered):
        return fit
    note = f"This learner attends to {len(features)} of the {len(offered)} features. Another seed is another learner."
    return replace(fit, run=fit.run.with_note(note))


def refuse_measurements(objects: Objects, features: list[Any], declared: dict[Any, Any]) -> None:
    for name, tally in zip(features, objects.together()):
        if name not in declared and measurements.is_measurement(tally, rows_per_code=0):
            raise DataError(
                f"Column {name!r} is a measurement, with {len(tally.levels):,} values such as "
                f"{frames.plain(tally.levels[0])!r}, and this model takes levels. Cut it into a few bins."
                + advice("If the values are labels, declare them in {}.", "levels")
            )


def fit_more_objects(
    before: ObjectsFit, data: Any, changed: dict[str, Any], options: KindOptions, settings: Settings
) -> ObjectsFit:
    asked = frames.names_of(changed.get("features", before.features))
    if attended(asked, options, before.settings) != before.features:
        raise OptionError("partial_fit needs the same features as the first fit.")
    given = before.columns | changed | {"features": before.features}
    old, more = before.as_objects(), count_objects(data, **given)
    if old.labelled:
        before.check_kinds_are_given_again(more.kinds is not None)
    columns = before.columns if old.labelled else given
    return _fit_counted(columns, add_objects([old, more]), options, settings)


def _fit_counted(columns: dict[str, Any], objects: Objects, options: KindOptions, settings: Settings) -> ObjectsFit:
    if not objects.labelled and not objects.unlabelled:
        raise DataError("The data have no rows, or no columns to model.")
    objects = objects.over(columns["features"], options.levels or {})
    sizes = objects.sizes.counts.sum(axis=1) if objects.sizes else None
    if not objects.unlabelled:
        return replace(ObjectsFit.learnt(columns, objects.labelled, objects.kinds, options, settings), sizes=sizes)
    tallies, learnt, categories = discover(objects, columns["features"], options, settings)
    return ObjectsFit(
        settings=settings,
        columns=columns,
        tallies=tallies,
        known_kinds=None,
        sizes=sizes,
        objects=objects.unlabelled,
        categories=categories,
        **record_of(learnt),
    )
