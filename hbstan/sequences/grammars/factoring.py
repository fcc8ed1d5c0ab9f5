"""Factor each sentence's probability into what all its parses share, and the choices that remain.

A prepositional phrase that may attach to a noun or a verb uses the same words either way, so their rules come out as a
factor. What is left is the same choice in every such sentence, and is worked out once. The shared factors are
conjugate to the prior, so only the choices need a sampler.
"""

import itertools
import math
import operator
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from hbstan.arrays import Array
from hbstan.errors import DataError
from hbstan.sequences.grammars.choices import Choices
from hbstan.sequences.grammars.forest import Forest
from hbstan.sequences.grammars.steps import NONE

# Sorted factors, with repeats: rules, and then choices, which are numbered after the rules.
type Product = tuple[int, ...]
type Term = tuple[Product, float]  # and the log of a constant


@dataclass(frozen=True, eq=False)
class Factored:
    """Each sentence's probability is a constant, times powers of the rules' probabilities and of the choices."""

    log_constant: Array  # minus infinity, for a sentence with no parse
    rule_uses: sparse.csr_array  # (sentences, rules)
    choice_uses: sparse.csr_array  # (sentences, choices)
    choices: Choices

    def log_probabilities(self, log_p: Array) -> Array:
        """(sentences, points), from (rules, points)."""
        return self.log_constant[:, None] + self.rule_uses @ log_p + self.choices.log_product(log_p, self.choice_uses)

    @property
    def size(self) -> int:
        """The numbers that one point takes."""
        return sum(self.rule_uses.shape) + self.choices.n_terms


class _ChoiceTable:
    """The distinct choices so far, numbered after the rules."""

    def __init__(self, n_rules: int, most_terms: float) -> None:
        self.n_rules, self.most_terms, self.n_terms = n_rules, most_terms, 0
        self.numbers: dict[tuple[Term, ...], int] = {}

    def number_of(self, choice: tuple[Term, ...]) -> int:
        if choice not in self.numbers:
            self.numbers[choice] = self.n_rules + len(self.numbers)
            self.n_terms += len(choice)
        if self.n_terms > self.most_terms:
            raise DataError(
                f"The sentences' parses differ in over {self.most_terms:,} ways, which is past the limit for sampling. "
                "Use fewer or shorter sentences, or less ambiguous rules."
            )
        return self.numbers[choice]


def factored(forest: Forest, n_rules: int, most_terms: float = math.inf) -> Factored:
    choices = _ChoiceTable(n_rules, most_terms)
    values: list[Term] = [((), 0.0)] * (forest.n_nodes + 1)  # the last entry serves for NONE
    edges = zip(forest.node.tolist(), forest.rule.tolist(), forest.left.tolist(), forest.right.tolist())
    for node, own in itertools.groupby(edges, operator.itemgetter(0)):
        terms = []
        for _, rule, left, right in own:
            factors = values[left][0] + values[right][0] + (() if rule == NONE else (rule,))
            terms.append((tuple(sorted(factors)), values[left][1] + values[right][1]))
        values[node] = terms[0] if len(terms) == 1 else _sum_of(terms, choices)
    sentences = [((), -math.inf) if root == NONE else values[root] for root in forest.roots.tolist()]
    return _as_arrays(sentences, list(choices.numbers), n_rules)


def _sum_of(terms: list[Term], choices: _ChoiceTable) -> Term:
    """As one term: the common factors times a choice, which joins `choices` if it is new."""
    merged: dict[Product, float] = {}
    for product, log_weight in terms:
        merged[product] = float(np.logaddexp(merged[product], log_weight)) if product in merged else log_weight
    if len(merged) == 1:
        return merged.popitem()
    common = _common_factors(list(merged))
    largest = max(merged.values())
    # Rounding lets equal choices be recognised, whatever the order in which their constants were added.
    choice = tuple(sorted((_without(each, common), round(weight - largest, 12)) for each, weight in merged.items()))
    return tuple(sorted([*common, choices.number_of(choice)])), largest


def _common_factors(products: list[Product]) -> list[int]:
    shared = set(products[0]).intersection(*products[1:])
    return [factor for factor in shared for _ in range(min(product.count(factor) for product in products))]


def _without(product: Product, factors: list[int]) -> Product:
    rest = list(product)
    for factor in factors:
        rest.remove(factor)
    return tuple(rest)


def _as_arrays(sentences: list[Term], choices: list[tuple[Term, ...]], n_rules: int) -> Factored:
    """Choices are put in order of depth, so that all those of one depth can be worked out together."""
    depth = [0] * n_rules
    for choice in choices:
        depth.append(1 + max(depth[factor] for product, _ in choice for factor in product))
    order = np.argsort(depth, kind="stable")
    ordered = [choices[position] for position in order[n_rules:] - n_rules]
    terms = [term for choice in ordered for term in choice]
    uses, powers = (_powers([product for product, _ in each], np.argsort(order)) for each in (sentences, terms))
    return Factored(
        log_constant=np.array([log_constant for _, log_constant in sentences]),
        rule_uses=uses[:, :n_rules],
        choice_uses=uses[:, n_rules:],
        choices=Choices(
            powers=powers[:, :n_rules],
            links=powers[:, n_rules:],
            log_weight=np.array([log_weight for _, log_weight in terms], dtype=float),
            term_start=np.cumsum([0, *map(len, ordered)]),
            stages=np.cumsum(np.bincount(np.array(depth[n_rules:], dtype=int), minlength=1)),
        ),
    )


def _powers(products: Sequence[Product], column: Array) -> sparse.csr_array:
    factors = np.fromiter(itertools.chain.from_iterable(products), dtype=int)
    rows = np.repeat(np.arange(len(products)), np.fromiter(map(len, products), dtype=int))
    return sparse.csr_array((np.ones(len(factors)), (rows, column[factors])), shape=(len(products), len(column)))
