"""Sentences' probabilities, averaged over the posterior: in closed form as far as can be, and otherwise over draws."""

import itertools
from collections.abc import Callable

import numpy as np
import pandas as pd
from scipy import sparse

from hbstan import budgets
from hbstan.arrays import Array, first_rows, log_sum_exp
from hbstan.sequences.grammars import dirichlet
from hbstan.sequences.grammars.factoring import Factored


def log_predictive(
    factored: Factored, left: Array, shape: Array, is_sampled: Array, log_draws: Callable[[int], Array]
) -> Array:
    """From each rule's non-terminal, its Dirichlet shape, and whether it was sampled instead.

    Non-terminals that were not sampled are independent of the rest, so their part of a sentence is a Dirichlet moment,
    unless a choice ties them to others.
    """
    needs_draws = (factored.rule_uses @ is_sampled > 0) | (factored.choice_uses.sum(axis=1) > 0)
    is_tied = np.isin(left, left[is_sampled | (factored.choices.powers.sum(axis=0) > 0)])
    drawn_uses = sparse.csr_array(factored.rule_uses * is_tied * needs_draws[:, None])
    drawn_uses.eliminate_zeros()
    exact = factored.log_constant + dirichlet.log_moments(shape, left, factored.rule_uses - drawn_uses)
    if not needs_draws.any():
        return exact
    # With their words taken out, many sentences are alike.
    first, position = _distinct_rows(sparse.hstack([drawn_uses, factored.choice_uses], format="csr"))
    rest = Factored(np.zeros(len(first)), drawn_uses[first], factored.choice_uses[first], factored.choices)
    logs = rest.log_probabilities(log_draws(budgets.SENTENCE_DRAWS.count_for(rest.size)))
    return exact + (log_sum_exp(logs, axis=1) - np.log(logs.shape[1]))[position]


def _distinct_rows(matrix: sparse.csr_array) -> tuple[Array, Array]:
    """One row of each kind, and each row's position among those."""
    matrix.sort_indices()
    entries = np.column_stack([matrix.indices, matrix.data])
    keys = [entries[start:stop].tobytes() for start, stop in itertools.pairwise(matrix.indptr.tolist())]
    position, seen = pd.factorize(np.array(keys, dtype=object))
    return first_rows(position, len(seen)), position
