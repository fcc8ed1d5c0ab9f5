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
from hbstan.tables import bins
from hbstan.tables.chunks import is_chunked, is_dask, reduce_chunks, with_example
from hbstan.tables.samples import class_codes, feature_frame, roles, row_weights
from hbstan.tables.tally import Tally

T = TypeVar("T")
Counter = Callable[[pd.DataFrame, tuple[Array, pd.Index], Array], T]


class CategoricalEstimator(CountModel, Estimator):
    levels: Any
    bins: int | None
    method: str
    hyperparameters_: Hyperparameters
    unbinned_: list[Any]  # columns whose dtype says that they are categories
    _has_target = True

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
        if is_chunked(X) and any(value is not None and not isinstance(value, str) for value in (y, sample_weight)):
            raise OptionError("With data in chunks or partitions, y and sample_weight must name columns.")
        X, example = with_example(X if is_chunked(X) else feature_frame(X))
        if first:
            self._name_features([name for name in example.columns if name not in roles(y, sample_weight)])
            self.unbinned_ = [name for name, dtype in example.dtypes.items() if isinstance(dtype, pd.CategoricalDtype)]
        return X, y, sample_weight

    def _reduce(self, data: Any, y: Any, sample_weight: Any, count: Counter[T], add: Callable[[Sequence[T]], T]) -> T:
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

        return reduce_chunks(data, counted, add)

    def _discretised(self, tallies: Sequence[Tally]) -> list[Tally]:
        levels = check_declared(self.levels, self.features_)
        most = None if self.bins is None else check_whole("bins", self.bins, 2)
        final = []
        for name, tally in zip(self.features_, tallies):
            if not len(tally.levels) and name not in levels:  # every value is missing
                tally = Tally(tally.groups, pd.Index(["(none)"]), sparse.csr_array((len(tally.groups), 1)))
            final.append(bins.discretised(tally, name, levels.get(name), None if name in self.unbinned_ else most))
        return final

    def _learn(
        self, counts: sparse.csr_array, tables: Sequence[Any], levels: Sequence[pd.Index], skip: bool = False
    ) -> None:
        """With `skip`, as for maximum likelihood, the prior is not used and nothing is sampled."""
        check_choice("method", self.method, ("auto", "nuts", "empirical_bayes"))
        prior = Hyperprior.of_pseudocounts(levels, 1) if skip else self._hyperprior(levels)
        names = parameter_names(tables, levels)
        self.hyperparameters_, self.run_ = fit_hyperparameters(counts, prior, self.method, self._start(), names)

    def _over(self, counts: sparse.csr_array, levels: Sequence[pd.Index]) -> Distributions:
        return Distributions.of_one_kind(Layout.of(levels), counts, self.hyperparameters_)

    def _binning_note(self, levels: Sequence[pd.Index]) -> str:
        binned = [repr(name) for name, each in zip(self.features_, levels) if bins.is_binned(each)]
        return f", with {', '.join(binned[:5])}{' and others' * (len(binned) > 5)} cut into bins" if binned else ""
