"""Read lme4's formulas into terms. formulaic parses the text, and never evaluates it."""

import itertools
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from formulaic.errors import FormulaParsingError
from formulaic.parser.algos import tokenize, tokens_to_ast
from formulaic.parser.types import Operator, OperatorResolver, Token

from hbstan.errors import OptionError
from hbstan.regression.multilevel.expressions import Expression

Term = tuple[Expression, ...]  # their product; the intercept has none
MOST_CHARACTERS = 10_000
MOST_TERMS = 1000
_PRECEDENCE = {"~": 0, "|": 1, "||": 1, "+": 2, "-": 2, "*": 3, "/": 3, ":": 4, "^": 5}


@dataclass(frozen=True)
class Bar:
    """`(terms | group)`, where a group of several columns is their combinations."""

    terms: list[Term]
    group: tuple[str, ...]
    correlated: bool


@dataclass(frozen=True)
class Formula:
    text: str
    response: Expression
    shared: list[Term]
    bars: list[Bar]

    @staticmethod
    def of(text: Any) -> Formula:
        if not isinstance(text, str) or len(text) > MOST_CHARACTERS:
            raise OptionError(
                f"The formula must be text of up to {MOST_CHARACTERS:,} characters, such as 'y ~ x + (1 | g)'."
            )
        try:
            tree: Any = tokens_to_ast(tokenize(text), _Operators())
            if _symbol(tree) != "~":
                raise OptionError(f"The formula {text!r} needs a response and a ~, as in 'y ~ x + (1 | g)'.")
            left, right = tree.args
            if _symbol(left) or left.kind == Token.Kind.VALUE:
                raise OptionError(f"The formula {text!r} must have one column, or a transform of one, before its ~.")
            shared, bars = _side(right)
        except FormulaParsingError as error:
            raise OptionError(f"Cannot read the formula {text!r}: {str(error).splitlines()[0]}") from None
        except RecursionError:
            raise OptionError("The formula has too many terms, or is nested too deeply.") from None
        formula = Formula(text, _expression(left), shared, bars)
        if not shared:
            raise OptionError(f"The formula {text!r} needs an intercept or another shared term.")
        if formula.response in formula.features or formula.response.name in formula.groups:
            raise OptionError(f"The formula has {formula.response.name!r} on both sides.")
        return formula

    @property
    def features(self) -> list[Expression]:
        terms = [*self.shared, *(term for bar in self.bars for term in bar.terms)]
        return list(dict.fromkeys(expression for term in terms for expression in term))

    @property
    def feature_columns(self) -> list[str]:
        return list(dict.fromkeys(name for expression in self.features for name in expression.columns))

    @property
    def groups(self) -> list[str]:
        return list(dict.fromkeys(name for bar in self.bars for name in bar.group))


class _Operators(OperatorResolver):
    @property
    def operators(self) -> list[Operator]:
        infix = [Operator(sign, arity=2, precedence=rank, associativity="left") for sign, rank in _PRECEDENCE.items()]
        return [*infix, Operator("-", arity=1, precedence=_PRECEDENCE["-"], associativity="right", fixity="prefix")]

    def resolve(self, token: Token) -> Any:
        """Adjacent signs, as in `y ~ -1 + x`, come as one token."""
        return (self._resolve(token, sign) for sign in re.findall(r"\|\||.", token.token))


def _symbol(node: Any) -> str:
    return node.operator.symbol if hasattr(node, "operator") else ""


def _expression(token: Token) -> Expression:
    return Expression.of_call(token.token) if token.kind == Token.Kind.PYTHON else Expression.of_column(token.token)


def _summands(node: Any) -> list[tuple[bool, Any]]:
    """Each part of a sum, and whether it is added."""
    parts: list[tuple[bool, Any]] = []
    while _symbol(node) in ("+", "-"):
        *before, last = node.args
        parts.insert(0, (_symbol(node) == "+", last))
        if not before:
            return parts
        node = before[0]
    return [(True, node), *parts]


def _side(node: Any, terms: Sequence[Term] = ((),)) -> tuple[list[Term], list[Bar]]:
    """The terms of a sum that starts with an intercept, lowest orders first, and its bars."""
    terms, bars = list(terms), []
    for added, part in _summands(node):
        if added and _symbol(part) in ("|", "||"):
            bars += _bars(part)
            continue
        is_intercept = not _symbol(part) and part.kind == Token.Kind.VALUE and part.token in ("0", "1")
        named = [()] if is_intercept else _terms(part)
        if added != (is_intercept and part.token == "0"):
            terms = _distinct([*terms, *named])
        else:
            terms = [term for term in terms if set(term) not in map(set, named)]
    return sorted(terms, key=len), bars


def _bars(node: Any) -> list[Bar]:
    left, right = node.args
    (terms, inner), groups = _side(left), _terms(right)
    if inner or not terms or any(part.tree is not None for group in groups for part in group):
        raise OptionError("A varying term is written (1 + x | g), with only columns after the bar: g, a/b or a:b.")
    return [Bar(terms, tuple(part.name for part in group), _symbol(node) == "|") for group in groups]


def _terms(node: Any) -> list[Term]:
    symbol = _symbol(node)
    if not symbol:
        if node.kind == Token.Kind.VALUE:
            raise OptionError(f"The formula cannot use {node.token} there. For arithmetic, write I(...).")
        return [(_expression(node),)]
    if symbol in ("+", "-"):
        terms, bars = _side(node, ())
        if not bars:
            return terms
    elif symbol == "^":
        base, power = node.args
        terms = result = _terms(base)
        if len(terms) < 2 or _symbol(power) or power.token not in ("2", "3", "4"):
            raise OptionError("In a formula, (a + b + c)^2 gives interactions. For a power, write I(x^2).")
        for _ in range(int(power.token) - 1):
            result = _distinct([*result, *_products(result, terms)])
        return result
    elif symbol in (":", "*", "/"):
        left, right = map(_terms, node.args)
        if symbol == "/":
            return [*left, *_products([tuple(itertools.chain(*left))], right)]
        return _products(left, right) if symbol == ":" else _distinct([*left, *right, *_products(left, right)])
    raise OptionError("A formula has one ~, and each varying term is added in its own brackets: y ~ x + (1 | g).")


def _products(left: list[Term], right: list[Term]) -> list[Term]:
    if len(left) * len(right) > MOST_TERMS:
        raise OptionError(f"The formula has over {MOST_TERMS:,} terms. Use fewer interactions.")
    return _distinct([tuple(dict.fromkeys(first + second)) for first in left for second in right])


def _distinct(terms: list[Term]) -> list[Term]:
    """`a:b` and `b:a` are one term."""
    kept: dict[frozenset[Expression], Term] = {}
    for term in terms:
        kept.setdefault(frozenset(term), term)
    return list(kept.values())
