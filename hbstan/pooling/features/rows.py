"""Training rows of categorical features, which may come in chunks, and the levels or bins of each feature."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from hbstan.arrays import Array
from hbstan.classification.samples import (
    class_codes,
    feature_frame,
    feature_names,
    is_name,
    matched,
    roles,
    row_weights,
    training_data,
)
from hbstan.errors import OptionError, check_choice, check_whole
from hbstan.mcmc.draws import Run
from hbstan.mcmc.sampling import Settings
from hbstan.pooling.dirichlet.hyperparameters import Hyperparameters, fit_hyperparameters
from hbstan.pooling.dirichlet.hyperprior import Hyperprior
from hbstan.pooling.dirichlet.names import parameter_names
from hbstan.pooling.dirichlet.options import CountPrior, check_declared
from hbstan.saving.codec import Record, record_of
from hbstan.tables import bins, counts, frames, labels, measurements
from hbstan.tables.chunks import is_chunked, is_dask, reduce_chunks, with_example
from hbstan.tables.schema import Schema, Task
from hbstan.tables.tally import Tally, add

type Counter[T] = Callable[[pd.DataFrame, tuple[Array, pd.Index], Array], T]


@dataclass(frozen=True)
class TableOptions:
    prior: CountPrior
    levels: Any
    bins: Any
    method: str
    estimate: str = "posterior"

    def learn(
        self, matrix: sparse.csr_array, tables: Sequence[Any], levels: Sequence[pd.Index], settings: Settings
    ) -> tuple[Hyperparameters, Run]:
        """For maximum likelihood the prior is not used, and nothing is sampled."""
        check_choice("estimate", self.estimate, ("posterior", "map", "ml"))
        check_choice("method", self.method, ("auto", "nuts", "empirical_bayes"))
        prior = Hyperprior.of_pseudocounts(levels, 1) if self.estimate == "ml" else self.prior.over(levels)
        return fit_hyperparameters(matrix, prior, self.method, settings, parameter_names(tables, levels))


@dataclass(frozen=True)
class FeatureColumns:
    features: list[Any]
    categorical: list[Any]  # columns whose dtype says that they are categories
    sketches: dict[Any, Tally] = field(default_factory=dict)  # by binned feature; one that has none keeps its bins

    def discretised(
        self, new: Sequence[Tally], known: Sequence[Tally] | None, options: TableOptions, can_split_bins: bool = True
    ) -> tuple[FeatureColumns, list[Tally]]:
        """Each feature's `known` and new counts together, over its final levels: declared, binned, or as seen."""
        declared = check_declared(options.levels, self.features)
        most = None if options.bins is None else check_whole("bins", options.bins, 2)
        final, sketches = [], {}
        for position, (name, tally) in enumerate(zip(self.features, new)):
            old = known[position] if known else None
            if old is None or not bins.is_binned(old.levels):
                tally = add([old, tally]) if old is not None and old.counts.nnz else tally
                tally, scale = self._levelled(name, tally, declared.get(name), most)
            elif most is not None and name in self.sketches:
                tally, scale = bins.extended(old, self.sketches[name], tally, most, can_split_bins)
            else:
                tally, scale = add([old, bins.into_bins(tally, old.levels)]), None
            if scale is not None:
                sketches[name] = bins.sketched(scale, tally.levels)
            final.append(tally)
        return replace(self, sketches=sketches), final

    def _levelled(self, name: Any, tally: Tally, declared: Any, most: int | None) -> tuple[Tally, Tally | None]:
        """The tally over its levels and, if these are bins, over its values."""
        if declared is None and not len(tally.levels):  # every value is missing
            return Tally(tally.groups, pd.Index(["(none)"]), sparse.csr_array((len(tally.groups), 1))), None
        if declared is None and most is not None and name not in self.categorical:
            if measurements.is_measurement(tally):
                scale = bins.on_a_scale(tally)
                return bins.into_bins(scale, bins.quantile_bins(scale, most)), scale
            measurements.check_labels(tally)
        return counts.declared(tally, name, declared), None

    def unbinned(self, levels: Sequence[pd.Index]) -> dict[Any, pd.Index]:
        return {name: each for name, each in zip(self.features, levels) if not bins.is_binned(each)}

    def binning_note(self, levels: Sequence[pd.Index]) -> str:
        binned = [repr(name) for name, each in zip(self.features, levels) if bins.is_binned(each)]
        return f", with {', '.join(binned[:5])}{' and others' * (len(binned) > 5)} cut into bins" if binned else ""

    def schema(self, task: Task, levels: Sequence[pd.Index]) -> Schema:
        return Schema(task, {"features": self.features}, dict(zip(self.features, levels)))

    def stored(self) -> Record:
        return record_of(self) | {"sketches": {name: record_of(sketch) for name, sketch in self.sketches.items()}}

    @staticmethod
    def restored(data: Record) -> FeatureColumns:
        sketches = {name: Tally(**sketch) for name, sketch in data["sketches"].items()}
        return FeatureColumns(data["features"], data["categorical"], sketches)


