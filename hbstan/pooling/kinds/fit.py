"""The fit of groups of counts that may come in kinds: bags of one feature's levels, or categories of objects."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy import sparse

from hbstan import budgets
from hbstan.arrays import Array, blocks, evenly, fingerprints
from hbstan.engine.plain import no_twin
from hbstan.errors import DataError, OptionError, check_between, check_choice, check_whole, option
from hbstan.mcmc import checks
from hbstan.mcmc.draws import Variable, medians
from hbstan.mcmc.evidence import Evidence, no_evidence
from hbstan.mcmc.fit import Fit
from hbstan.mcmc.sampling import Settings
from hbstan.pooling.dirichlet.distributions import Distributions
from hbstan.pooling.dirichlet.evidence import check_has_constant, of_tables
from hbstan.pooling.dirichlet.hyperparameters import Hyperparameters
from hbstan.pooling.dirichlet.hyperprior import Hyperprior, Layout
from hbstan.pooling.dirichlet.names import hyperparameter_variables, parameter_names
from hbstan.pooling.dirichlet.options import CountPrior
from hbstan.pooling.kinds import partitions
from hbstan.pooling.kinds.partition_prior import PartitionPrior
from hbstan.pooling.kinds.point import estimate_kinds
from hbstan.pooling.kinds.sampler import LEAST_KIND_SHARE, Kinds, fit_known_kinds, learn_kinds, representative_kinds
from hbstan.saving.codec import Record, record_of
from hbstan.tables import counts, labels
from hbstan.tables.labels import label_texts
from hbstan.tables.tally import Tally, add

MOST_GROUPS_FOR_KINDS = 50_000
MOST_CELLS = 5_000_000


@dataclass(frozen=True)
class KindOptions:
    prior: CountPrior
    levels: Any
    kinds: Any
    kind_concentration: Any
    method: str
    category_concentration: Any = None

    def in_words(self) -> dict[str, str]:
        if self.kinds == 1:
            return self.prior.in_words()
        process = f"Chinese restaurant process ({self.kind_concentration})"
        kinds = process if self.kinds == "learn" else f"{self.kinds}, with uniform Dirichlet weights"
        return self.prior.in_words() | {"kinds": kinds}


@dataclass(frozen=True, kw_only=True, eq=False)
class GroupedFit(Fit):
    columns: dict[str, Any]
    tallies: list[Tally]  # one per feature
    known_kinds: Tally | None
    kinds: Kinds
    partition: Array  # each group's kind, known or representative

    @classmethod
    def learnt(
        cls,
        columns: dict[str, Any],
        tallies: list[Tally],
        known_kinds: Tally | None,
        options: KindOptions,
        settings: Settings,
    ) -> Self:
        check_choice("method", options.method, ("nuts", "empirical_bayes"))
        features, levels, groups = _features(columns), [tally.levels for tally in tallies], tallies[0].groups
        matrix, prior, past = counts.side_by_side(tallies), options.prior.over(levels), options.prior.past_fits()
        if options.kinds != 1 or known_kinds is not None:
            refuse_fitted_prior(options.prior)
        if options.kinds != 1:
            partition_prior = _partition_prior(options, prior, known_kinds, len(groups))
            if options.method == "nuts":
                kinds, run = learn_kinds(matrix, prior, partition_prior, settings, label_texts(groups))
            else:
                kinds, run = estimate_kinds(matrix, prior, partition_prior, settings.rng())
            partition = representative_kinds(kinds.assignment)
        else:
            matrix = sparse.vstack([matrix, *(_aligned(each.tallies, features, levels) for each in past)], format="csr")
            kind, names = np.zeros(matrix.shape[0], dtype=np.intp), parameter_names(features, levels)
            if known_kinds is not None:
                kind, known = counts.kind_codes(known_kinds)
                parts = names[: prior.layout.levels], names[prior.layout.levels :]
                names = [f"{name} of {label}" for part in parts for label in known for name in part]
            kinds, run = fit_known_kinds(matrix, kind, prior, options.method, settings, names)
            partition = kind[: len(groups)]
            kinds = replace(kinds, assignment=partition[None])
        return cls(
            run=run,
            settings=settings,
            columns=columns,
            tallies=tallies,
            known_kinds=known_kinds,
            kinds=kinds,
            partition=partition,
        )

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
        return (pd.RangeIndex(1, self.partition.max() + 2) if known is None else known.levels).rename("kind")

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

    def added_kinds(self, more: list[Tally]) -> Tally | None:
        if (self.known_kinds is None) != (not more):
            raise OptionError("Give kind= in both fit and partial_fit, or in neither.")
        return None if self.known_kinds is None else add([self.known_kinds, *more])

    def distributions(self, groups: Any = None) -> tuple[Distributions, pd.Index]:
        kinds = self.kinds
        every = Distributions(
            Layout.of(self.levels), counts.side_by_side(self.tallies), kinds.values, kinds.weight, kinds.assignment
        )
        if groups is None:
            return every, self.groups
        wanted = labels.as_labels(groups, self.groups)
        return every.taken(labels.locate(self.groups, wanted, "group")), wanted

    def new_groups(self, matrix: sparse.csr_array, kind: Any) -> Distributions:
        new = self.distributions()[0].new(matrix)
        if kind is None:
            return new
        position = [labels.position_of(self.kind_labels, kind, "kind")]
        values = self.profiles.taken((slice(None), position))
        return Distributions(new.layout, matrix, values, np.ones((len(values), 1)), None)

    def level_summary(self, groups: Any, interval: float, table: int = 0) -> pd.DataFrame:
        chosen, wanted = self.distributions(groups)
        levels = self.levels[table]
        if len(wanted) * len(levels) > MOST_CELLS:
            raise DataError(
                f"{len(wanted):,} groups x {len(levels):,} levels is past the limit of {MOST_CELLS:,} rows. "
                f"Name some groups, or use {option('means', 'predict_proba()')} for the means alone."
            )
        return chosen.table(table).summary(interval).set_axis(self.cells(wanted, table))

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
        return variables

    def checks(self) -> dict[str, pd.DataFrame]:
        every = self.distributions()[0]
        bags = budgets.LEFT_OUT_BAGS.count_for(1 + every.counts.nnz / len(every))
        some = every.taken(evenly(len(every), bags)).thinned(budgets.LEFT_OUT_BAG_DRAWS)
        return {
            "Posterior predictive checks": every.check(self.settings.seed),
            "Leave-one-group-out": checks.loo_totals(some.log_likelihood()),
        }

    def aligned(self, tallies: list[Tally]) -> sparse.csr_array:
        return _aligned(tallies, self.features, self.levels)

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
        chosen, wanted = self.distributions(groups)
        assert chosen.assignment is not None
        return pd.DataFrame(partitions.together(chosen.assignment), wanted, wanted)

    def _kind_counts(self, min_share: float | None) -> Array:
        if min_share is None:
            return partitions.lasting_counts(self.kinds.assignment, self.partition, LEAST_KIND_SHARE)
        return partitions.part_counts(self.kinds.assignment, min_share * self.learns_kinds)

    def n_kinds(self, min_share: float | None = None) -> pd.Series:
        self.check_kinds_were_sampled()
        return partitions.count_probabilities(self._kind_counts(min_share), "kinds")

    def kind_of_each(self) -> pd.Series:
        return pd.Series(self.kind_labels[self.partition], self.groups, name="kind")

    def kind_findings(self) -> dict[str, pd.DataFrame]:
        if not self.learns_kinds:
            return {}
        number = {} if self.has_point_kinds else {"Number of kinds": self.n_kinds().to_frame()}
        return number | {"Representative partition": self.kind_of_each().to_frame()}

    def log_likelihood(self) -> dict[str, Variable]:
        every, groups = self.distributions()
        rows = np.flatnonzero(every.counts.sum(axis=1))
        self.check_draws_fit(len(rows))
        return {"counts": Variable(every.taken(rows).log_likelihood().T, {"group": groups[rows]})}

    def outcomes(self) -> pd.Series:
        matrix = counts.side_by_side(self.tallies)
        cells = [f"{name}: {text}" for name, levels in zip(self.features, self.levels) for text in label_texts(levels)]
        keys = pd.util.hash_array(np.array(cells, dtype=object)) % 1_000_003
        return fingerprints(self.groups, matrix @ keys.astype(float))[matrix.sum(axis=1) > 0]

    def evidence(self, prior: CountPrior) -> Evidence:
        """Of one ordering of each group's counts, given any known kinds."""
        check_has_constant(prior)
        if self.learns_kinds:
            no_evidence("it is not worked out for learnt kinds. See n_kinds() for the probability of each number")
        matrix, hyperprior, evidence = counts.side_by_side(self.tallies), prior.over(self.levels), Evidence()
        for kind in np.unique(self.partition).tolist():
            values = self.kinds.values.taken((slice(None), kind))
            evidence += of_tables(matrix[self.partition == kind], hyperprior, values, self.settings, kind)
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
        if self.shown_kinds is not None or prior.prior is not None:
            no_twin("kinds, or prior=")
        return counts.side_by_side(self.tallies), prior.over(self.levels)

    def stored(self) -> Record:
        data = {
            "columns": self.columns,
            "counts": list(map(record_of, self.tallies)),
            "known_kinds": self.known_kinds and record_of(self.known_kinds),
        }
        kinds = {"kind_weights": self.kinds.weight, "kinds": self.kinds.assignment, "partition": self.partition}
        return super().stored() | {"data": data, "posterior": record_of(self.kinds.values) | kinds}

    @classmethod
    def _fields_from(cls, record: Record) -> dict[str, Any]:
        data, posterior = record["data"], record["posterior"]
        return {
            "columns": data["columns"],
            "tallies": [Tally(**each) for each in data["counts"]],
            "known_kinds": data["known_kinds"] and Tally(**data["known_kinds"]),
            "kinds": Kinds(Hyperparameters.restored(posterior), posterior["kind_weights"], posterior["kinds"]),
            "partition": posterior["partition"],
        }


