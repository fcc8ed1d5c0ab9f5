"""Groups' distributions over the levels of one feature."""

from collections.abc import Iterable
from typing import Any, Self

import numpy as np
import pandas as pd

from hbstan.aliases import Groups, Hyperparameter, Label, Labels, PerLabel, Seed, Table, Tables
from hbstan.engine.plain import PlainProgram
from hbstan.errors import check_whole
from hbstan.mcmc.evidence import Evidence
from hbstan.mcmc.sampling import seed_of
from hbstan.models.base import Model, result
from hbstan.pooling.dirichlet import plain
from hbstan.pooling.dirichlet.options import CountPrior, Past
from hbstan.pooling.kinds import partitions
from hbstan.pooling.kinds.bags import BagsFit, fit_bags
from hbstan.pooling.kinds.options import KindOptions
from hbstan.priors import BetaConjugate
from hbstan.reports import plot_sets
from hbstan.reports.findings import Findings
from hbstan.reports.findings.counts import kind_tables, of_bags
from hbstan.reports.plot_sets import Plots


class DirichletMultinomial(Model[BagsFit]):
    """Each group's distribution over levels, drawn from Dirichlet(concentration x base).

    Parameters
    ----------
    base
        The population's distribution: a prior, `Dirichlet(1)` by default, or one probability per level.
    concentration
        How alike the groups are: a prior, `Spread(HalfStudentT(3, 1))` by default, or a number.
    pseudocounts
        Instead, a fixed prior: one number for every level, or one each.
    prior
        Instead, a `DirichletMultinomial` fitted to past groups, or `BetaConjugate` for two levels.
    levels
        Every possible level, if the data may lack some.
    kinds, kind_concentration
        1, the most kinds that there may be, or `"learn"` for a Chinese restaurant process with that concentration.
    method
        `"nuts"` to sample, or `"empirical_bayes"` for a point estimate. Learnt kinds have a sampler of their own.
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
    >>> bags = hb.DirichletMultinomial(pseudocounts=1).fit([[3, 0, 0], [1, 1, 1]])
    >>> bags.predict_proba().loc[0].round(2).tolist()
    [0.67, 0.17, 0.17]
    """

    _fit_type = BagsFit

    def __init__(
        self,
        *,
        base: Hyperparameter | None = None,
        concentration: Hyperparameter | None = None,
        pseudocounts: PerLabel | None = None,
        prior: BetaConjugate | DirichletMultinomial | None = None,
        levels: Labels | None = None,
        kinds: int | str = 1,
        kind_concentration: float = 0.5,
        method: str = "nuts",
        n_chains: int = 4,
        n_draws: int = 4000,
        random_state: Seed | None = None,
    ) -> None:
        self.base = base
        self.concentration = concentration
        self.pseudocounts = pseudocounts
        self.prior = prior
        self.levels = levels
        self.kinds = kinds
        self.kind_concentration = kind_concentration
        self.method = method
        self.n_chains = n_chains
        self.n_draws = n_draws
        self.random_state = random_state

    def fit(
        self,
        data: Tables | None,
        *,
        group: Labels | None = None,
        level: Label | None = None,
        count: Label | None = None,
        kind: Labels | None = None,
    ) -> Self:
        """Fit to groups x levels (a table, an array or a sparse matrix), or to long form.

        Parameters
        ----------
        data
            The counts, which may come as a Dask DataFrame or an iterator of tables. None fits the prior alone.
        group
            The column of labels; by default, the index. A group's rows are added up. Several columns nest the groups,
            outermost first.
        level, count
            For long form: the column of levels and, unless each row is one observation, that of counts.
        kind
            Known kinds: a column, or one label per group.

        Returns
        -------
        self
            This model, fitted.
        """
        columns = {"group": group, "level": level, "count": count, "kind": kind}
        return self._keep(fit_bags(data, columns, self._kind_options(), self._settings()))

    def partial_fit(self, data: Tables, **columns: Any) -> Self:
        """Add counts and fit again. Columns are named as in `fit`, and are remembered from it.

        Rows are matched by label, and an array's labels are its row numbers.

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
        if self._fitted is None:
            return self.fit(data, **columns)
        return self._keep(fit_bags(data, columns, self._kind_options(), self._settings(), self._fit))

    @result
    def summary(self, groups: Groups | None = None, *, by: Label | None = None, interval: float = 0.95) -> pd.DataFrame:
        """For each group and level: `count`, `raw` share, posterior `mean`, `sd`, `lower` and `upper`.

        Parameters
        ----------
        groups
            One label, several, or a table with the group columns; by default, all.
        by
            For nested groups, an outer tier to list instead.
        interval
            The probability of each central interval.

        Returns
        -------
        DataFrame
            A row per group and level.
        """
        return self._fit.level_summary(groups, interval, by=by)

    @result
    def predict_proba(self, groups: Groups | None = None, *, allow_new: bool = False) -> pd.DataFrame:
        """Posterior mean distributions.

        Parameters
        ----------
        groups
            One label, several, or a table with the group columns; by default, all.
        allow_new
            Give an unknown group the population's distribution, or that of its outer group, in place of an error.

        Returns
        -------
        DataFrame
            Groups x levels; each row sums to 1.
        """
        return self._fit.predict_proba(groups, allow_new)

    @result
    def predict_new(self, data: Table | None = None, *, kind: Label | None = None) -> pd.DataFrame:
        """The distribution of a new group, or of each new group given a row of its first counts.

        Parameters
        ----------
        data
            The new groups' counts, in the form that `fit` took.
        kind
            The new group's kind, if it is known.

        Returns
        -------
        DataFrame
            New groups x levels; each row sums to 1.
        """
        return self._fit.predict_new(data, kind, self._kind_options())

    @result
    def log_probability(self, data: Table, *, group: Label | None = None, kind: Label | None = None) -> pd.Series:
        """The log probability of each bag of counts, in any order, from a new group or from `group`.

        Parameters
        ----------
        data
            The bags' counts, in the form that `fit` took.
        group
            A fitted group; by default, a new one.
        kind
            The new group's kind, if it is known.

        Returns
        -------
        Series
            One value per bag.
        """
        return self._fit.log_probability(data, group, kind)

    @result
    def sequence_log_probability(
        self, sequence: Iterable[Label], *, group: Label | None = None, kind: Label | None = None
    ) -> float:
        """The log probability of these levels in this order, from a new group or from `group`.

        Parameters
        ----------
        sequence
            The levels, in order.
        group
            A fitted group; by default, a new one.
        kind
            The new group's kind, if it is known.

        Returns
        -------
        float
            A natural logarithm.
        """
        return self._fit.sequence_log_probability(sequence, group, kind)

    @result
    def draws(self, groups: Groups | None = None) -> pd.DataFrame:
        """Posterior draws of the groups' distributions, as draws x (group, level); the same on every call.

        Parameters
        ----------
        groups
            One label, several, or a table with the group columns; by default, all.

        Returns
        -------
        DataFrame
            A row per draw.
        """
        return self._fit.draws(groups)

    @result
    def sample(
        self, n: int = 1, *, trials: int, group: Label | None = None, random_state: Seed | None = None
    ) -> pd.DataFrame:
        """Simulate `n` bags of `trials` counts, each from a new group or from `group`.

        Parameters
        ----------
        n
            How many to generate.
        trials
            The total count of each bag.
        group
            A fitted group; by default, a new one.
        random_state
            The seed.

        Returns
        -------
        DataFrame
            Bags x levels of counts.
        """
        return self._fit.sample(n, trials, group, np.random.default_rng(seed_of(random_state)))

    @result
    def same_kind(self, groups: Groups | None = None) -> pd.DataFrame:
        """The probability that each pair of groups is of one kind, as groups x groups.

        Parameters
        ----------
        groups
            One label, several, or a table with the group columns; by default, all.

        Returns
        -------
        DataFrame
            Groups x groups.
        """
        return self._fit.same_kind(groups)

    @result
    def n_kinds(self, *, min_share: float | None = None) -> pd.Series:
        """The probability of each number of learnt kinds.

        By default a kind counts if it holds over 2% of the groups, or is one of `partition()`'s. The diagnostics cover
        that count only; one that takes in fleeting small kinds mixes more slowly.

        Parameters
        ----------
        min_share
            Instead, count only the kinds with more than this share of the groups.

        Returns
        -------
        Series
            By the number of kinds.
        """
        return self._fit.n_kinds(min_share)

    @result
    def compare_kinds(self, most: int = 7) -> pd.DataFrame:
        """Search for the best mixture of each number of kinds, for this model's counts and priors.

        The table ends early if no further kind keeps any groups.

        Parameters
        ----------
        most
            The largest number of kinds to try.

        Returns
        -------
        DataFrame
            By the number of kinds: the `log_likelihood` at the mode, an approximate `log_evidence`, how far that is
            `behind_best`, and the expected number of groups in the `smallest_kind`.
        """
        return self._fit.compare_kinds(check_whole("most", most), self._count_prior())

    @result
    def predict_kind(self, data: Table) -> pd.DataFrame:
        """The probability that each new group is of each kind, given that it is of one of them.

        Parameters
        ----------
        data
            The new groups' counts, as for `predict_new`.

        Returns
        -------
        DataFrame
            New groups x the kinds of `partition()`.
        """
        return self._fit.predict_kind(data)

    @result
    def contrast_kinds(self, kind: Label, baseline: Label, *, interval: float = 0.95) -> pd.DataFrame:
        """How each level's expected share differs between two kinds.

        Parameters
        ----------
        kind, baseline
            Known kinds, or those of `partition()`.
        interval
            The probability of each central interval.

        Returns
        -------
        DataFrame
            By level, clearest first: the mean `share` and `baseline_share`, their median `ratio` with its `lower` and
            `upper` limits, and `p_higher`.
        """
        return self._fit.contrast_kinds(kind, baseline, interval)

    @result
    def partition(self) -> pd.Series:
        """Each group's kind, in the partition that best agrees with `same_kind()`.

        `population()` gives these kinds' profiles.

        Returns
        -------
        Series
            By group.
        """
        return self._fit.kind_of_each()

    @result
    def partitions(self, n: int = 10) -> pd.DataFrame:
        """The `n` most probable partitions, indexed by their probability. Useful for a few groups only.

        Parameters
        ----------
        n
            How many to list.

        Returns
        -------
        DataFrame
            A row per partition, and a column per group.
        """
        self._fit.check_kinds_were_sampled()
        return partitions.most_probable(self._fit.kinds.assignment, self._fit.groups, check_whole("n", n))

    @result
    def check(self) -> pd.DataFrame:
        """Posterior predictive checks. A `p_value` near 0 or 1 is a feature of the data that the model misses.

        Returns
        -------
        DataFrame
            A row per statistic: `observed`, its replicates' `lower` and `upper`, and `p_value`.
        """
        return self._fit.check()

    @property
    def columns_(self) -> dict[str, Any]:
        return self._fit.columns

    def _count_prior(self) -> CountPrior:
        prior: Any = self.prior
        if isinstance(prior, DirichletMultinomial) and prior._fitted is not None:
            prior = Past(prior._fit, prior._count_prior())
        return CountPrior(self.base, self.concentration, self.pseudocounts, prior)

    def _kind_options(self) -> KindOptions:
        return KindOptions(self._count_prior(), self.levels, self.kinds, self.kind_concentration, self.method)

    def _evidence(self) -> Evidence:
        orderings = self._fit.distributions()[0].log_orderings().sum()
        return self._fit.evidence(self._count_prior()) + Evidence(float(orderings))

    def _plain_program(self) -> PlainProgram:
        return plain.dirichlet_multinomial(*self._fit.of_one_kind(self._count_prior()))

    def _priors(self) -> dict[str, str]:
        return self._kind_options().in_words()

    def _findings(self) -> Findings:
        return of_bags(self._fit)

    def _tables(self) -> dict[str, pd.DataFrame]:
        groups = self._fit.groups[: max(1, 80 // len(self._fit.levels[0]))]
        shown = "each group" if len(groups) == len(self._fit.groups) else f"the first {len(groups)} of the groups"
        shares, population = {f"Shares in {shown}": self.summary(groups)}, {"Population": self.population()}
        # Where some groups are left out, the population says more than the rest do.
        return kind_tables(self._fit) | (shares | population if shown == "each group" else population | shares)

    def _plots(self) -> Plots:
        return plot_sets.of_base(self._fit) | plot_sets.of_kinds(self._fit, self._count_prior())
