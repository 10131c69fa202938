"""Reading an equation from text without running it."""

import ast
import re
from collections.abc import Sequence
from numbers import Real
from typing import Any

import sympy

from eqlctl.errors import EqlctlError, require_known
from eqlctl.model.operators import CALLS
from eqlctl.model.trees import from_trees, symbols_of, to_tree

MAX_TEXT = 20_000
_WORD = re.compile(r"`([^`]*)`|(?<![\w.])([^\W\d]\w*)(\s*\()?")


def as_expression(value: Any, variables: Sequence[str]) -> sympy.Expr:
    """A SymPy expression as it is, or a number or text as one."""
    if isinstance(value, sympy.Expr):
        return value
    if isinstance(value, Real):
        return sympy.Integer(value) if isinstance(value, int) else sympy.Float(float(value))
    if not isinstance(value, str):
        raise EqlctlError(f"an equation must be a SymPy expression, a number or text, not {type(value).__name__}")
    if len(value) > MAX_TEXT:
        raise EqlctlError(f"an equation's text is longer than the limit of {MAX_TEXT} characters")

    def disguise(match: re.Match[str]) -> str:
        """Names become string literals, so that `lambda` or `ang. vel` is as good as any."""
        name = match[2] or match[1]
        if match[3]:
            require_known([name], [*CALLS, "sqrt"], "function")
            return match[0]
        return repr(float(sympy.pi)) if name == "pi" and name not in variables else repr(name)

    try:
        tree = _tree(ast.parse(_WORD.sub(disguise, value.strip()), mode="eval").body)
    except (SyntaxError, RecursionError, MemoryError, ValueError) as error:
        raise EqlctlError(f"cannot read the equation {value[:60]!r}: {error}") from None
    return from_trees([tree], symbols_of(variables))[0]


def with_free_names(value: Any) -> sympy.Expr:
    """The same, with a plain symbol for every name in it."""
    if isinstance(value, str):
        names = [match[2] or match[1] for match in _WORD.finditer(value[:MAX_TEXT]) if not match[3]]
        return as_expression(value, [name for name in names if name != "pi"])
    expression = as_expression(value, ())
    return from_trees([to_tree(expression)], symbols_of(symbol.name for symbol in expression.free_symbols))[0]


def _tree(node: ast.expr) -> Any:
    match node:
        case ast.Constant(value):
            return value
        case ast.UnaryOp(ast.USub() | ast.UAdd() as sign, operand):
            return ["Mul", -1 if isinstance(sign, ast.USub) else 1, _tree(operand)]
        case ast.BinOp(left, ast.Pow(), right):
            return ["Pow", _tree(left), _tree(right)]
        case ast.BinOp(left, ast.Add() | ast.Sub() | ast.Mult() | ast.Div() as operation, right):
            name, first, second = (
                "Add" if isinstance(operation, ast.Add | ast.Sub) else "Mul",
                _tree(left),
                _tree(right),
            )
            second = {ast.Sub: ["Mul", -1, second], ast.Div: ["Pow", second, -1]}.get(type(operation), second)
            return [*first, second] if isinstance(first, list) and first[0] == name else [name, first, second]
        case ast.Call(ast.Name("sqrt"), [argument], []):
            return ["Pow", _tree(argument), ["Rational", 1, 2]]
        case ast.Call(ast.Name(name), arguments, []):
            return [name, *map(_tree, arguments)]
    raise ValueError("only numbers, names, + - * / ** and known functions are allowed")
