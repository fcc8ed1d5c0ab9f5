"""A prior over grammars that favours small ones, after Perfors, Tenenbaum and Regier (2011)."""

import math

from hbstan.sequences.grammars.rules import Rules


def log_prior_of_sizes(n_nonterminals: int, n_rules: int, n_symbols: int, n_terminals: int) -> float:
    """The probability of writing down a grammar with this many non-terminals, rules and symbols on their right.

    A fair coin decides whether there is another non-terminal, another rule for it, and another symbol in that rule.
    Each symbol is chosen uniformly from the non-terminals and terminals.
    """
    return -(n_nonterminals + n_rules + n_symbols) * math.log(2) - n_symbols * math.log(n_nonterminals + n_terminals)


def log_prior(rules: Rules, n_terminals: int) -> float:
    """An empty rule is written with one more terminal, which stands for nothing."""
    n_symbols = sum(max(len(right), 1) for right in rules.right)
    return log_prior_of_sizes(len(rules.nonterminals), len(rules), n_symbols, n_terminals + (() in rules.right))
