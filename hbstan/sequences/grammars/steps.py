"""Rules of any length as steps that join at most two symbols, which is what the parser takes.

`A -> X Y Z` is a step from X and Y to a new symbol for the prefix `X Y`, which rules share, and a step from that and Z
to A. Only the last step carries the rule, so parses and their probabilities are unchanged.
"""

import graphlib
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from hbstan.arrays import Array
from hbstan.errors import OptionError
from hbstan.sequences.grammars.rules import Rules, closure

NONE = -1  # in place of a rule, a symbol or a node


class Step(NamedTuple):
    parent: int
    rule: int
    left: int
    right: int

    @property
    def symbols(self) -> list[int]:
        return [symbol for symbol in (self.left, self.right) if symbol != NONE]


@dataclass(frozen=True, eq=False)
class Steps:
    """Tables with the columns of a `Step`, and facts about each symbol."""

    binary: Array  # sorted by left and then right
    unary: Array  # with one more column, by which it is sorted: the side, as a symbol, that holds all of the tokens
    unary_is_left: Array  # whether that is the left side; the other is absent or empty
    empty: Array  # the steps that can derive no tokens at all
    rank: Array  # above that of any symbol that it can derive from the same tokens
    can_be_preceded: Array
    can_be_followed: Array


def steps_of(rules: Rules) -> Steps:
    steps, n_symbols = _binarised(rules)
    nullable = closure([(step.parent, step.symbols) for step in steps]) | {NONE}
    unary = [(step.left, True, step) for step in steps if step.left != NONE and step.right in nullable]
    unary += [(step.right, False, step) for step in steps if step.right != NONE and step.left in nullable]
    unary.sort()
    binary = sorted((step for step in steps if step.right != NONE), key=lambda step: (step.left, step.right))

    # A child has a neighbour if its parent does, or if it has a sibling on that side.
    inherited = [(symbol, [step.parent]) for step in steps for symbol in step.symbols]
    preceded = closure([*inherited, *((step.right, []) for step in binary)])
    followed = closure([*inherited, *((step.left, []) for step in binary)])
    return Steps(
        binary=np.array(binary, dtype=int).reshape(-1, 4),
        unary=np.array([(*step, child) for child, _, step in unary], dtype=int).reshape(-1, 5),
        unary_is_left=np.array([is_left for _, is_left, _ in unary], dtype=bool),
        empty=np.array([step for step in steps if nullable.issuperset(step.symbols)], dtype=int).reshape(-1, 4),
        rank=_ranks([(step.parent, child) for child, _, step in unary], n_symbols, rules.nonterminals),
        can_be_preceded=np.isin(np.arange(n_symbols), list(preceded)),
        can_be_followed=np.isin(np.arange(n_symbols), list(followed)),
    )


def _binarised(rules: Rules) -> tuple[list[Step], int]:
    """The steps, and how many symbols there are with the prefixes."""
    n_written = len(rules.nonterminals) + len(rules.terminals)
    prefixes: dict[tuple[int, int], int] = {}
    steps = []
    for rule, (parent, right) in enumerate(zip(rules.left.tolist(), rules.right)):
        first = right[0] if right else NONE
        for symbol in right[1:-1]:
            first = prefixes.setdefault((first, symbol), n_written + len(prefixes))
        steps.append(Step(parent, rule, first, right[-1] if len(right) > 1 else NONE))
    steps += [Step(prefix, NONE, *pair) for pair, prefix in prefixes.items()]
    return steps, n_written + len(prefixes)


def _ranks(parents_and_children: list[tuple[int, int]], n_symbols: int, names: list[str]) -> Array:
    below: dict[int, list[int]] = {}
    for parent, child in parents_and_children:
        below.setdefault(parent, []).append(child)
    try:
        order = list(graphlib.TopologicalSorter(below).static_order())
    except graphlib.CycleError as error:
        cycle = [names[symbol] for symbol in error.args[1][:0:-1] if symbol < len(names)]
        raise OptionError(
            f"The rules have the cycle {' -> '.join([*cycle, cycle[0]])}, which adds no token, so a sentence would "
            "have endless parses. Remove one of its unary rules, or an empty rule that closes it."
        ) from None
    rank = np.zeros(n_symbols, dtype=int)
    for symbol in order:
        rank[symbol] = max((rank[child] + 1 for child in below.get(symbol, [])), default=0)
    return rank
