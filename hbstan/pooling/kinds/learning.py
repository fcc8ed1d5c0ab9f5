"""Choose how groups of counts are fitted: with no data, in tiers, in known kinds or in learnt ones."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from hbstan.arrays import Array
from hbstan.errors import OptionError, check_choice, option
from hbstan.mcmc.draws import Run
from hbstan.mcmc.sampling import Settings
from hbstan.pooling.dirichlet.hyperparameters import fit_hyperparameters
from hbstan.pooling.dirichlet.names import parameter_names
from hbstan.pooling.kinds.options import KindOptions, partition_prior_of, refuse_fitted_prior
from hbstan.pooling.kinds.point import estimate_kinds
from hbstan.pooling.kinds.sampler import Kinds, fit_known_kinds, learn_kinds, representative_kinds
from hbstan.pooling.tiers.outer import OuterTier, telling_tiers, tier_names
from hbstan.pooling.tiers.sampler import sample_tiers
from hbstan.tables import counts
from hbstan.tables.labels import label_texts
from hbstan.tables.tally import Tally


@dataclass(frozen=True)
class Learnt:
    run: Run
    kinds: Kinds
    partition: Array
    outer: list[OuterTier] = field(default_factory=list)


def learn(
    features: list[Any], tallies: list[Tally], known_kinds: Tally | None, options: KindOptions, settings: Settings
) -> Learnt:
    check_choice("method", options.method, ("nuts", "empirical_bayes"))
    groups, has_kinds = tallies[0].groups, options.kinds != 1 or known_kinds is not None
    if has_kinds:
        refuse_fitted_prior(options.prior)
    has_own_prior = options.prior.prior is None and options.prior.pseudocounts is None
    is_plain = has_own_prior and not has_kinds and options.method == "nuts"
    if is_plain and (tiers := telling_tiers(groups)):
        return _in_tiers(features, tallies, tiers, options, settings)
    if options.kinds != 1:
        learnt = _in_learnt_kinds(tallies, known_kinds, options, settings)
    else:
        learnt = _in_known_kinds(features, tallies, known_kinds, options, settings)
    if groups.nlevels == 1:
        return learnt
    reason = (
        "each outer group holds only one" if is_plain else "tiers need one kind, the default method and a learnt prior"
    )
    return replace(learnt, run=learnt.run.with_note(f"The group columns only name the groups, as {reason}."))


def from_the_prior(levels: list[pd.Index], options: KindOptions, settings: Settings) -> Learnt:
    """Whatever the number of kinds, the first group's kind is a draw from the prior."""
    if options.method != "nuts" or options.prior.prior is not None:
        raise OptionError(f"A fit with no data takes neither {option('prior')} nor another {option('method')}.")
    prior, nothing = options.prior.over(levels), np.zeros(0, dtype=np.intp)
    no_counts = sparse.csr_array((0, prior.layout.levels))
    values, run = fit_hyperparameters(no_counts, prior, "nuts", settings, [""] * (prior.layout.levels + len(levels)))
    return Learnt(run, Kinds.of_one(values, 0), nothing)


def _in_tiers(
    features: list[Any],
    tallies: list[Tally],
    tiers: list[tuple[Array, pd.Index]],
    options: KindOptions,
    settings: Settings,
) -> Learnt:
    levels, groups = [tally.levels for tally in tallies], tallies[0].groups
    named = tier_names(groups, [labels.nlevels for _, labels in tiers])
    matrix, prior = counts.side_by_side(tallies), options.prior.over(levels)
    values, outer, run = sample_tiers(matrix, prior, tiers, named, parameter_names(features, levels), settings)
    kinds = Kinds.of_one(values, len(groups))
    return Learnt(run, kinds, kinds.assignment[0], outer)


def _in_learnt_kinds(
    tallies: list[Tally], known_kinds: Tally | None, options: KindOptions, settings: Settings
) -> Learnt:
    matrix, prior = counts.side_by_side(tallies), options.prior.over([tally.levels for tally in tallies])
    partition_prior = partition_prior_of(options, prior, known_kinds, matrix.shape[0])
    if options.method == "nuts":
        kinds, run = learn_kinds(matrix, prior, partition_prior, settings, label_texts(tallies[0].groups))
    else:
        kinds, run = estimate_kinds(matrix, prior, partition_prior, settings.rng())
    return Learnt(run, kinds, representative_kinds(kinds.assignment))


def _in_known_kinds(
    features: list[Any], tallies: list[Tally], known_kinds: Tally | None, options: KindOptions, settings: Settings
) -> Learnt:
    """Or in one kind, with the groups of any fitted prior."""
    levels = [tally.levels for tally in tallies]
    own, prior = counts.side_by_side(tallies), options.prior.over(levels)
    past = [counts.aligned(each.tallies, features, levels) for each in options.prior.past_fits()]
    matrix = sparse.vstack([own, *past], format="csr")
    kind, names = np.zeros(matrix.shape[0], dtype=np.intp), parameter_names(features, levels)
    if known_kinds is not None:
        kind, known = counts.kind_codes(known_kinds)
        parts = names[: prior.layout.levels], names[prior.layout.levels :]
        names = [f"{name} of {label}" for part in parts for label in known for name in part]
    kinds, run = fit_known_kinds(matrix, kind, prior, options.method, settings, names)
    partition = kind[: own.shape[0]]
    return Learnt(run, replace(kinds, assignment=partition[None]), partition)
