"""A formula's variables: columns, and a fixed list of transforms of them. Nothing is evaluated as Python."""

import ast
import re
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, cast

import numpy as np
import pandas as pd

from hbstan.arrays import Array
from hbstan.errors import OptionError
from hbstan.tables import frames, measurements

_FUNCTIONS: dict[str, Callable[[Array], Array]] = {
    "I": np.asarray,
    "log": np.log,
    "log2": np.log2,
    "log10": np.log10,
    "log1p": np.log1p,
    "exp": np.exp,
    "sqrt": np.sqrt,
    "abs": np.abs,
}
_STANDARDISING = ("scale", "center")
_FACTORS = ("factor", "C")
_OPERATORS: dict[type, Callable[[Any, Any], Array]] = {
    ast.Add: np.add,
    ast.Sub: np.subtract,
    ast.Mult: np.multiply,
    ast.Div: np.divide,
    ast.Pow: np.power,
}
_INSTEAD = {
    "cbind": "Put the successes on the left, and name the column of trials.",
    "offset": "Name the column of exposure, without its logarithm.",
    "poly": "Write the powers out, as in x + I(x^2).",
}
# Text is kept. Names in backticks or with R's dots, and R's power, are rewritten.
_NOT_PYTHON = re.compile(r"""'[^']*'|"[^"]*"|`(?P<quoted>[^`]+)`|(?P<dotted>\b[^\W\d]\w*\.[\w.]*)|\^""")
Constants = dict[str, tuple[float, float]]  # what each `scale` or `center` subtracts, and divides by


@dataclass(frozen=True)
class Expression:
    name: str
    columns: tuple[str, ...]
    tree: ast.expr | None = field(default=None, compare=False)  # None for a column as it is
    is_factor: bool = False
    reference: Any = None

    @staticmethod
    def of_column(name: str) -> Expression:
        return Expression(name, (name,))

    @staticmethod
    def of_call(text: str) -> Expression:
        try:
            tree = ast.parse(_NOT_PYTHON.sub(_as_python, text), mode="eval").body
        except SyntaxError, ValueError, MemoryError:
            raise _refusal(text) from None
        match tree:
            case ast.Call(ast.Name(function), [inner, *rest], []) if function in _FACTORS and (name := _column(inner)):
                match rest:
                    case []:
                        return Expression(name, (name,), is_factor=True)
                    case [ast.Constant(reference)]:
                        return Expression(name, (name,), is_factor=True, reference=reference)
        return Expression(text, tuple(dict.fromkeys(_columns(tree, text))), tree)

    def values(self, frame: pd.DataFrame, constants: Constants) -> pd.Series:
        """`constants` gains any that it lacks, from this frame."""
        if self.tree is None:
            return frames.column(frame, self.name)
        with np.errstate(all="ignore"):
            values = pd.Series(_evaluated(self.tree, frame, constants), frame.index, name=self.name)
        if not np.isfinite(values).all():
            problem = f"gives {self.name} no finite value. Correct it, or use another transform."
            frames.refuse(frames.column(frame, self.columns[0]), ~np.isfinite(values), problem)
        return values


def _as_python(found: re.Match[str]) -> str:
    name = found["quoted"] or found["dotted"]
    return f"column({name!r})" if name else "**" if found[0] == "^" else found[0]


def _refusal(text: str) -> OptionError:
    allowed = ", ".join([*_FUNCTIONS, *_STANDARDISING, *_FACTORS])
    remedy = _INSTEAD.get(text.partition("(")[0], "Put a name that has spaces or signs between backticks.")
    return OptionError(f"The formula cannot use {text!r}. It takes columns, and arithmetic within {allowed}. {remedy}")


def _column(node: ast.expr) -> str | None:
    match node:
        case ast.Name(name) | ast.Call(ast.Name("column"), [ast.Constant(str(name))], []):
            return name
    return None


def _columns(node: ast.expr, text: str) -> list[str]:
    """Those that it uses, having checked that it is allowed."""
    if (name := _column(node)) is not None:
        return [name]
    match node:
        case ast.Constant(int() | float()):
            return []
        case ast.UnaryOp(ast.USub(), inner):
            return _columns(inner, text)
        case ast.BinOp(left, operator, right) if type(operator) in _OPERATORS:
            return _columns(left, text) + _columns(right, text)
        case ast.Call(ast.Name(function), [inner], []) if function in (*_FUNCTIONS, *_STANDARDISING):
            if used := _columns(inner, text):
                return used
    raise _refusal(text)


def _evaluated(node: Any, frame: pd.DataFrame, constants: Constants) -> Any:
    if (name := _column(node)) is not None:
        return measurements.numbers(frames.column(frame, name))
    match node:
        case ast.Constant(number):
            return np.float64(cast(float, number))
        case ast.UnaryOp(_, inner):
            return -_evaluated(inner, frame, constants)
        case ast.BinOp(left, operator, right):
            return _OPERATORS[type(operator)](_evaluated(left, frame, constants), _evaluated(right, frame, constants))
    values, key = _evaluated(node.args[0], frame, constants), ast.unparse(node)
    if node.func.id in _FUNCTIONS:
        return _FUNCTIONS[node.func.id](values)
    if key not in constants:
        constants[key] = float(values.mean()), float(values.std(ddof=1)) if node.func.id == "scale" else 1.0
    return (values - constants[key][0]) / constants[key][1]
