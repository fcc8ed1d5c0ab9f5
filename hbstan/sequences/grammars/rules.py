"""Read and write rules in NLTK's syntax.

NLTK has its own reader, which the tests hold this one to. Importing it takes longer than a small fit.
"""

import functools
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from hbstan.arrays import Array
from hbstan.errors import DataError, OptionError, shortened, suggestion

MOST_RULES = 20_000
_NAME = r"[\w/][\w/^<>-]*"
_HEAD = re.compile(rf"({_NAME}+)\s*->")
_START = re.compile(rf"%\s*start\s+({_NAME})")
_SYMBOL = re.compile(rf"""\s*("[^"]*"|'[^']*'|\||{_NAME})\s*""")


@dataclass(frozen=True, eq=False)
class Rules:
    """In the order written. Symbols are numbered: the non-terminals, with the start first, and then the terminals."""

    nonterminals: list[str]
    terminals: list[str]
    left: Array
    right: list[tuple[int, ...]]

    def __len__(self) -> int:
        return len(self.right)

    @functools.cached_property
    def labels(self) -> pd.Index:
        names = [*self.nonterminals, *map(quoted, self.terminals)]
        texts = (
            " ".join([names[left], "->", *(names[symbol] for symbol in right)])
            for left, right in zip(self.left, self.right)
        )
        return pd.Index(list(texts), name="rule")

    @functools.cached_property
    def children(self) -> list[list[int]]:
        """The non-terminals on each rule's right."""
        return [[symbol for symbol in right if symbol < len(self.nonterminals)] for right in self.right]


def quoted(token: str) -> str:
    if "\n" in token or ("'" in token and '"' in token):
        raise DataError(f"A rule cannot hold the token {token!r}, with a line break or both kinds of quote. Rename it.")
    return f'"{token}"' if "'" in token else f"'{token}'"


def read_rules(text: Any) -> Rules:
    if not isinstance(text, str):
        raise OptionError(f"""rules must be text, such as "S -> 'a' S 'b' | 'a' 'b'", not {shortened(text)}.""")
    start, written = None, []
    for number, line in _lines(text):
        if found := _START.fullmatch(line):
            start = found[1]
        else:
            written += [(number, *rule) for rule in _alternatives(number, line)]
    if not 1 <= len(written) <= MOST_RULES:
        raise OptionError(f"There are {len(written):,} rules, and a grammar takes from 1 to {MOST_RULES:,}.")
    rules = _numbered(written, start or written[0][1])
    if rules.labels.has_duplicates:
        position = rules.labels.duplicated().argmax()
        raise OptionError(f"Line {written[position][0]} repeats the rule {rules.labels[position]}. Remove one of them.")
    _check_all_end(rules)
    return rules


def _lines(text: str) -> Iterator[tuple[int, str]]:
    """Without comments, and with each line that ends in a backslash joined to the next."""
    held = ""
    for number, line in enumerate([*text.split("\n"), ""], start=1):
        line, held = (held + line.strip()).strip(), ""
        if line.startswith("#") or not line:
            continue
        if line.endswith("\\"):
            held = line[:-1] + " "
        else:
            yield number, line


def _alternatives(number: int, line: str) -> list[tuple[str, list[str]]]:
    """The left and right of each rule on a line. Terminals keep their quotes."""
    where = f"Cannot read line {number} of the rules, {line[:200]!r}"
    if not (head := _HEAD.match(line)):
        raise OptionError(f"{where}. It must start with one non-terminal, a space and an arrow, as in S -> 'a' S.")
    rights: list[list[str]] = [[]]
    position = head.end()
    while position < len(line):
        if not (found := _SYMBOL.match(line, position)):
            rest = line[position:].lstrip()
            raise OptionError(f"{where}, from {rest[:30]!r}. {_remedy(rest)}")
        if found[1] == "|":
            rights.append([])
        else:
            rights[-1].append(found[1])
        position = found.end()
    return [(head[1], right) for right in rights]


def _remedy(rest: str) -> str:
    if rest[0] in "'\"":
        return "Close the quote."
    if re.match(r"\[[\d.]+\]", rest):
        return "Probabilities are learnt, so leave them out; pseudocounts= says what you expect of them."
    return "Put terminals in quotes, and give each non-terminal's rules, and each comment, a line of their own."


def _numbered(written: list[tuple[int, str, list[str]]], start: str) -> Rules:
    defined = dict.fromkeys(left for _, left, _ in written)
    if start not in defined:
        raise OptionError(f"The start symbol {start} has no rules. {suggestion(start, defined)}")
    nonterminals = {name: code for code, name in enumerate({start: None} | defined)}
    terminals: dict[str, int] = {}

    def code_of(symbol: str, number: int) -> int:
        if symbol[0] in "'\"":
            return len(nonterminals) + terminals.setdefault(symbol[1:-1], len(terminals))
        if symbol not in nonterminals:
            raise OptionError(
                f"Line {number} uses {symbol}, which has no rules. Give it some, or write '{symbol}' for a terminal."
            )
        return nonterminals[symbol]

    rights = [tuple(code_of(symbol, number) for symbol in right) for number, _, right in written]
    lefts = np.array([nonterminals[left] for _, left, _ in written])
    return Rules(list(nonterminals), list(terminals), lefts, rights)


def _check_all_end(rules: Rules) -> None:
    ends = closure(list(zip(rules.left.tolist(), rules.children)))
    if endless := [name for code, name in enumerate(rules.nonterminals) if code not in ends]:
        raise OptionError(
            f"No derivation from {', '.join(endless[:10])} ever ends, as each rule leads to another of them. "
            "Add a rule that stops the recursion."
        )


def closure(implications: list[tuple[int, list[int]]]) -> set[int]:
    """All that follows, where each (conclusion, premises) holds once all of its premises do."""
    missing = [len(premises) for _, premises in implications]
    waiting: dict[int, list[int]] = {}
    for position, (_, premises) in enumerate(implications):
        for premise in premises:
            waiting.setdefault(premise, []).append(position)
    known, new = set(), [conclusion for conclusion, premises in implications if not premises]
    while new:
        if (fact := new.pop()) not in known:
            known.add(fact)
            for position in waiting.get(fact, []):
                missing[position] -= 1
                if not missing[position]:
                    new.append(implications[position][0])
    return known


def unreachable(rules: Rules) -> list[str]:
    """The non-terminals that no derivation from the start uses."""
    uses = [(child, [left]) for left, children in zip(rules.left.tolist(), rules.children) for child in children]
    reached = closure([(0, []), *uses])
    return [name for code, name in enumerate(rules.nonterminals) if code not in reached]
