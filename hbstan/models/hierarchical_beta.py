"""Rates per group."""

import functools
from dataclasses import asdict, replace
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.special import expit

from hbstan import budgets
from hbstan.aliases import Groups, Hyperparameter, Label, Labels, PerLabel, Seed, Table, Tables
from hbstan.analysis import checks
from hbstan.analysis.rates import GroupRates, count_columns
from hbstan.arrays import blocks, evenly
from hbstan.errors import DataError, OptionError, check_between, check_choice
from hbstan.inference import plain
from hbstan.inference.dirichlet import fit_hyperparameters
from hbstan.inference.hyperprior import DEFAULT_RATE
from hbstan.inference.structured import RateDraws, fit_structured
from hbstan.models.base import Plots, fitting, result
from hbstan.models.rate_analysis import RateAnalysis
from hbstan.models.rate_groups import RateGroups
from hbstan.posterior.draws import Run, Variable, means, tails
from hbstan.priors import BetaConjugate
from hbstan.reports import plots
from hbstan.tables import frames
from hbstan.tables.chunks import with_example
from hbstan.tables.labels import label_texts, positions_of
from hbstan.tables.rates import RateColumns, count_rates, paired_counts
from hbstan.tables.tally import add

if TYPE_CHECKING:
    from xarray import DataTree

LEVELS = pd.Index(["success", "failure"])
MOST_OUTER_GROUPS = 20_000
MOST_GROUPS_WITH_COVARIATES = 500_000


