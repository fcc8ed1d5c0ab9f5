"""The categories that were drawn for objects with no label, and what they add to the labelled ones."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from hbstan import budgets
from hbstan.arrays import Array, evenly
from hbstan.errors import DataError, OptionError, check_between, option
from hbstan.mcmc.sampling import Settings
from hbstan.pooling.dirichlet.distributions import Distributions
from hbstan.pooling.dirichlet.hyperparameters import Hyperparameters
from hbstan.pooling.dirichlet.replicates import check_counts, checked_rows
from hbstan.pooling.family import updated
from hbstan.pooling.kinds import partitions
from hbstan.pooling.kinds.categories import Sorting, discover_categories
from hbstan.pooling.kinds.learning import Learnt
from hbstan.pooling.kinds.options import KindOptions, partition_prior_of
from hbstan.pooling.kinds.sampler import representative_kinds
from hbstan.tables import counts
from hbstan.tables.objects import MOST_UNLABELLED, Objects
from hbstan.tables.tally import Tally

MOST_LABELLED = 100_000  # objects, beside unlabelled ones
_NEW = "(new)"


@dataclass(frozen=True)
class Discovery:
    objects: list[Tally]  # the unlabelled ones, by feature
    categories: Array  # (draws, objects); the labelled categories come first
    labelled: pd.Index

    @property
    def rows(self) -> pd.Index:
        return self.objects[0].groups

    def probabilities(self) -> pd.DataFrame:
        if not len(self.labelled):
            raise OptionError("No object had a label, so no category has a name. See same_category().")
        last = len(self.labelled)
        chances = [np.bincount(own.clip(max=last), minlength=last + 1) / len(own) for own in self.categories.T]
        return pd.DataFrame(np.array(chances), self.rows, pd.Index([*self.labelled, _NEW], name=self.labelled.name))

    def representative(self) -> pd.Series:
        if not len(self.labelled):
            return pd.Series(partitions.representative(self.categories) + 1, self.rows, name="category")
        chances = self.probabilities()
        found = chances.idxmax(axis=1).astype(object).rename("category")
        is_new = chances.to_numpy().argmax(axis=1) == len(self.labelled)
        if is_new.any():
            found[is_new] = [f"(new {part + 1})" for part in partitions.representative(self.categories[:, is_new])]
        return found.infer_objects()

    def together(self) -> pd.DataFrame:
        return pd.DataFrame(partitions.together(partitions.canonical(self.categories)), self.rows, self.rows)

    def numbers(self) -> pd.Series:
        new = [len(np.unique(own[own >= len(self.labelled)])) for own in self.categories]
        return partitions.count_probabilities(np.add(new, len(self.labelled)), "categories")

    def check(self, source: Distributions, seed: int) -> pd.DataFrame:
        """With each draw's own categories. `source` has the representative ones, which are tidier than most draws'."""
        objects, representative = counts.side_by_side(self.objects), partitions.representative(self.categories)
        kinds = source.assignment
        assert kinds is not None

        def categories_at(draw: int) -> tuple[Array, Array]:
            drawn, first = np.unique(self.categories[draw], return_index=True)
            some = checked_rows(len(drawn), source.layout)
            members = drawn[some, None] == self.categories[draw]
            return members.astype(float) @ objects, kinds[draw % len(kinds), representative[first[some]]]

        return check_counts(source.layout, source.values, categories_at, seed)

    def added_to(self, source: Distributions, positions: Array) -> Distributions:
        """These labelled categories, each with a prior that the objects which joined it in that draw have updated."""
        layout, objects = source.layout, counts.side_by_side(self.objects)
        draws = evenly(len(source.values), budgets.OUTER_DRAWS.count_for(len(positions) * layout.levels))
        source = source.at(draws)
        assert source.assignment is not None
        values = source.values.taken((np.arange(len(draws))[:, None], source.assignment))
        joined = np.stack([(self.categories[draws] == position) @ objects for position in positions], axis=1)
        totals = layout.sum(joined)
        base, _ = updated(values.base, values.concentration[..., layout.table], joined, totals[..., layout.table])
        values = Hyperparameters(np.log(base.clip(1e-300)), np.log(values.concentration + totals))
        return Distributions.of_known_kinds(layout, source.counts, values, np.arange(len(positions)))


def discover(
    objects: Objects, features: list[Any], options: KindOptions, settings: Settings
) -> tuple[list[Tally], Learnt, Array]:
    """The counts of the labelled categories or, with none, of representative ones; their kinds; and the draws."""
    if options.method != "nuts":
        raise OptionError(f"Objects with no label need the default {option('method')}.")
    sorting = _sorting(objects, options)
    prior = options.prior.over([tally.levels for tally in objects.unlabelled])
    partition_prior = None if options.kinds == 1 else partition_prior_of(options, prior, None, 0)
    kinds, categories, run = discover_categories(sorting, prior, partition_prior, settings, features)
    if objects.labelled:
        tallies, assignment = objects.labelled, kinds.assignment[:, : len(sorting.sizes)]
    else:
        category = partitions.representative(categories)
        groups = pd.RangeIndex(1, category.max() + 2, name="category")
        tallies = [tally.regrouped(category, groups) for tally in objects.unlabelled]
        assignment = partitions.matching(kinds.assignment, category)
    return tallies, Learnt(run, replace(kinds, assignment=assignment), representative_kinds(assignment)), categories


def _sorting(objects: Objects, options: KindOptions) -> Sorting:
    unlabelled = counts.side_by_side(objects.unlabelled)
    labelled = counts.side_by_side(objects.labelled) if objects.labelled else sparse.csr_array((0, unlabelled.shape[1]))
    sizes = objects.sizes.counts.sum(axis=1) if objects.sizes else np.zeros(0)
    for noun, number, limit in (
        ("levels", unlabelled.shape[1], 10 * MOST_UNLABELLED),
        ("labelled categories", len(sizes), MOST_UNLABELLED),
        ("labelled objects", sizes.sum(), MOST_LABELLED),
    ):
        if number > limit:
            raise DataError(
                f"Categories can be discovered with {limit:,} {noun}, not {number:,.0f}. "
                f"Label the {unlabelled.shape[0]:,} objects that have no category, or remove them."
            )
    return Sorting(unlabelled, labelled, sizes, check_between("category_concentration", options.category_concentration))