def _features(columns: dict[str, Any]) -> list[Any]:
    """A name for each tally; None for a lone table."""
    return list(columns.get("features", [None]))


def _aligned(tallies: list[Tally], features: list[Any], levels: list[pd.Index]) -> sparse.csr_array:
    """Other counts, over these levels."""
    parts = zip(tallies, features, levels, strict=True)
    return counts.side_by_side(
        [counts.declared(tally, "the table" if name is None else name, known) for tally, name, known in parts]
    )


def _partition_prior(options: KindOptions, prior: Hyperprior, known_kinds: Tally | None, groups: int) -> PartitionPrior:
    limit = None if options.kinds == "learn" else check_whole('kinds, unless it is "learn",', options.kinds)
    if known_kinds is not None:
        raise OptionError(f"Kinds are either learnt or known, so {option('kinds')} cannot go with {option('kind')}.")
    check_can_have_kinds(prior, groups)
    return PartitionPrior(check_between("kind_concentration", options.kind_concentration, 0, 100), limit)


def refuse_fitted_prior(prior: CountPrior) -> None:
    if prior.past_fits():
        raise OptionError("A fitted model can be the prior only when there is one kind.")


def check_can_have_kinds(prior: Hyperprior, groups: int) -> None:
    if prior.is_fixed or prior.conjugate:
        raise OptionError(
            f"Each kind learns a base or a concentration, so {option('kinds')} cannot go with "
            f"{option('pseudocounts')}, or with a joint or fitted prior."
        )
    if groups > MOST_GROUPS_FOR_KINDS:
        raise DataError(f"Kinds can be learnt for {MOST_GROUPS_FOR_KINDS:,} groups, not {groups:,}.")
