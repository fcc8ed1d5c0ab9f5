"""Sentences' probabilities, averaged over the posterior: in closed form as far as can be, and otherwise over draws."""

import itertools
from dataclasses import replace

import numpy as np
import pandas as pd
from scipy import sparse

from hbstan import budgets
from hbstan.arrays import Array, first_rows, log_sum_exp
from hbstan.sequences.grammars import dirichlet
from hbstan.sequences.grammars.factoring import Factored
from hbstan.sequences.grammars.probabilities import Probabilities


def log_predictive(factored: Factored, probabilities: Probabilities) -> Array:
    """A non-terminal that was not sampled is independent of the rest, unless a choice ties it to them.

    Its part of a sentence is then a Dirichlet moment.
    """
    left, shape, is_sampled = probabilities.left, probabilities.shape, probabilities.is_sampled
    is_chosen = factored.choices.powers.sum(axis=0) > 0
    needs_draws = (factored.rule_uses @ is_sampled > 0) | (factored.choice_uses.sum(axis=1) > 0)
    is_tied = np.isin(left, left[is_sampled | is_chosen])
    drawn_uses = sparse.csr_array(factored.rule_uses * is_tied * needs_draws[:, None])
    drawn_uses.eliminate_zeros()
    exact = factored.log_constant + dirichlet.log_moments(shape, left, factored.rule_uses - drawn_uses)
    if not needs_draws.any():
        return exact
    # With their words taken out, many sentences are alike.
    first, position = _distinct_rows(sparse.hstack([drawn_uses, factored.choice_uses], format="csr"))
    is_drawn = is_chosen | (drawn_uses.sum(axis=0) > 0)
    choices = replace(factored.choices, powers=factored.choices.powers[:, is_drawn])
    rest = Factored(np.zeros(len(first)), drawn_uses[first][:, is_drawn], factored.choice_uses[first], choices)
    logs = rest.log_probabilities(probabilities.log_draws_of(is_drawn, budgets.SENTENCE_DRAWS.count_for(rest.size)))
    return exact + (log_sum_exp(logs, axis=1) - np.log(logs.shape[1]))[position]


def _distinct_rows(matrix: sparse.csr_array) -> tuple[Array, Array]:
    """One row of each kind, and each row's position among those."""
    matrix.sort_indices()
    entries = np.column_stack([matrix.indices, matrix.data])
    keys = [entries[start:stop].tobytes() for start, stop in itertools.pairwise(matrix.indptr.tolist())]
    position, seen = pd.factorize(np.array(keys, dtype=object))
    return first_rows(position, len(seen)), position