class HierarchicalBeta(RateAnalysis):
    """Rates per group, with small groups borrowing strength from the rest.

    Each group's rate is drawn from Beta(concentration x base, concentration x (1 - base)).

    Parameters
    ----------
    base
        The population's mean rate: a prior, `LogitStudentT(3, 0, 5)` by default, or a number.
    concentration
        How alike the groups are: a prior, `Spread(HalfStudentT(3, 1))` by default, or a number. `math.inf` is
        complete pooling.
    pseudocounts
        Instead, a fixed Beta prior for independent groups: `(successes, failures)`, or one number for both.
    prior
        Instead, `BetaConjugate(p, q, m)` or a `HierarchicalBeta` fitted to past groups.
    scale
        The prior sd of each standardised covariate's effect on the logit.
    method
        `"nuts"`, `"empirical_bayes"`, or `"prior"` to ignore the outcomes.
    n_chains, n_draws, random_state
        Chains, draws over all chains, and the seed.

    Attributes
    ----------
    seed_
        The seed that was used, with which an unseeded fit can be repeated.

    Examples
    --------
    >>> import hbstan as hb
    >>> rates = hb.HierarchicalBeta(random_state=1)
    >>> _ = rates.fit(hb.example("surgical"), group="hospital", successes="deaths", trials="operations")
    >>> rates.summary()["mean"].idxmax()
    'H'
    """

    scale: float
    _default_base = DEFAULT_RATE

    def __init__(
        self,
        *,
        base: Hyperparameter | None = None,
        concentration: Hyperparameter | None = None,
        pseudocounts: PerLabel | None = None,
        prior: "BetaConjugate | HierarchicalBeta | None" = None,
        scale: float = 2.5,
        method: str = "nuts",
        n_chains: int = 4,
        n_draws: int = 4000,
        random_state: Seed | None = None,
    ) -> None:
        self.base = base
        self.concentration = concentration
        self.pseudocounts = pseudocounts
        self.prior = prior
        self.scale = scale
        self.method = method
        self.n_chains = n_chains
        self.n_draws = n_draws
        self.random_state = random_state

    @fitting
    def fit(
        self,
        data: Tables,
        *,
        group: Labels,
        successes: Label,
        trials: Label | None = None,
        success_value: Label | None = None,
        covariates: Labels | None = None,
        expected: Label | None = None,
    ) -> Self:
        """Fit to a table, a Dask DataFrame or an iterator of tables. A group's rows are added up.

        Parameters
        ----------
        data
            The rows, in a table, a Dask DataFrame or an iterator of tables.
        group
            The column of labels, or several for nested groups, outermost first.
        successes, trials
            The columns of counts. Without `trials`, each row is one trial and `successes` is its outcome.
        success_value
            The outcome that counts as a success, unless outcomes are yes/no, true/false or 1/0.
        covariates
            Columns that describe whole groups, and move the rate that each is shrunk towards.
        expected
            The column of events expected by a risk model: a count per row, never a percentage.

        Returns
        -------
        self
            This model, fitted.
        """
        data, example = with_example(data)
        covariates = frames.names_of(covariates)
        categorical = tuple(name for name in frames.category_columns(example) if name in covariates)
        columns = RateColumns(
            frames.names_of(group), successes, trials, success_value, expected, covariates, categorical
        )
        return self._fit(RateGroups.of(columns, count_rates(data, columns)))

    @fitting
    def partial_fit(self, data: Tables, **columns: Any) -> Self:
        """Add counts and fit again. Columns are named as in `fit`, and are remembered from it.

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
        known = self.groups_.columns
        lists: dict[str, Any] = {
            name: frames.names_of(columns[name]) for name in ("group", "covariates") if name in columns
        }
        given = replace(known, **(columns | lists))
        if (
            len(given.group) != len(known.group)
            or given.covariates != known.covariates
            or (given.expected is None) != (known.expected is None)
        ):
            raise OptionError("partial_fit needs the same tiers, covariates and use of expected= as the first fit.")
        return self._fit(RateGroups.of(known, add([self.groups_.tally, count_rates(data, given)])))

    def _fit(self, groups: RateGroups) -> Self:
        check_choice("method", self.method, ("nuts", "empirical_bayes", "prior"))
        self._start()
        self.groups_ = groups
        self.draws_, self.run_ = self._learn()
        return self

    def _learn(self, without: int | None = None) -> tuple[RateDraws, Run]:
        prior, past = self._hyperprior([LEVELS]), self._past()
        counts = np.vstack([model.groups_.table[["successes", "trials"]] for model in (self, *past)])
        if self.method == "prior":
            counts[: len(self.groups_.table)] = 0
        if without is not None:
            counts[without] = 0
        if not all(model.groups_.is_flat for model in (self, *past)):
            return self._learn_structure(counts[:, 0], counts[:, 1], prior)
        counts[:, 1] -= counts[:, 0]
        names = ["base", "1 - base", "concentration"]
        drawn, run = fit_hyperparameters(sparse.csr_array(counts), prior, self.method, self._settings(), names)
        logits = drawn.log_base[:, :1] - drawn.log_base[:, 1:]
        return RateDraws(logits, logits[:, :0], drawn.log_concentration), run

    def _learn_structure(self, successes: Any, trials: Any, prior: Any) -> tuple[RateDraws, Run]:
        groups = self.groups_
        if self.method == "empirical_bayes" or self.prior is not None or prior.is_fixed:
            raise OptionError(
                "Nested groups, covariates and expected= need base or concentration to be learnt by NUTS: "
                "leave out pseudocounts=, prior= and empirical Bayes, here and in a model used as the prior."
            )
        outer = [f"rate[{text}]" for _, members in groups.tiers for text in label_texts(members)]
        adjusted = groups.columns.covariates or groups.columns.expected is not None
        if len(outer) > MOST_OUTER_GROUPS or (adjusted and len(trials) > MOST_GROUPS_WITH_COVARIATES):
            raise DataError(
                f"There are {len(outer):,} outer groups and {len(trials):,} groups. The limits are "
                f"{MOST_OUTER_GROUPS:,} and, with covariates or expected=, {MOST_GROUPS_WITH_COVARIATES:,}."
            )
        names = ["base", *outer, *(f"coef[{term}]" for term in self._terms())]
        names += [f"concentration[{tier}]" for tier in groups.columns.group]
        scale = check_between("scale", self.scale)
        return fit_structured(successes, trials, groups.structure, prior, scale, self._settings(), names)

    def _terms(self) -> list[str]:
        return self.groups_.features.terms()

    def _summarised(self, groups: Any = None, allow_new: bool = False) -> GroupRates:
        """With the same draws for one group as for all, so that `predict` agrees with `summary`."""
        return self._rates(groups, allow_new).thinned(budgets.RATE_SUMMARIES.count_for(len(self.groups_.table)))

    @result
    def summary(
        self, groups: Groups | None = None, *, by: Label | None = None, interval: float = 0.95, allow_new: bool = False
    ) -> pd.DataFrame:
        """Each group's counts, `raw` rate, posterior `mean`, `sd`, `lower`, `upper`, and `pooling`.

        `pooling` runs from 0 (its own data decide) to 1 (the population does). `by` names an outer tier to list
        instead. With `expected=` there are also standardised `ratio`s and risk-`adjusted` rates.

        Parameters
        ----------
        groups
            One label, several, or a table with the group columns; by default, all.
        by
            The group column of an outer tier, to list that tier.
        interval
            The probability of each central interval.
        allow_new
            Give an unknown group the population's distribution, in place of an error.

        Returns
        -------
        DataFrame
            A row per group.
        """
        if by is not None and by != self.groups_.columns.group[-1]:
            table = self._tier_summary(by, interval)
            return table if groups is None else table.iloc[positions_of(table.index, groups)]
        rates = self._summarised(groups, allow_new)
        table = count_columns(rates.successes, rates.trials, rates.labels)
        table[["mean", "sd", "lower", "upper", "pooling"]] = rates.summary(interval).to_numpy()
        if self.groups_.columns.expected is not None:
            expected_rate = self.groups_.expected_rate(rates.offset)
            table["expected"] = expected_rate * rates.trials
            for name, factor in (("ratio", 1 / expected_rate), ("adjusted", rates.adjustment)):
                columns = [name, f"{name}_lower", f"{name}_upper"]
                table[columns] = table[["mean", "lower", "upper"]].to_numpy() * factor[:, None]
        return table

    def _tier_summary(self, by: Any, interval: float) -> pd.DataFrame:
        check_choice("by", by, self.groups_.columns.group)
        tier, rates = self.groups_.columns.group.index(by), self._rates()
        codes, members = self.groups_.tiers[tier]
        logits = self.draws_.logits[:, slice(*self.groups_.structure.tier_starts[tier : tier + 2])]
        counts = count_columns(np.bincount(codes, rates.successes), np.bincount(codes, rates.trials), members)
        return pd.concat([counts, means(expit(logits), members, interval)], axis=1)

    @result
    def predict(self, groups: Groups | None = None, *, allow_new: bool = False) -> pd.Series:
        """Posterior mean rates for labels, or for the rows of a DataFrame.

        Parameters
        ----------
        groups
            One label, several, or a table with the group columns; by default, all.
        allow_new
            Give an unknown group the population's distribution, in place of an error.

        Returns
        -------
        Series
            By group.
        """
        rates = self._summarised(groups, allow_new)
        return pd.Series(rates.means(), rates.labels, name="mean")

    @result
    def draws(self, groups: Groups | None = None, *, allow_new: bool = False) -> pd.DataFrame:
        """Posterior draws of the rates, as draws x groups; the same on every call.

        Parameters
        ----------
        groups
            One label, several, or a table with the group columns; by default, all.
        allow_new
            Give an unknown group the population's distribution, in place of an error.

        Returns
        -------
        DataFrame
            A row per draw.
        """
        rates = self._rates(groups, allow_new)
        self._check_draws_fit(len(rates))
        return pd.DataFrame(rates.draws(self._settings().total, self.seed_), columns=rates.labels).rename_axis("draw")

    @result
    def predict_counts(
        self, groups: Groups | None = None, *, trials: PerLabel, interval: float = 0.95, allow_new: bool = False
    ) -> pd.DataFrame:
        """The `mean`, `sd` and interval of successes in further `trials`: one number, or one per group.

        Parameters
        ----------
        groups
            One label, several, or a table with the group columns; by default, all.
        trials
            The further trials.
        interval
            The probability of each central interval.
        allow_new
            Give an unknown group the population's distribution, in place of an error.

        Returns
        -------
        DataFrame
            A row per group: `trials`, `mean`, `sd`, `lower` and `upper`.
        """
        rates, rng = self._rates(groups, allow_new), self._settings().rng(1)
        if isinstance(trials, dict | pd.Series) and set(rates.labels) <= set(trials.keys()):
            trials = [trials[label] for label in rates.labels]
        future = frames.counts(pd.Series(np.asarray(trials).ravel(), name="trials")).astype(np.int64)
        if len(future) not in (1, len(rates)):
            raise DataError(f"trials needs one number or {len(rates)}, not {len(future)}.")
        future = np.broadcast_to(future, len(rates))
        size = budgets.FUTURE_COUNTS.count_for(len(rates))
        rates, parts = rates.at(np.resize(evenly(rates.n_draws, size), size)), []
        for block in blocks(len(rates), size):
            drawn = rng.binomial(future[block], expit(rates.taken(block).logit_draws(rng)))
            bounds = np.quantile(drawn, tails(interval), axis=0, method="inverted_cdf")
            mean = future[block] * rates.components(block)[0].mean(axis=1)
            parts.append(np.column_stack([future[block], mean, drawn.std(axis=0), *bounds]))
        table = pd.DataFrame(np.vstack(parts), rates.labels, ["trials", "mean", "sd", "lower", "upper"])
        return table.astype(dict.fromkeys(("trials", "lower", "upper"), np.int64))

    @result
    def log_probability(self, data: Table, *, successes: Label, trials: Label, allow_new: bool = False) -> pd.Series:
        """The log predictive probability of each row of further counts, such as a later period's.

        Parameters
        ----------
        data
            A table with the group columns and the further counts.
        successes
            The column of counts.
        trials
            The column of their denominators.
        allow_new
            Give an unknown group the population's distribution, in place of an error.

        Returns
        -------
        Series
            One value per row, under its group's label.
        """
        frame = frames.as_frame(data)
        rates = self._summarised(frame, allow_new)
        return pd.Series(
            rates.log_predictive(*paired_counts(frame, successes, trials)), rates.labels, name="log_probability"
        )

    @result
    def to_arviz(self, *, groups: Groups | None = None, log_likelihood: bool = False) -> "DataTree":
        """An ArviZ DataTree. `groups` (labels, or True for all) adds their `rate`s.

        `log_likelihood` has one value per group with trials, its rate integrated out, so ArviZ's `loo` and
        `compare` leave out whole groups.

        Parameters
        ----------
        groups
            The groups whose rates to add, or True for all.
        log_likelihood
            Add the pointwise log likelihood, for ArviZ's `loo`.

        Returns
        -------
        DataTree
            As for every model, with whatever was asked for.
        """
        extra: dict[str, dict[str, Variable]] = {}
        if groups is not None and groups is not False:
            drawn = self.draws(None if groups is True else groups)
            extra["posterior"] = {"rate": Variable(drawn.to_numpy(), {"group": drawn.columns})}
        if log_likelihood:
            rates = self._rates()
            rates = rates.taken(rates.trials > 0)
            self._check_draws_fit(len(rates))
            values = np.vstack([rates.log_likelihood(block) for block in blocks(len(rates), rates.n_draws)])
            extra["log_likelihood"] = {"successes": Variable(values.T, {"group": rates.labels})}
        return self._export(extra)

    def _plain_program(self) -> plain.PlainProgram:
        if not self.groups_.is_flat or self.prior is not None or self.method == "prior":
            plain.no_twin('nested groups, covariates, expected=, prior= or method="prior"')
        successes, trials = self.groups_.table[["successes", "trials"]].to_numpy().T
        return plain.hierarchical_beta(successes, trials, self._hyperprior([LEVELS]))

    def _variables(self) -> dict[str, Variable]:
        draws, groups = self.draws_, self.groups_
        concentration = np.exp(draws.log_concentration)
        variables = {"base": Variable(expit(draws.logits[:, 0])), "concentration": Variable(concentration[:, 0])}
        if groups.tiers:
            variables["concentration"] = Variable(concentration, {"tier": groups.columns.group})
        if draws.coef.size:
            spread = np.ones(draws.coef.shape[1])
            spread[: len(groups.features.spread)] = groups.features.spread
            variables["coef"] = Variable(draws.coef / spread, {"covariate": self._terms()})
        return variables

    def _priors(self) -> dict[str, str]:
        has_covariates = self._is_fitted() and self.groups_.columns.covariates
        return super()._priors() | ({"coef": f"Normal(0, {self.scale}), standardised"} if has_covariates else {})

    def _columns(self) -> dict[str, Any]:
        return {role: names for role, names in asdict(self.groups_.columns).items() if role != "categorical"}

    def _fitted_to(self) -> str:
        table = self.groups_.table
        return (
            f"{len(table):,} groups, {table['successes'].sum():,.0f} successes in {table['trials'].sum():,.0f} trials"
        )

    def _findings(self) -> dict[str, pd.DataFrame]:
        tiers = {f"Rates by {tier}": self.summary(by=tier) for tier in self.groups_.columns.group[:-1]}
        rates = self.summary().sort_values("mean", ascending=False)
        return {"Rates, highest first": rates, **tiers, "Population": self.population()}

    def _checks(self) -> dict[str, pd.DataFrame]:
        left_out = self._leave_one_out(0, ["elpd", "reliable"])
        totals = checks.loo_row(left_out["elpd"].to_numpy(), left_out["reliable"].to_numpy())
        return {"Posterior predictive checks": self.check(), "Leave-one-group-out": totals}

    def _plots(self) -> Plots:
        rates = self._rates()
        shown = rates.labels[evenly(len(rates), plots.MOST_POINTS)]
        summary = functools.cache(lambda: self.summary(shown))
        ranked = shown[evenly(len(shown), budgets.PLOTTED_RANKS)]
        return {
            "intervals": lambda ax: plots.intervals(summary(), "Rate", ax=ax, of=len(rates)),
            "shrinkage": lambda ax: plots.shrinkage(summary(), of=len(rates), ax=ax),
            "funnel": lambda ax: plots.funnel(summary(), self.funnel_limits(), of=len(rates), ax=ax),
            "ranks": lambda ax: plots.ranks(
                self.ranks(ranked, higher_is_better=True), "1 is the highest rate", ax=ax, of=len(rates)
            ),
            **self._prior_plot([LEVELS], self.draws_.log_concentration[:, -1]),
        }
