"""What the estimators of categorical features share: reading rows in chunks, choosing levels, learning tables."""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import numpy as np
import pandas as pd
from scipy import sparse

from hbstan.analysis.distributions import Distributions
from hbstan.arrays import Array
from hbstan.errors import OptionError, check_choice, check_whole
from hbstan.inference.dirichlet import Hyperparameters, fit_hyperparameters
from hbstan.inference.hyperprior import Hyperprior, Layout
from hbstan.models.counts import CountModel, check_declared, parameter_names
from hbstan.models.estimator import Estimator
from hbstan.tables import bins, counts, frames, labels, measurements
from hbstan.tables.chunks import is_chunked, is_dask, reduce_chunks, with_example
from hbstan.tables.samples import class_codes, feature_frame, is_name, roles, row_weights
from hbstan.tables.tally import Tally, add

T = TypeVar("T")
Counter = Callable[[pd.DataFrame, tuple[Array, pd.Index], Array], T]


class CategoricalEstimator(CountModel, Estimator):
    levels: Any
    bins: int | None
    method: str
    hyperparameters_: Hyperparameters
    unbinned_: list[Any]  # columns whose dtype says that they are categories
    sketches_: dict[Any, Tally] = {}  # by binned feature; models saved without them keep their bins
    _has_target = True
    _can_split_bins = True

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags

    def _open(self, X: Any, y: Any, sample_weight: Any, first: bool) -> tuple[Any, Any, Any]:
        """The data as a frame or as chunks, noting its columns if this is the first fit."""
        if is_dask(X):
            series = {name: value for name, value in (("(y)", y), ("(weight)", sample_weight)) if is_dask(value)}
            X = X.assign(**series)
            y = "(y)" if is_dask(y) else y
            sample_weight = "(weight)" if is_dask(sample_weight) else sample_weight
        if is_chunked(X) and any(value is not None and not is_name(value) for value in (y, sample_weight)):
            raise OptionError("With data in chunks or partitions, y and sample_weight must name columns.")
        X, example = with_example(X if is_chunked(X) else feature_frame(X))
        if first:
            self._name_features([name for name in example.columns if name not in roles(y, sample_weight)])
            self.unbinned_ = frames.category_columns(example)
        return X, y, sample_weight

    def _reduce(
        self, data: Any, y: Any, sample_weight: Any, count: Counter[T], combine: Callable[[Sequence[T]], T]
    ) -> T:
        """`count(features, classes, weights)` on each chunk's rows that have any weight, added up."""

        def counted(chunk: pd.DataFrame) -> T:
            weight = row_weights(sample_weight, chunk)
            codes, classes = (
                class_codes(y, chunk) if self._has_target else (np.zeros(len(chunk), np.intp), pd.RangeIndex(1))
            )
            frame = self._matched(chunk.drop(columns=roles(y, sample_weight)))
            if (weight == 0).any():
                used, codes = np.unique(codes[weight > 0], return_inverse=True)
                frame, classes, weight = frame[weight > 0], classes[used], weight[weight > 0]
            return count(frame, (codes, classes), weight)

        return reduce_chunks(data, counted, combine)

    def _all_classes(self, seen: pd.Index, declared: Any) -> pd.Index:
        """In sorted order, with any that `partial_fit` was told of but has not seen."""
        if declared is not None:
            declared = pd.Index(frames.names_of(declared)).unique()
            unseen = declared[labels.find(seen, declared) < 0]
            seen = seen.append(unseen).rename(seen.name) if len(unseen) else seen
        return seen[labels.sort_order(seen)]

    def _discretised(self, new: Sequence[Tally], known: Sequence[Tally] | None) -> list[Tally]:
        """Each feature's `known` and new counts together, over its final levels: declared, binned, or as seen."""
        declared = check_declared(self.levels, self.features_)
        most = None if self.bins is None else check_whole("bins", self.bins, 2)
        final, sketches = [], {}
        for position, (name, tally) in enumerate(zip(self.features_, new)):
            old = known[position] if known else None
            if old is not None and bins.is_binned(old.levels):
                tally, scale = self._added_to_bins(name, old, tally, most)
            else:
                tally = add([old, tally]) if old is not None and old.counts.nnz else tally
                tally, scale = self._levelled(name, tally, declared.get(name), most)
            if scale is not None:
                sketches[name] = bins.sketched(scale, tally.levels)
            final.append(tally)
        self.sketches_ = sketches
        return final

    def _added_to_bins(self, name: Any, old: Tally, new: Tally, most: int | None) -> tuple[Tally, Tally | None]:
        if most is None or name not in self.sketches_:
            return add([old, bins.into_bins(new, old.levels)]), None
        return bins.extended(old, self.sketches_[name], new, most, self._can_split_bins)

    def _levelled(self, name: Any, tally: Tally, declared: Any, most: int | None) -> tuple[Tally, Tally | None]:
        """The tally over its levels and, if these are bins, over its values."""
        if declared is None and not len(tally.levels):  # every value is missing
            return Tally(tally.groups, pd.Index(["(none)"]), sparse.csr_array((len(tally.groups), 1))), None
        if declared is None and most is not None and name not in self.unbinned_:
            if measurements.is_measurement(tally):
                scale = bins.on_a_scale(tally)
                return bins.into_bins(scale, bins.quantile_bins(scale, most)), scale
            measurements.check_labels(tally)
        return counts.declared(tally, name, declared), None

    def _levels(self) -> list[pd.Index]:
        raise NotImplementedError

    def _unbinned_levels(self) -> dict[Any, pd.Index]:
        return {name: levels for name, levels in zip(self.features_, self._levels()) if not bins.is_binned(levels)}

    def _learn(
        self, matrix: sparse.csr_array, tables: Sequence[Any], levels: Sequence[pd.Index], skip: bool = False
    ) -> None:
        """With `skip`, as for maximum likelihood, the prior is not used and nothing is sampled."""
        check_choice("method", self.method, ("auto", "nuts", "empirical_bayes"))
        prior = Hyperprior.of_pseudocounts(levels, 1) if skip else self._hyperprior(levels)
        names = parameter_names(tables, levels)
        self.hyperparameters_, self.run_ = fit_hyperparameters(matrix, prior, self.method, self._start(), names)

    def _over(self, matrix: sparse.csr_array, levels: Sequence[pd.Index]) -> Distributions:
        return Distributions.of_one_kind(Layout.of(levels), matrix, self.hyperparameters_)

    def _binning_note(self, levels: Sequence[pd.Index]) -> str:
        binned = [repr(name) for name, each in zip(self.features_, levels) if bins.is_binned(each)]
        return f", with {', '.join(binned[:5])}{' and others' * (len(binned) > 5)} cut into bins" if binned else ""