@dataclass(frozen=True)
class TrainingRows:
    data: Any  # a frame, or chunks
    y: Any
    sample_weight: Any
    columns: FeatureColumns
    has_classes: bool

    @staticmethod
    def of(X: Any, y: Any, sample_weight: Any, known: FeatureColumns | None, has_classes: bool = True) -> TrainingRows:
        """The columns are those of the data, unless they are `known` from an earlier fit."""
        if is_dask(X):
            series = {name: value for name, value in (("(y)", y), ("(weight)", sample_weight)) if is_dask(value)}
            X = X.assign(**series)
            y = "(y)" if is_dask(y) else y
            sample_weight = "(weight)" if is_dask(sample_weight) else sample_weight
        if is_chunked(X) and any(value is not None and not is_name(value) for value in (y, sample_weight)):
            raise OptionError("With data in chunks or partitions, y and sample_weight must name columns.")
        X, example = with_example(X if is_chunked(X) else feature_frame(X))
        columns = known or FeatureColumns(feature_names(example, y, sample_weight), frames.category_columns(example))
        return TrainingRows(X, y, sample_weight, columns, has_classes)

    def reduce[T](self, count: Counter[T], combine: Callable[[Sequence[T]], T]) -> T:
        """`count(features, classes, weights)` on each chunk's rows that have any weight, added up."""
        without_data = replace(self, data=None)  # which is sent to Dask's workers
        return reduce_chunks(self.data, lambda chunk: count(*without_data._split(chunk)), combine)

    def _split(self, chunk: pd.DataFrame) -> tuple[pd.DataFrame, tuple[Array, pd.Index], Array]:
        weight, one_class = row_weights(self.sample_weight, chunk), (np.zeros(len(chunk), np.intp), pd.RangeIndex(1))
        codes, classes = class_codes(self.y, chunk) if self.has_classes else one_class
        frame = matched(chunk.drop(columns=roles(self.y, self.sample_weight)), self.columns.features)
        if (weight == 0).any():
            used, codes = np.unique(codes[weight > 0], return_inverse=True)
            frame, classes, weight = frame[weight > 0], classes[used], weight[weight > 0]
        return frame, (codes, classes), weight

    def to_keep(self) -> dict[str, Any] | None:
        """Only rows that came whole can be kept."""
        if not isinstance(self.data, pd.DataFrame):
            return None
        return training_data(self.data, self.columns.features, self.y, self.sample_weight)


def all_classes(seen: pd.Index, declared: Any) -> pd.Index:
    """In sorted order, with any that `partial_fit` was told of but has not seen."""
    if declared is not None:
        declared = pd.Index(frames.names_of(declared)).unique()
        unseen = declared[labels.find(seen, declared) < 0]
        seen = seen.append(unseen).rename(seen.name) if len(unseen) else seen
    return seen[labels.sort_order(seen)]
