"""Objects in categories, with a concentration and a base for each feature."""

from typing import Any, Self

import numpy as np
import pandas as pd
from scipy import sparse

from hbstan import budgets, priors
from hbstan.aliases import Groups, Hyperparameter, Label, Labels, PerLabel, Seed, Table, Tables
from hbstan.analysis import partitions
from hbstan.analysis.distributions import Distributions
from hbstan.arrays import Array, distinct, evenly
from hbstan.errors import DataError, OptionError, check_between
from hbstan.inference import plain
from hbstan.inference.categories import discover_categories
from hbstan.inference.hyperprior import Layout
from hbstan.inference.kinds import Kinds
from hbstan.models.base import Plots, fitting, result
from hbstan.models.counts import check_declared
from hbstan.models.grouped import GroupedCounts
from hbstan.reports import plots
from hbstan.tables import counts, frames, labels, measurements
from hbstan.tables.chunks import with_example
from hbstan.tables.counts import count_objects
from hbstan.tables.tally import Tally, add_each

MOST_UNLABELLED = 2000
# Below this many effective draws, an exemplar is too surprising to add by reweighting, and the model is refitted.
_ENOUGH_DRAWS = 100


class Overhypothesis(GroupedCounts):
    """Learns which features are alike within categories (Kemp, Perfors and Tenenbaum 2007).

    Parameters
    ----------
    levels
        `{feature: possible values}`, for features with values that training may lack.
    base, concentration
        Priors or fixed values, for each feature separately. The defaults are the paper's: `Dirichlet(1)` and
        `Exponential(1)`.
    pseudocounts
        Instead, a fixed prior count for every level.
    kinds, kind_concentration
        1, the most kinds of category that there may be, or `"learn"` for a Chinese restaurant process.
    category_concentration
        That of the Chinese restaurant process over objects, when categories are discovered.
    method
        `"nuts"` or `"empirical_bayes"`. Learnt kinds and categories use Gibbs sampling.
    n_chains, n_draws, random_state
        Chains, draws over all chains, and the seed.

    Attributes
    ----------
    columns_
        The columns that `fit` was given, by role.
    seed_
        The seed that was used, with which an unseeded fit can be repeated.

    Examples
    --------
    >>> import hbstan as hb
    >>> words = hb.Overhypothesis(random_state=1).fit(hb.example("shape_bias"), group="category")
    >>> words.summary()["median"].idxmin()
    'shape'
    """

    levels: Any
    category_concentration: float
    columns_: dict[str, Any]
    objects_: list[Tally] | None  # when categories are discovered
    categories_: Array | None
    _default_concentration = priors.Exponential(1)

    def __init__(
        self,
        *,
        levels: dict[Any, Any] | None = None,
        base: Hyperparameter | None = None,
        concentration: Hyperparameter | None = None,
        pseudocounts: PerLabel | None = None,
        kinds: int | str = 1,
        kind_concentration: float = 0.5,
        category_concentration: float = 1.0,
        method: str = "nuts",
        n_chains: int = 4,
        n_draws: int = 4000,
        random_state: Seed | None = None,
    ) -> None:
        self.levels = levels
        self.base = base
        self.concentration = concentration
        self.pseudocounts = pseudocounts
        self.kinds = kinds
        self.kind_concentration = kind_concentration
        self.category_concentration = category_concentration
        self.method = method
        self.n_chains = n_chains
        self.n_draws = n_draws
        self.random_state = random_state

    @fitting
    def fit(
        self, data: Tables, *, group: Labels | None = None, features: Labels | None = None, kind: Label | None = None
    ) -> Self:
        """Fit to one row per object. Missing values are integrated out.

        Parameters
        ----------
        data
            The rows, in a table, a Dask DataFrame or an iterator of tables.
        group
            The column of categories, or None to discover them.
        features
            The columns to model; by default, all the others.
        kind
            The column of each category's known kind.

        Returns
        -------
        self
            This model, fitted.
        """
        data, example = with_example(data)
        features = frames.names_of(features) or [
            name for name in example.columns if name not in [*frames.names_of(group), kind]
        ]
        self.columns_ = {"group": group, "features": features, "kind": kind}
        tallies = count_objects(data, **self.columns_)
        for name, tally in zip(features, tallies):
            if name not in check_declared(self.levels, features) and measurements.is_measurement(
                tally, rows_per_code=0
            ):
                raise DataError(
                    f"Column {name!r} is a measurement, with {len(tally.levels):,} values such as "
                    f"{frames.plain(tally.levels[0])!r}, and this model takes levels. Cut it into a few bins. "
                    "If the values are labels, declare them in levels=."
                )
        return self._fit(tallies[: len(features)], tallies[-1] if kind is not None else None)

    @fitting
    def partial_fit(self, data: Tables, **columns: Any) -> Self:
        """Add objects and fit again. Columns are remembered from `fit`.

        Parameters
        ----------
        data
            The rows, in a table, a Dask DataFrame or an iterator of tables.
        **columns
            The columns' names, as in `fit`, where they have changed.

        Returns
        -------
        self
            This model, fitted.
        """
        if not self._is_fitted():
            return self.fit(data, **columns)
        if frames.names_of(columns.get("features", self._features())) != self._features():
            raise OptionError("partial_fit needs the same features as the first fit.")
        more, size = count_objects(data, **(self.columns_ | columns)), len(self._features())
        if self.objects_ is None:
            return self._fit(add_each([self.tallies_, more[:size]]), self._added_kinds(more[size:]))
        index = self.objects_[0].groups.append(more[0].groups)
        index = index if index.is_unique else pd.RangeIndex(len(index), name="object")
        parts = (self.objects_, index[: -len(more[0].groups)]), (more, index[-len(more[0].groups) :])
        return self._fit(
            add_each([[Tally(rows, each.levels, each.counts) for each in part] for part, rows in parts]), None
        )

    def _features(self) -> list[Any]:
        return list(self.columns_["features"])

    def _fit(self, tallies: list[Tally], known_kinds: Tally | None) -> Self:
        levels = check_declared(self.levels, self._features())
        tallies = [counts.declared(tally, name, levels.get(name)) for tally, name in zip(tallies, self._features())]
        for name, tally in zip(self._features(), tallies):
            if len(tally.groups) and not len(tally.levels):
                raise DataError(f"Column {name!r} has only missing values. Leave it out, or declare it in levels=.")
        self.objects_ = self.categories_ = None
        if self.columns_["group"] is None:
            self._discover(tallies)
        else:
            self._fit_tallies(tallies, known_kinds)
        return self

    def _discover(self, objects: list[Tally]) -> None:
        if self.kinds != 1 or self.columns_["kind"] is not None or self.method != "nuts":
            raise OptionError("Discovering categories (group=None) needs one kind and the default method.")
        matrix = counts.side_by_side(objects)
        if matrix.shape[0] > MOST_UNLABELLED or matrix.shape[1] > 10 * MOST_UNLABELLED:
            raise DataError(
                f"Categories can be discovered among {MOST_UNLABELLED:,} objects with {10 * MOST_UNLABELLED:,} levels, "
                f"not {matrix.shape[0]:,} with {matrix.shape[1]:,}. If they have labels, name the column with group=."
            )
        concentration = check_between("category_concentration", self.category_concentration)
        prior = self._hyperprior([tally.levels for tally in objects])
        values, self.categories_, self.run_ = discover_categories(
            matrix, prior, concentration, self._start(), self._features()
        )
        category = partitions.representative(self.categories_)
        groups = pd.RangeIndex(1, category.max() + 2, name="category")
        self.objects_, self.tallies_ = objects, [tally.regrouped(category, groups) for tally in objects]
        self.known_kinds_, self.partition_ = None, np.zeros(len(groups), dtype=np.intp)
        self.kinds_ = Kinds(values.taken((slice(None), None)), np.ones((len(values), 1)), self.partition_[None])

    @result
    def summary(self, *, interval: float = 0.95) -> pd.DataFrame:
        """Each feature's concentration (`median`, `lower`, `upper`) and `coherence`, for each kind.

        `coherence` is the mean of 1 / (1 + concentration): near 1, one example fixes the feature for its category.

        Parameters
        ----------
        interval
            The probability of each central interval.

        Returns
        -------
        DataFrame
            A row per feature, or per kind and feature.
        """
        table = self._concentrations(interval)
        return table.assign(coherence=(1 / (1 + self._profiles().concentration)).mean(axis=0).ravel())

    @result
    def distribution(self, feature: Label, groups: Groups | None = None, *, interval: float = 0.95) -> pd.DataFrame:
        """Each category's distribution over one feature's levels, with intervals.

        Parameters
        ----------
        feature
            The feature's name.
        groups
            One label, several, or a table with the group columns; by default, all.
        interval
            The probability of each central interval.

        Returns
        -------
        DataFrame
            A row per category and level: `count`, `raw`, `mean`, `sd`, `lower` and `upper`.
        """
        table = labels.position_of(self._features(), feature, "feature")
        return self._level_summary(groups, interval, table)

    @result
    def choose(
        self, candidates: Table, *, group: Label | None = None, exemplar: Table | None = None, kind: Label | None = None
    ) -> pd.Series:
        """The probability that each candidate row is the one that belongs with a category.

        Give `group`, a fitted category, or `exemplar`, the rows of a new one (and its `kind`, if known). With
        neither, each row names its category in the group column, and competes with the others that name it.
        A feature that any candidate lacks is left out for all its rivals.

        Parameters
        ----------
        candidates
            One row per object.
        group
            A fitted category.
        exemplar
            Instead, the objects of a new category.
        kind
            That new category's kind, if it is known.

        Returns
        -------
        Series
            By candidate; rivals sum to 1.
        """
        frame, names = frames.as_rows(candidates), list(self._groups().names)
        by_row = group is None and exemplar is None and set(names) <= set(frame)
        if (group is None) == (exemplar is None) and not by_row:
            raise OptionError("Give group= for a fitted category, or exemplar= for a new one.")
        if not any(name in frame for name in self._features()) or frame.empty:
            raise DataError(f"The candidates need rows, and at least one of the columns {self._features()}.")
        contest, groups = labels.encode(frame, names) if by_row else (np.zeros(len(frame), dtype=np.intp), [group])
        features = frame.reindex(columns=self._features())
        first, position = distinct(contest, frames.distinct_rows(features)[1])
        matrix = self._comparable(features.iloc[first], contest[first])
        if exemplar is None:
            parts = self._factors(self._distributions(groups)[0], matrix)
        else:
            parts = self._exemplar_factors(frames.as_rows(exemplar), kind, matrix)
        logs = sum(source.object_log_probability(part, contest[first]) for source, part in parts)
        odds = np.exp(logs - pd.Series(logs).groupby(contest[first]).transform("max").to_numpy())[position]
        return pd.Series(odds / np.bincount(contest, odds)[contest], frame.index, name="probability")

    def _comparable(self, features: pd.DataFrame, contest: Array) -> sparse.csr_array:
        """A one at each candidate's levels, in the features that all its contest's candidates have."""
        matrix = self._aligned(self._tallies(features, np.arange(len(features))))
        complete = features.notna().groupby(contest).all().to_numpy()
        cells = matrix.tocoo()
        matrix.data *= complete[contest[cells.row], Layout.of(self._levels()).table[cells.col]]
        matrix.eliminate_zeros()
        return matrix

    def _tallies(self, frame: pd.DataFrame, codes: Array) -> list[Tally]:
        groups = codes, pd.RangeIndex(codes.max(initial=0) + 1)
        return counts.count_features(frame.reindex(columns=self._features()), groups, self._features())

    def _factors(self, source: Distributions, matrix: sparse.csr_array) -> list[tuple[Distributions, Any]]:
        """Given one kind and the categories, features are independent; averaging each alone has less noise."""
        if (
            self._learns_kinds()
            or self.objects_ is not None
            or (source.assignment is None and source.weight.shape[1] > 1)
        ):
            return [(source, matrix)]
        return [(source.table(table), matrix[:, source.layout.span(table)]) for table in range(source.layout.tables)]

    def _exemplar_factors(
        self, rows: pd.DataFrame, kind: Any, matrix: sparse.csr_array
    ) -> list[tuple[Distributions, Any]]:
        if not any(name in rows for name in self._features()):
            raise DataError(f"The exemplar has none of the columns {self._features()}.")
        seen = self._tallies(rows, np.zeros(len(rows), dtype=np.intp))
        parts = self._factors(self._new_groups(self._aligned(seen), kind), matrix)
        effective = min(1 / (source.membership() ** 2).sum() for source, _ in parts)
        if (
            effective >= min(_ENOUGH_DRAWS, len(self.kinds_.values) / 10)
            or self.known_kinds_ is not None
            or kind is not None
        ):
            return parts
        size, other = len(self._groups()), self._variant()
        other.columns_ = self.columns_ | {"group": "group"}
        fitted = [Tally(pd.RangeIndex(size), each.levels, each.counts) for each in self.tallies_]
        other._fit(add_each([fitted, [Tally(pd.Index([size]), each.levels, each.counts) for each in seen]]), None)
        other._warn_if_failed()
        return other._factors(other._distributions([size])[0], matrix)

    def _discovered(self) -> tuple[Array, pd.Index]:
        if self.objects_ is None or self.categories_ is None:
            raise OptionError("The categories were given. Fit with group=None to discover them.")
        return self.categories_, self.objects_[0].groups

    @result
    def categories(self) -> pd.Series:
        """Each object's discovered category, in the partition that best agrees with `same_category()`.

        Returns
        -------
        Series
            By object; categories are numbered from 1.
        """
        drawn, objects = self._discovered()
        return pd.Series(partitions.representative(drawn) + 1, objects, name="category")

    @result
    def same_category(self) -> pd.DataFrame:
        """The probability that each pair of objects is in one discovered category.

        Returns
        -------
        DataFrame
            Objects x objects.
        """
        drawn, objects = self._discovered()
        return pd.DataFrame(partitions.together(drawn), objects, objects)

    @result
    def n_categories(self) -> pd.Series:
        """The probability of each number of discovered categories.

        Returns
        -------
        Series
            By the number of categories.
        """
        return partitions.count_probabilities(self._discovered()[0], "categories")

    def _plain_program(self) -> plain.PlainProgram:
        if self.objects_ is not None:
            plain.no_twin("discovered categories")
        return plain.overhypothesis(*self._of_one_kind())

    def _fitted_to(self) -> str:
        size = (
            f"{len(self._groups()):,} categories"
            if self.objects_ is None
            else f"{len(self.objects_[0].groups):,} unlabelled objects"
        )
        return f"{size} with {len(self.tallies_):,} features"

    def _priors(self) -> dict[str, str]:
        discovered = self._is_fitted() and self.objects_ is not None
        process = f"Chinese restaurant process ({self.category_concentration})"
        return super()._priors() | ({"categories": process} if discovered else {})

    def _findings(self) -> dict[str, pd.DataFrame]:
        found = {} if self.objects_ is None else {"Discovered categories": self.categories().to_frame()}
        return {"Concentration of each feature": self.summary(), **self._kind_findings(), **found}

    def _plots(self) -> Plots:
        def same_category(ax: Any) -> Any:
            matrix = self.same_category()
            shown = evenly(len(matrix), budgets.PLOTTED_PAIRS)
            return plots.same_kind(matrix.iloc[shown, shown], "Object", "category", ax=ax)

        return super()._plots() | ({} if self.objects_ is None else {"same_category": same_category})
