"""What `DirichletMultinomial` and `Overhypothesis` share: groups of counts that may come in kinds."""

from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from scipy import sparse

from hbstan import budgets
from hbstan.aliases import Groups
from hbstan.analysis import checks, partitions
from hbstan.analysis.distributions import Distributions
from hbstan.arrays import Array, evenly
from hbstan.errors import DataError, OptionError, check_between, check_choice, check_whole
from hbstan.inference.dirichlet import Hyperparameters
from hbstan.inference.hyperprior import Hyperprior, Layout
from hbstan.inference.kinds import LEAST_KIND_SHARE, Kinds, fit_known_kinds, learn_kinds
from hbstan.inference.plain import no_twin
from hbstan.inference.split_merge import PartitionPrior
from hbstan.models.base import Plots, result
from hbstan.models.counts import CountModel, hyperparameter_variables, parameter_names
from hbstan.posterior.draws import Variable, medians
from hbstan.reports import plots
from hbstan.tables import counts, labels
from hbstan.tables.labels import label_texts
from hbstan.tables.tally import Tally, add

if TYPE_CHECKING:
    from xarray import DataTree

MOST_GROUPS_FOR_KINDS = 50_000
MOST_CELLS = 5_000_000


class GroupedCounts(CountModel):
    kinds: Any
    kind_concentration: float
    method: str
    tallies_: list[Tally]  # one per feature
    known_kinds_: Tally | None
    kinds_: Kinds
    partition_: Array  # each group's kind, known or representative

    def _features(self) -> list[Any]:
        """A name for each tally; None for a lone table."""
        return [None]

    def _levels(self) -> list[pd.Index]:
        return [tally.levels for tally in self.tallies_]

    def _groups(self) -> pd.Index:
        return self.tallies_[0].groups

    def _learns_kinds(self) -> bool:
        return self.kinds != 1

    def _kind_labels(self) -> pd.Index:
        known = self.known_kinds_
        return (pd.RangeIndex(1, self.partition_.max() + 2) if known is None else known.levels).rename("kind")

    def _fit_tallies(self, tallies: list[Tally], known_kinds: Tally | None) -> None:
        check_choice("method", self.method, ("nuts", "empirical_bayes"))
        settings, matrix = self._start(), counts.side_by_side(tallies)
        self.tallies_, self.known_kinds_ = tallies, known_kinds
        prior = self._hyperprior(self._levels())
        if self._past() and (self._learns_kinds() or known_kinds is not None):
            raise OptionError("A fitted model can be the prior only when there is one kind.")
        if self._learns_kinds():
            groups = label_texts(self._groups())
            self.kinds_, self.run_ = learn_kinds(matrix, prior, self._partition_prior(prior), settings, groups)
            self.partition_ = partitions.representative(self.kinds_.assignment)
            return
        matrix = sparse.vstack([matrix, *(self._aligned(past.tallies_) for past in self._past())], format="csr")
        kind = np.zeros(matrix.shape[0], dtype=np.intp)
        names = parameter_names(self._features(), self._levels())
        if known_kinds is not None:
            kind, known = counts.kind_codes(known_kinds)
            parts = names[: prior.layout.levels], names[prior.layout.levels :]
            names = [f"{name} of {label}" for part in parts for label in known for name in part]
        fitted, self.run_ = fit_known_kinds(matrix, kind, prior, self.method, settings, names)
        self.partition_ = kind[: len(self._groups())]
        self.kinds_ = Kinds(fitted.values, fitted.weight, self.partition_[None])

    def _partition_prior(self, prior: Any) -> PartitionPrior:
        limit = None if self.kinds == "learn" else check_whole('kinds, unless it is "learn",', self.kinds)
        if self.known_kinds_ is not None or self.method != "nuts" or prior.is_fixed or prior.conjugate:
            raise OptionError(
                "Kinds are learnt by sampling each one's base or concentration, so kinds= cannot go with kind=, "
                "pseudocounts=, prior= or empirical Bayes."
            )
        if len(self._groups()) > MOST_GROUPS_FOR_KINDS:
            raise DataError(f"Kinds can be learnt for {MOST_GROUPS_FOR_KINDS:,} groups, not {len(self._groups()):,}.")
        return PartitionPrior(check_between("kind_concentration", self.kind_concentration, 0, 100), limit)

    def _added_kinds(self, more: list[Tally]) -> Tally | None:
        if (self.known_kinds_ is None) != (not more):
            raise OptionError("Give kind= in both fit and partial_fit, or in neither.")
        return None if self.known_kinds_ is None else add([self.known_kinds_, *more])

    def _aligned(self, tallies: list[Tally]) -> sparse.csr_array:
        """Other counts, over this model's levels."""
        parts = zip(tallies, self._features(), self._levels(), strict=True)
        return counts.side_by_side(
            [counts.declared(tally, "the table" if name is None else name, known) for tally, name, known in parts]
        )

    def _distributions(self, groups: Any = None) -> tuple[Distributions, pd.Index]:
        every = Distributions.of(Layout.of(self._levels()), counts.side_by_side(self.tallies_), self.kinds_)
        if groups is None:
            return every, self._groups()
        wanted = labels.as_labels(groups, self._groups())
        return every.taken(labels.locate(self._groups(), wanted, "group")), wanted

    def _new_groups(self, matrix: sparse.csr_array, kind: Any) -> Distributions:
        new = self._distributions()[0].new(matrix)
        if kind is None:
            return new
        position = [labels.position_of(self._kind_labels(), kind, "kind")]
        values = self._profiles().taken((slice(None), position))
        return Distributions(new.layout, matrix, values, np.ones((len(values), 1)), None)

    def _level_summary(self, groups: Any, interval: float, table: int = 0) -> pd.DataFrame:
        chosen, wanted = self._distributions(groups)
        levels = self._levels()[table]
        if len(wanted) * len(levels) > MOST_CELLS:
            raise DataError(
                f"{len(wanted):,} groups x {len(levels):,} levels is past the limit of {MOST_CELLS:,} rows. "
                "Name some groups, or use predict_proba() for the means alone."
            )
        return chosen.table(table).summary(interval).set_axis(self._cells(wanted, table))

    def _cells(self, groups: pd.Index, table: int = 0) -> pd.MultiIndex:
        levels = self._levels()[table]
        return labels.crossed(groups, levels.rename("level" if levels.name is None else levels.name))

    def _profiles(self) -> Hyperparameters:
        """(draws, kinds, ...) for the known kinds, or for the representative ones."""
        if len(self.kinds_.assignment) == 1:
            return self.kinds_.values
        slots = partitions.matching(self.kinds_.assignment, self.partition_)
        return self.kinds_.values.taken((np.arange(len(slots))[:, None], slots))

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
        chosen, wanted = self._distributions(groups)
        assert chosen.assignment is not None
        return pd.DataFrame(partitions.together(chosen.assignment), wanted, wanted)

    @result
    def n_kinds(self, *, min_share: float = LEAST_KIND_SHARE) -> pd.Series:
        """The probability of each number of learnt kinds that hold more than `min_share` of the groups.

        The diagnostics cover the default. The count of smaller kinds mixes slowly.

        Parameters
        ----------
        min_share
            Kinds with no more than this share of the groups are not counted.

        Returns
        -------
        Series
            By the number of kinds.
        """
        return partitions.count_probabilities(self.kinds_.assignment, "kinds", min_share * self._learns_kinds())

    @result
    def partition(self) -> pd.Series:
        """Each group's kind, in the partition that best agrees with `same_kind()`.

        `population()` gives these kinds' profiles.

        Returns
        -------
        Series
            By group.
        """
        return pd.Series(self._kind_labels()[self.partition_], self._groups(), name="kind")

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
        return partitions.most_probable(self.kinds_.assignment, self._groups(), check_whole("n", n))

    @result
    def check(self) -> pd.DataFrame:
        """Posterior predictive checks. A `p_value` near 0 or 1 is a feature of the data that the model misses.

        Returns
        -------
        DataFrame
            A row per statistic: `observed`, its replicates' `lower` and `upper`, and `p_value`.
        """
        return self._distributions()[0].check(self.seed_)

    @result
    def to_arviz(self, *, log_likelihood: bool = False) -> "DataTree":
        """An ArviZ DataTree. `log_likelihood` has one value per group, with its distribution integrated out.

        Parameters
        ----------
        log_likelihood
            Add the pointwise log likelihood, for ArviZ's `loo`.

        Returns
        -------
        DataTree
            As for every model, with `log_likelihood` if asked for.
        """
        if not log_likelihood:
            return self._export({})
        every, groups = self._distributions()
        rows = np.flatnonzero(every.counts.sum(axis=1))
        self._check_draws_fit(len(rows))
        return self._export(
            {"log_likelihood": {"counts": Variable(every.taken(rows).log_likelihood().T, {"group": groups[rows]})}}
        )

    def _of_one_kind(self) -> tuple[sparse.csr_array, Hyperprior]:
        """The counts and their prior, for a plain program."""
        if self._shown_kinds() is not None or self.prior is not None:
            no_twin("kinds, or prior=")
        return counts.side_by_side(self.tallies_), self._hyperprior(self._levels())

    def _variables(self) -> dict[str, Variable]:
        variables = hyperparameter_variables(self._profiles(), self._features(), self._levels(), self._shown_kinds())
        if self._learns_kinds():
            variables["n_kinds"] = Variable(partitions.part_counts(self.kinds_.assignment, LEAST_KIND_SHARE))
        return variables

    def _shown_kinds(self) -> pd.Index | None:
        return self._kind_labels() if self._learns_kinds() or self.known_kinds_ is not None else None

    def _concentrations(self, interval: float) -> pd.DataFrame:
        variable = self._variables()["concentration"]
        dims = variable.dims
        index = pd.MultiIndex.from_product(dims.values(), names=list(dims)) if len(dims) > 1 else None
        if index is None:
            index = pd.Index(next(iter(dims.values()), ["concentration"]), name=next(iter(dims), None))
        return medians(variable.values, index, interval)

    def _priors(self) -> dict[str, str]:
        if not self._learns_kinds():
            return super()._priors()
        process = f"Chinese restaurant process ({self.kind_concentration})"
        return super()._priors() | {
            "kinds": process if self.kinds == "learn" else f"{self.kinds}, with uniform Dirichlet weights"
        }

    def _kind_findings(self) -> dict[str, pd.DataFrame]:
        if not self._learns_kinds():
            return {}
        return {"Number of kinds": self.n_kinds().to_frame(), "Representative partition": self.partition().to_frame()}

    def _checks(self) -> dict[str, pd.DataFrame]:
        every = self._distributions()[0]
        bags = budgets.LEFT_OUT_BAGS.count_for(1 + every.counts.nnz / len(every))
        some = every.taken(evenly(len(every), bags)).thinned(budgets.LEFT_OUT_BAG_DRAWS)
        return {
            "Posterior predictive checks": self.check(),
            "Leave-one-group-out": checks.loo_totals(some.log_likelihood()),
        }

    def _plots(self) -> Plots:
        drawn: Plots = {}
        if self._learns_kinds():
            shown = self._groups()[evenly(len(self._groups()), budgets.PLOTTED_PAIRS)]
            drawn["same_kind"] = lambda ax: plots.same_kind(self.same_kind(shown), ax=ax)
        if self.kinds_.values.log_concentration[0].size > 1:
            drawn["concentration"] = lambda ax: plots.intervals(
                self._concentrations(0.95), "Concentration", log=True, ax=ax
            )
            return drawn
        return drawn | self._prior_plot(self._levels(), self.kinds_.values.log_concentration.ravel())
