"""The fit of groups' counts over the levels of one feature."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from hbstan import budgets
from hbstan.arrays import Array
from hbstan.errors import DataError, OptionError, advice, check_whole, option
from hbstan.mcmc.draws import medians
from hbstan.mcmc.sampling import Settings, label_rng
from hbstan.pooling import conflicts
from hbstan.pooling.dirichlet.options import CountPrior
from hbstan.pooling.kinds.fit import GroupedFit
from hbstan.pooling.kinds.options import KindOptions, check_can_have_kinds, refuse_fitted_prior
from hbstan.pooling.kinds.point import compare_numbers
from hbstan.tables import counts, frames, labels
from hbstan.tables.labels import label_texts
from hbstan.tables.schema import Schema
from hbstan.tables.tally import Tally, add
from hbstan.tables.total_checks import refuse_totals, warn_of_total_columns, warn_of_totals


@dataclass(frozen=True, kw_only=True, eq=False)
class BagsFit(GroupedFit):
    def _bags(self, data: Any) -> tuple[sparse.csr_array, pd.Index]:
        """Counts over the fitted levels: by name if they have names, and otherwise by position."""
        levels, data = self.levels[0], frames.to_pandas(data)
        if isinstance(data, pd.DataFrame | pd.Series | dict):
            data = frames.as_rows(data)
            long = self.columns["level"] is not None and self.columns["level"] in data
            present = {role: name for role, name in self.columns.items() if set(frames.names_of(name)) <= set(data)}
            tally = counts.count_table(data, **(self.columns | {"kind": None} if long else present))[0]
            return self.aligned([tally]), tally.groups
        tally = counts.count_table(data if sparse.issparse(data) else np.atleast_2d(data))[0]
        if len(tally.levels) != len(levels):
            raise DataError(f"Expected counts of {len(levels)} levels, not {len(tally.levels)}.")
        return tally.counts, tally.groups

    def _empty(self, groups: int = 1) -> sparse.csr_array:
        return sparse.csr_array((groups, len(self.levels[0])))

    def predict_proba(self, groups: Any, allow_new: bool) -> pd.DataFrame:
        wanted = self.groups if groups is None else labels.as_labels(groups, self.groups)
        found = labels.find_groups(self.groups, wanted, allow_new)
        rows, position = np.unique(found[found >= 0], return_inverse=True)
        known = self.distributions()[0].taken(rows).thinned(budgets.SHARE_MEANS.count_for(len(self.groups)))
        means = np.empty((len(wanted), len(self.levels[0])))
        means[found >= 0] = known.means()[position]
        if (found < 0).any():
            named = wanted[found < 0].to_frame(index=False)
            for within, new in self.new_groups(self._empty(len(named)), None, named):
                means[np.flatnonzero(found < 0)[within]] = new.taken(slice(1)).means()
        return pd.DataFrame(means, wanted, self.levels[0], copy=False)

    def predict_new(self, data: Any, kind: Any, options: KindOptions) -> pd.DataFrame:
        matrix, index = (self._empty(), pd.Index(["new"], name="group")) if data is None else self._bags(data)
        means, named = np.empty(matrix.shape), index.to_frame(index=False)
        for rows, new in self.new_groups(matrix, kind, named):
            if self.outer and not new.has_enough_draws():
                means = self.with_new_groups(matrix, named, options).means()
                break
            means[rows] = new.thinned(budgets.NEW_BAGS.count_for(matrix.nnz + len(index))).means()
        return pd.DataFrame(means, index, self.levels[0])

    def predict_kind(self, data: Any) -> pd.DataFrame:
        matrix, index = self._bags(data)
        return pd.DataFrame(self.kind_probabilities(matrix), index, self.kind_labels)

    def compare_kinds(self, most: int, prior: CountPrior) -> pd.DataFrame:
        refuse_fitted_prior(prior)
        every, hyperprior = self.distributions()[0], prior.over(self.levels)
        check_can_have_kinds(hyperprior, len(self.groups))
        return compare_numbers(every.counts, hyperprior, most, every.log_orderings().sum(), self.settings.rng())

    def contrast_kinds(self, kind: Any, baseline: Any, interval: float) -> pd.DataFrame:
        own, other = (
            self.profiles.log_base[:, labels.position_of(self.kind_labels, each, "kind")] for each in (kind, baseline)
        )
        table = np.exp(medians(own - other, self.levels[0], interval)).rename(columns={"median": "ratio"})
        table.insert(0, "share", np.exp(own).mean(axis=0))
        table.insert(1, "baseline_share", np.exp(other).mean(axis=0))
        table["p_higher"] = np.where(table["lower"].isna(), np.nan, (own > other).mean(axis=0))
        clarity = np.abs((own - other).mean(axis=0)) / (own - other).std(axis=0).clip(1e-12)
        return table.iloc[np.argsort(-clarity, kind="stable")]

    def log_probability(self, data: Any, group: Any, kind: Any) -> pd.Series:
        matrix, index = self._bags(data)
        orderings = self.distributions()[0].new(matrix).log_orderings()
        logs = self._log_probability(matrix, group, kind, index.to_frame(index=False))
        return pd.Series(logs + orderings, index, name="log_probability")

    def sequence_log_probability(self, sequence: Iterable[Any], group: Any, kind: Any) -> float:
        levels = self.levels[0]
        codes = labels.locate(levels, labels.as_labels(list(sequence), levels), "level", "Declare it in levels=.")
        return float(
            self._log_probability(sparse.csr_array([np.bincount(codes, minlength=len(levels)) * 1.0]), group, kind)[0]
        )

    def _log_probability(self, matrix: sparse.csr_array, group: Any, kind: Any, named: Any = None) -> Array:
        bags, result = matrix.shape[0], np.empty(matrix.shape[0])
        if group is not None and kind is not None:
            raise OptionError("Give group= or kind=, not both: a fitted group has its own kind.")
        if group is None:
            sources = list(self.new_groups(self._empty(bags), kind, named))
        else:
            sources = [(np.arange(bags), self.distributions([group] * bags)[0])]
        for rows, every_draw in sources:
            source = every_draw.thinned(budgets.NEW_BAGS.count_for(matrix.nnz + bags))
            if self.outer and not source.has_enough_draws(matrix[rows]):
                raise DataError(
                    "These counts tell too much about their outer group for the draws to give their probability. "
                    "Score fewer counts at a time, or fit again with a larger n_draws."
                )
            result[rows] = source.log_probability(matrix[rows])
        return result

    def draws(self, groups: Any) -> pd.DataFrame:
        chosen, wanted = self.distributions(groups)
        columns = self.cells(wanted)
        self.check_draws_fit(len(columns))
        draws = np.arange(self.settings.total) % len(chosen.values)
        drawn = np.empty((len(draws), len(wanted), chosen.layout.levels))
        for row, text in enumerate(label_texts(wanted)):
            drawn[:, row] = chosen.taken(slice(row, row + 1)).draw(label_rng(self.settings.seed, text), draws)
        return pd.DataFrame(drawn.reshape(len(draws), -1), columns=columns, copy=False).rename_axis("draw")

    def sample(self, n: int, trials: int, group: Any, rng: np.random.Generator) -> pd.DataFrame:
        source = next(self.new_groups(self._empty(), None))[1] if group is None else self.distributions([group])[0]
        shares = source.draw(rng, rng.integers(len(source.values), size=check_whole("n", n)))
        return pd.DataFrame(rng.multinomial(check_whole("trials", trials, 0), shares), columns=self.levels[0])

    def fitted_to(self) -> str:
        tally = self.tallies[0]
        return f"{len(tally.groups):,} groups x {len(tally.levels):,} levels, {tally.counts.sum():,.0f} counts"

    def schema(self) -> Schema:
        return Schema("counts", self.columns, {self.columns["level"]: self.levels[0]}, groups=self.groups)


def fit_bags(
    data: Any, given: dict[str, Any], options: KindOptions, settings: Settings, before: BagsFit | None = None
) -> BagsFit:
    """To the data, whose columns are `given` by role, and to those of any fit `before`."""
    if before is not None and not len(before.groups):
        given, before = before.columns | given, None
    if data is None and before is None:
        if options.levels is None:
            raise OptionError(f"A fit with no data needs {option('levels')}.")
        return BagsFit.of_no_data(given, [options.levels], options, settings)
    tally, *known = _read(data, **(given if before is None else before.columns | given))
    if before is None:
        columns, kinds = given | ({"kind": None} if _listed(given["kind"]) else {}), next(iter(known), None)
    else:
        before.check_kinds_are_given_again(bool(known))
        columns, tally = before.columns, add([before.tallies[0], tally])
        kinds = before.known_kinds and add([before.known_kinds, *known])
    past = options.prior.past_fits()
    levels = past[0].levels[0] if past and options.levels is None else options.levels
    if levels is not None or columns["level"] is not None:
        tally = counts.declared(tally, "the table", levels)
    if len(tally.levels) < 2 and len(tally.groups):
        raise DataError(
            f"There must be at least two levels, not {tally.levels.tolist()}." + advice("Declare them in {}.", "levels")
        )
    if any(each.shown_kinds is not None for each in past):
        raise OptionError("A model with kinds cannot be a prior. Fit one to the groups of the kind that you mean.")
    fit = BagsFit.learnt(columns, [tally], kinds, options, settings)
    if not past:
        return fit
    shares = replace(fit.distributions()[0].shares(), labels=labels.crossed(tally.groups, tally.levels))
    return replace(fit, run=fit.run.with_problems(conflicts.overruled(shares)))


def _listed(kind: Any) -> bool:
    return pd.api.types.is_list_like(kind)


def _read(data: Any, group: Any, level: Any, count: Any, kind: Any) -> list[Tally]:
    tally, *known = counts.count_table(data, group, level, count, None if _listed(kind) else kind)
    refuse_totals(tally.groups, tally.counts)
    refuse_totals(tally.levels, tally.counts.T.tocsr())
    if level is None:
        warn_of_total_columns(tally)
        warn_of_totals(data, frames.names_of(group), tally.levels.tolist(), tally)
    elif count is not None:
        warn_of_totals(data, [*frames.names_of(group), level], [count], tally)
    if not _listed(kind):
        return [tally, *known]
    given = pd.Series(kind, name="kind")
    if isinstance(kind, dict | pd.Series) and (labels.find(given.index.unique(), tally.groups) >= 0).all():
        given = given[~given.index.duplicated()].loc[tally.groups]
    if len(given) != len(tally.groups):
        raise DataError(
            f"kind has {len(given)} labels for {len(tally.groups)} groups. Give one each, or name a column."
        )
    return [tally, Tally.of((np.arange(len(given)), tally.groups), labels.required(given))]
