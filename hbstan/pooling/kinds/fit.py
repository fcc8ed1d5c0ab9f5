"""The fit of groups of counts that may come in kinds: bags of one feature's levels, or categories of objects."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy import sparse

from hbstan import budgets
from hbstan.arrays import Array, blocks, fingerprints
from hbstan.engine.plain import no_twin
from hbstan.errors import DataError, OptionError, option
from hbstan.mcmc import checks
from hbstan.mcmc.draws import Variable, medians
from hbstan.mcmc.evidence import Evidence, no_evidence
from hbstan.mcmc.fit import Fit
from hbstan.mcmc.sampling import Settings
from hbstan.pooling.dirichlet.distributions import Distributions
from hbstan.pooling.dirichlet.evidence import check_has_constant, of_tables
from hbstan.pooling.dirichlet.hyperparameters import Hyperparameters
from hbstan.pooling.dirichlet.hyperprior import Hyperprior, Layout
from hbstan.pooling.dirichlet.names import hyperparameter_variables
from hbstan.pooling.dirichlet.options import CountPrior
from hbstan.pooling.kinds import learning, partitions
from hbstan.pooling.kinds.options import KindOptions
from hbstan.pooling.kinds.sampler import LEAST_KIND_SHARE, Kinds
from hbstan.pooling.tiers.outer import Nesting, OuterTier
from hbstan.saving.codec import Record, record_of
from hbstan.tables import counts, labels
from hbstan.tables.labels import label_texts
from hbstan.tables.tally import Tally

MOST_CELLS = 5_000_000


@dataclass(frozen=True, kw_only=True, eq=False)
class GroupedFit(Fit):
    columns: dict[str, Any]
    tallies: list[Tally]  # one per feature
    known_kinds: Tally | None
    kinds: Kinds
    partition: Array  # each group's kind, known or representative
    outer: list[OuterTier] = field(default_factory=list)  # if the groups are nested

    @classmethod
    def learnt(
        cls,
        columns: dict[str, Any],
        tallies: list[Tally],
        known_kinds: Tally | None,
        options: KindOptions,
        settings: Settings,
    ) -> Self:
        learnt = learning.learn(_features(columns), tallies, known_kinds, options, settings)
        return cls(settings=settings, columns=columns, tallies=tallies, known_kinds=known_kinds, **record_of(learnt))

    @classmethod
    def of_no_data(cls, columns: dict[str, Any], levels: list[Any], options: KindOptions, settings: Settings) -> Self:
        features = _features(columns)
        tallies = [counts.declared(Tally.empty(name), name, each) for name, each in zip(features, levels)]
        learnt = learning.from_the_prior([tally.levels for tally in tallies], options, settings)
        return cls(settings=settings, columns=columns, tallies=tallies, known_kinds=None, **record_of(learnt))

    @cached_property
    def nesting(self) -> Nesting | None:
        if not self.outer:
            return None
        return Nesting(Layout.of(self.levels), self.groups, self.kinds.values.taken(np.s_[:, 0]), self.outer)

    @cached_property
    def matrix(self) -> sparse.csr_array:
        return sparse.hstack([tally.counts for tally in self.tallies], format="csr")

    @property
    def features(self) -> list[Any]:
        return _features(self.columns)

    @property
    def learns_kinds(self) -> bool:
        """Learnt kinds have a last slot for those not yet seen."""
        return self.known_kinds is None and self.kinds.weight.shape[1] > 1

    @property
    def levels(self) -> list[pd.Index]:
        return [tally.levels for tally in self.tallies]

    @property
    def groups(self) -> pd.Index:
        return self.tallies[0].groups

    @property
    def kind_labels(self) -> pd.Index:
        known = self.known_kinds
        return (pd.RangeIndex(1, self.partition.max(initial=0) + 2) if known is None else known.levels).rename("kind")

    @property
    def shown_kinds(self) -> pd.Index | None:
        return self.kind_labels if self.learns_kinds or self.known_kinds is not None else None

    @cached_property
    def profiles(self) -> Hyperparameters:
        """(draws, kinds, ...) for the known kinds, or for the representative ones."""
        if len(self.kinds.assignment) == 1:
            return self.kinds.values
        slots = partitions.matching(self.kinds.assignment, self.partition)
        return self.kinds.values.taken((np.arange(len(slots))[:, None], slots))

    def check_kinds_are_given_again(self, are_given: bool) -> None:
        if (self.known_kinds is not None) != are_given:
            raise OptionError("Give kind= in both fit and partial_fit, or in neither.")

    def distributions(self, groups: Any = None) -> tuple[Distributions, pd.Index]:
        layout, kinds, nesting = Layout.of(self.levels), self.kinds, self.nesting
        if nesting is None:
            every = Distributions(layout, self.matrix, kinds.values, kinds.weight, kinds.assignment)
        else:
            every = Distributions.of_known_kinds(layout, self.matrix, nesting.parents, nesting.parent)
        if groups is None:
            return every, self.groups
        wanted = labels.as_labels(groups, self.groups)
        return every.taken(labels.locate(self.groups, wanted, "group")), wanted

    def new_groups(
        self, matrix: sparse.csr_array, kind: Any, named: pd.DataFrame | None = None
    ) -> Iterator[tuple[Array, Distributions]]:
        """Some rows at a time. If groups are nested, each starts from the outer group that it has in `named`."""
        layout, rows = Layout.of(self.levels), np.arange(matrix.shape[0])
        position = None if kind is None else labels.position_of(self.kind_labels, kind, "kind")
        if self.nesting is not None:
            named = pd.DataFrame(index=rows) if named is None else named
            for within, values in self.nesting.new_parents(named, self.settings):
                yield within, Distributions.of_one_kind(layout, matrix[within], values).new(matrix[within])
        elif position is None:
            yield rows, self.distributions()[0].new(matrix)
        else:
            yield rows, Distributions.of_one_kind(layout, matrix, self.profiles.taken(np.s_[:, position])).new(matrix)

    def with_new_groups(self, matrix: sparse.csr_array, named: pd.DataFrame, options: KindOptions) -> Distributions:
        """From another fit that has these groups too, for counts that tell too much to be added by reweighting."""
        size = len(self.groups)
        groups = pd.RangeIndex(size + matrix.shape[0]) if self.nesting is None else self.nesting.extended(named)
        tallies = self._as_tallies(groups, self.matrix, matrix)
        other = GroupedFit.learnt(self.columns, tallies, None, options, self.settings)
        other.run.diagnostics.warn_if_failed()
        return other.distributions()[0].taken(slice(size, None))

    def _as_tallies(self, groups: pd.Index, *matrices: sparse.csr_array) -> list[Tally]:
        """A tally per feature, of these counts one above the other."""
        layout, rows = Layout.of(self.levels), sparse.vstack(matrices, format="csr")
        return [Tally(groups, levels, rows[:, layout.span(table)]) for table, levels in enumerate(self.levels)]

    def level_summary(self, groups: Any, interval: float, table: int = 0, by: Any = None) -> pd.DataFrame:
        if by not in (None, self.groups.names[-1]):
            return self._outer_summary(groups, interval, table, by)
        chosen, wanted = self._posterior_of(groups)
        levels = self.levels[table]
        if len(wanted) * len(levels) > MOST_CELLS:
            raise DataError(
                f"{len(wanted):,} groups x {len(levels):,} levels is past the limit of {MOST_CELLS:,} rows. "
                f"Name some groups, or use {option('means', 'predict_proba()')} for the means alone."
            )
        return chosen.table(table).summary(interval).set_axis(self.cells(wanted, table))

    def _posterior_of(self, groups: Any) -> tuple[Distributions, pd.Index]:
        """As `distributions`, with whatever else tells of these groups."""
        return self.distributions(groups)

    def _outer_summary(self, groups: Any, interval: float, table: int, by: Any) -> pd.DataFrame:
        if self.nesting is None:
            raise OptionError(f"{option('by')} names an outer tier, and this model's groups are not nested.")
        wanted, summary = self.nesting.summary(by, groups, self.tallies[table], table, interval)
        return summary.set_axis(self.cells(wanted, table))

    def cells(self, groups: pd.Index, table: int = 0) -> pd.MultiIndex:
        levels = self.levels[table]
        return labels.crossed(groups, levels.rename("level" if levels.name is None else levels.name))

    def concentrations(self, interval: float) -> pd.DataFrame:
        variable = self.variables()["concentration"]
        dims = variable.dims
        index = pd.MultiIndex.from_product(dims.values(), names=list(dims)) if len(dims) > 1 else None
        if index is None:
            index = pd.Index(next(iter(dims.values()), ["concentration"]), name=next(iter(dims), None))
        return medians(variable.values, index, interval)

    def variables(self) -> dict[str, Variable]:
        variables = hyperparameter_variables(self.profiles, self.features, self.levels, self.shown_kinds)
        if self.learns_kinds:
            variables["n_kinds"] = Variable(self._kind_counts(None))
        if self.nesting is not None:
            dims = {"tier": self.nesting.names} | variables["concentration"].dims
            variables["concentration"] = Variable(
                self.nesting.concentrations().reshape(-1, *map(len, dims.values())), dims
            )
        return variables

    def check(self) -> pd.DataFrame:
        if not len(self.groups):
            return checks.predictive_table({}, {})
        return self.distributions()[0].check(self.settings.seed)

    def checks(self) -> dict[str, pd.DataFrame]:
        return {"Posterior predictive checks": self.check()}

    def aligned(self, tallies: list[Tally]) -> sparse.csr_array:
        return counts.aligned(tallies, self.features, self.levels)

    @property
    def has_point_kinds(self) -> bool:
        return self.learns_kinds and self.run.diagnostics.method == "empirical_bayes"

    def check_kinds_were_sampled(self) -> None:
        if self.has_point_kinds:
            raise OptionError(
                "A point estimate has one partition, so it gives no probabilities of others. "
                'See partition(), or fit with method="nuts".'
            )

    def same_kind(self, groups: Any) -> pd.DataFrame:
        self.check_kinds_were_sampled()
        rows = np.arange(len(self.groups)) if groups is None else labels.positions_of(self.groups, groups)
        return pd.DataFrame(partitions.together(self.kinds.assignment[:, rows]), self.groups[rows], self.groups[rows])

    @cached_property
    def _lasting_counts(self) -> Array:
        return partitions.lasting_counts(self.kinds.assignment, self.partition, LEAST_KIND_SHARE)

    def _kind_counts(self, min_share: float | None) -> Array:
        if min_share is None:
            return self._lasting_counts
        return partitions.part_counts(self.kinds.assignment, min_share * self.learns_kinds)

    def n_kinds(self, min_share: float | None = None) -> pd.Series:
        self.check_kinds_were_sampled()
        return partitions.count_probabilities(self._kind_counts(min_share), "kinds")

    def kind_of_each(self) -> pd.Series:
        return pd.Series(self.kind_labels[self.partition], self.groups, name="kind")

    def log_likelihood(self) -> dict[str, Variable]:
        every, groups = self.distributions()
        rows = np.flatnonzero(every.counts.sum(axis=1))
        self.check_draws_fit(len(rows))
        return {"counts": Variable(every.taken(rows).log_likelihood().T, {"group": groups[rows]})}

    def outcomes(self) -> pd.Series:
        cells = [f"{name}: {text}" for name, levels in zip(self.features, self.levels) for text in label_texts(levels)]
        keys = pd.util.hash_array(np.array(cells, dtype=object)) % 1_000_003
        return fingerprints(self.groups, self.matrix @ keys.astype(float))[self.matrix.sum(axis=1) > 0]

    def evidence(self, prior: CountPrior) -> Evidence:
        """Of one ordering of each group's counts, given any known kinds."""
        check_has_constant(prior)
        if self.learns_kinds:
            no_evidence("it is not worked out for learnt kinds. See n_kinds() for the probability of each number")
        if self.outer:
            no_evidence("it is not worked out for nested groups")
        hyperprior, evidence = prior.over(self.levels), Evidence()
        for kind in np.unique(self.partition).tolist():
            values = self.kinds.values.taken((slice(None), kind))
            evidence += of_tables(self.matrix[self.partition == kind], hyperprior, values, self.settings, kind)
        return evidence

    def kind_probabilities(self, matrix: sparse.csr_array) -> Array:
        """(new groups, kinds). A draw's slot stands for the representative kinds of the groups that it holds."""
        if self.shown_kinds is None:
            raise OptionError(f"This model has one kind. Fit it with {option('kinds')} or {option('kind')}.")
        new = self.distributions()[0].thinned(budgets.NEW_BAGS.count_for(matrix.nnz + matrix.shape[0]))
        assert new.assignment is not None
        draws, slots = new.weight.shape
        shares = np.resize(
            partitions.shares(new.assignment, self.partition, slots), (draws * slots, len(self.kind_labels))
        )
        new = replace(new.new(matrix), weight=new.weight * shares.any(axis=1).reshape(draws, slots))
        return np.vstack(
            [new.taken(rows).membership() @ shares for rows in blocks(len(new), len(shares), budgets.DRAW_CELLS)]
        )

    def of_one_kind(self, prior: CountPrior) -> tuple[sparse.csr_array, Hyperprior]:
        """The counts and their prior, for a plain program."""
        if self.shown_kinds is not None or prior.prior is not None or self.outer or not len(self.groups):
            no_twin("kinds, nested groups, prior=, or no data")
        return self.matrix, prior.over(self.levels)

    def stored(self) -> Record:
        data = {
            "columns": self.columns,
            "counts": list(map(record_of, self.tallies)),
            "known_kinds": self.known_kinds and record_of(self.known_kinds),
        }
        kinds = {"kind_weights": self.kinds.weight, "kinds": self.kinds.assignment, "partition": self.partition}
        outer = {"outer_tiers": list(map(record_of, self.outer))}
        return super().stored() | {"data": data, "posterior": record_of(self.kinds.values) | kinds | outer}

    @classmethod
    def _fields_from(cls, record: Record) -> dict[str, Any]:
        data, posterior = record["data"], record["posterior"]
        return {
            "columns": data["columns"],
            "tallies": [Tally(**each) for each in data["counts"]],
            "known_kinds": data["known_kinds"] and Tally(**data["known_kinds"]),
            "kinds": Kinds(Hyperparameters.restored(posterior), posterior["kind_weights"], posterior["kinds"]),
            "partition": posterior["partition"],
            "outer": [OuterTier(**each) for each in posterior.get("outer_tiers", [])],
        }


def _features(columns: dict[str, Any]) -> list[Any]:
    """A name for each tally; None for a lone table."""
    return list(columns.get("features", [None]))
