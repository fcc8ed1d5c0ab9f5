"""The comparisons and checks that `HierarchicalBeta` offers. They delegate to `hbstan.analysis`."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Self

import numpy as np
import pandas as pd

from hbstan import budgets, priors
from hbstan.aliases import Groups, Label
from hbstan.analysis import checks, comparisons, outliers
from hbstan.analysis.rates import GroupRates
from hbstan.arrays import Array
from hbstan.errors import DataError, check_whole
from hbstan.inference.structured import RateDraws
from hbstan.models.base import result
from hbstan.models.counts import CountModel
from hbstan.models.rate_groups import RateGroups
from hbstan.posterior.draws import Run
from hbstan.tables import frames, labels

_NO_PRIOR = dict.fromkeys(("base", "concentration", "pseudocounts", "prior"))
_OTHER_PRIORS: dict[str, dict[str, Any]] = {
    "groups expected alike": {"concentration": priors.Spread(priors.HalfNormal(0.25))},
    "groups expected to differ": {"concentration": priors.Spread(priors.HalfStudentT(3, 4))},
    "uniform base": {"base": priors.Beta(1, 1)},
}


class RateAnalysis(CountModel):
    method: str
    groups_: RateGroups
    draws_: RateDraws

    def _learn(self, without: int | None = None) -> tuple[RateDraws, Run]:
        raise NotImplementedError

    def _rates(self, groups: Any = None, allow_new: bool = False) -> GroupRates:
        rates = self.groups_.rates(self.draws_)
        if self.method == "prior":
            rates = rates.unobserved()
        return rates if groups is None else self.groups_.select(groups, allow_new, rates, self.draws_, self.seed_)

    def _distinct_rates(self, groups: Any) -> GroupRates:
        rates = self._rates(groups)
        if not len(rates):
            raise DataError("There are no groups to compare.")
        return rates.taken(~rates.labels.duplicated())

    def _refitted(self, **options: Any) -> Self:
        """The same groups under another prior."""
        other = self._variant(**{**_NO_PRIOR, "method": "nuts", **options})
        other._start()
        other.groups_ = self.groups_
        other.draws_, other.run_ = other._learn()
        return other

    @result
    def exceedance(self, threshold: float, groups: Groups | None = None) -> pd.DataFrame:
        """Each group's `probability` of a rate above `threshold`.

        With `expected=`, this and the other comparisons use risk-adjusted rates.

        Parameters
        ----------
        threshold
            A rate between 0 and 1.
        groups
            One label, several, or a table with the group columns; by default, all.

        Returns
        -------
        DataFrame
            A row per group.
        """
        return comparisons.exceedance(self._rates(groups), threshold)

    @result
    def difference(
        self, groups: Groups, baseline: Label, *, equivalence: float = 0, interval: float = 0.95
    ) -> pd.DataFrame:
        """The rate of one or more groups less that of `baseline`.

        `p_lower`, `p_equivalent` and `p_higher` place it below, within or above plus or minus `equivalence`.

        Parameters
        ----------
        groups
            One label, several, or a table with the group columns.
        baseline
            The group to compare with.
        equivalence
            The largest change that does not matter.
        interval
            The probability of each central interval.

        Returns
        -------
        DataFrame
            A row per group: `mean`, `median`, `lower`, `upper` and those three probabilities.
        """
        return self._contrast(groups, baseline, False, equivalence, interval)

    @result
    def lift(self, groups: Groups, baseline: Label, *, equivalence: float = 0, interval: float = 0.95) -> pd.DataFrame:
        """As `difference`, relative to the baseline: 0.1 is a rate 10% higher.

        Parameters
        ----------
        groups
            One label, several, or a table with the group columns.
        baseline
            The group to compare with.
        equivalence
            The largest change that does not matter.
        interval
            The probability of each central interval.

        Returns
        -------
        DataFrame
            As `difference`, without the `mean`, which need not be finite.
        """
        return self._contrast(groups, baseline, True, equivalence, interval)

    def _contrast(
        self, groups: Any, baseline: Any, relative: bool, equivalence: float, interval: float
    ) -> pd.DataFrame:
        known = self.groups_.table.index
        wanted = labels.as_labels(groups, known)
        rates = self._rates(wanted.append(labels.as_labels([baseline], known)))
        draws = rates.draws(budgets.CONTRASTS.count_for(len(rates)), self.seed_) * rates.adjustment
        return comparisons.contrast(draws, relative, equivalence, interval, wanted)

    @result
    def ranks(
        self, groups: Groups | None = None, *, higher_is_better: bool, top: int = 1, interval: float = 0.95
    ) -> pd.DataFrame:
        """Each group's expected `rank` (1 is best), its interval, and `p_top`, its chance of the first `top`.

        Parameters
        ----------
        groups
            One label, several, or a table with the group columns; by default, all.
        higher_is_better
            Whether a high rate is good, as for sales, or bad, as for deaths.
        top
            How many places count as the top.
        interval
            The probability of each central interval.

        Returns
        -------
        DataFrame
            A row per group: `rank`, `lower`, `upper` and `p_top`.
        """
        return comparisons.ranks(self._distinct_rates(groups), higher_is_better, top, interval, self.seed_)

    @result
    def best(self, groups: Groups | None = None, *, higher_is_better: bool) -> pd.DataFrame:
        """Each group's `probability` of being the best, and the `expected_loss` of rate from choosing it.

        Parameters
        ----------
        groups
            One label, several, or a table with the group columns; by default, all.
        higher_is_better
            Whether a high rate is good, as for sales, or bad, as for deaths.

        Returns
        -------
        DataFrame
            A row per group.
        """
        return comparisons.best(self._distinct_rates(groups), higher_is_better, self.seed_)

    @result
    def loo(self, *, max_refits: int = 20) -> pd.DataFrame:
        """Leave out each group: its rate as `predicted` from the others, and its log density `elpd`.

        Draws are reweighted with Pareto smoothing, whose shape is `pareto_k`. Up to `max_refits` groups for which
        that fails are refitted, which needs CmdStan.
        Any beyond those, and any whose refit fails its checks, have `reliable` False.

        Parameters
        ----------
        max_refits
            The most groups to fit the model again without.

        Returns
        -------
        DataFrame
            A row per group.
        """
        return self._leave_one_out(max_refits, ["predicted", "elpd", "reliable", "pareto_k"])

    @result
    def outliers(self, fdr: float = 0.05, *, max_refits: int = 20) -> pd.DataFrame:
        """Which groups the rest of the population would not have produced, at false-discovery rate `fdr`.

        Every group has a row, with its two-sided leave-one-out `p_value`, `q_value`, `outlier` and `direction`.

        Parameters
        ----------
        fdr
            The share of flagged groups that may be flagged falsely.
        max_refits
            The most groups to fit the model again without.

        Returns
        -------
        DataFrame
            A row per group.
        """
        return outliers.flag_outliers(self._leave_one_out(max_refits, ["predicted", "p_value", "reliable"]), fdr)

    def _leave_one_out(self, max_refits: int, columns: list[str]) -> pd.DataFrame:
        def refit(row: int) -> tuple[GroupRates, bool]:
            draws, run = self._learn(without=row)
            return self.groups_.rates(draws).taken([row]), run.diagnostics.ok

        plug_in = self.run_.diagnostics.method == "empirical_bayes"
        return outliers.leave_one_out(self._rates(), refit, check_whole("max_refits", max_refits, 0), plug_in, columns)

    @result
    def funnel_limits(self, trials: Sequence[float] | Array | None = None) -> pd.DataFrame:
        """95% and 99.8% limits on a typical group's raw rate, `binomial` and `overdispersed`, by trials.

        Parameters
        ----------
        trials
            The numbers of trials; by default, 30 that span the groups'.

        Returns
        -------
        DataFrame
            A row per number of trials.
        """
        rates = self._rates()
        sizes: Array = np.geomspace(rates.trials.clip(1).min(), rates.trials.max() * 1.1 + 1, 30).round()
        sizes = np.unique(sizes) if trials is None else frames.counts(pd.Series(trials, name="trials")).clip(1)
        first = rates.taken([0])
        typical = replace(first, parent=0 * first.parent, design=0 * first.design, offset=0 * first.offset)
        # A new group in a new outer group differs from the base by every tier's variance.
        kept = np.prod(1 - 1 / (1 + np.exp(self.draws_.log_concentration)), axis=1)
        return outliers.funnel_limits(replace(typical, log_concentration=np.log(kept / (1 - kept).clip(1e-15))), sizes)

    @result
    def check(self) -> pd.DataFrame:
        """Posterior predictive checks. A `p_value` near 0 or 1 is a feature of the data that the model misses.

        Returns
        -------
        DataFrame
            A row per statistic: `observed`, its replicates' `lower` and `upper`, and `p_value`.
        """
        return checks.check_rates(self._rates(), self.seed_)

    @result
    def compare_pooling(self) -> pd.DataFrame:
        """No pooling (a uniform prior each), complete pooling and this model, by leave-one-group-out density.

        Returns
        -------
        DataFrame
            Best first: `elpd`, its `difference` from the best, and `difference_se`.
        """
        pooled = self._refitted(base=self.base, concentration=math.inf)
        scores = {"partial pooling": self.loo()["elpd"], "complete pooling": pooled.loo()["elpd"]}
        return checks.compare_elpd(pd.DataFrame({**scores, "no pooling": -np.log1p(self.groups_.table["trials"])}))

    @result
    def sensitivity(self, alternatives: dict[str, dict[str, Any]] | None = None) -> pd.DataFrame:
        """Refit under other priors, given as `{name: constructor options}`.

        Shows each one's medians and the `largest_shift` in any group's mean, in posterior standard deviations.

        Parameters
        ----------
        alternatives
            By default, groups expected alike, groups expected to differ, and a uniform base.

        Returns
        -------
        DataFrame
            A row per prior, after the one in force.
        """
        summary = self.summary()
        rows = {}
        for name, options in {"in force": None, **(alternatives or _OTHER_PRIORS)}.items():
            model = self if options is None else self._refitted(**options)
            shift = (model.summary()["mean"] - summary["mean"]).abs() / summary["sd"]
            rows[name] = {**model.population()["median"], "largest_shift": shift.max(), "ok": model.diagnostics().ok}
        return pd.DataFrame.from_dict(rows, "index").rename_axis("prior")
