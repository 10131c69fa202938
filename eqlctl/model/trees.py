"""SymPy expressions as JSON trees: `["Mul", 2.5, ["sin", "theta"]]`. Text is only ever a name."""

import math
from collections.abc import Iterable, Mapping
from typing import Any

import sympy

from eqlctl.errors import EqlctlError, require_known
from eqlctl.model.named import NAMED
from eqlctl.model.operators import ARITHMETIC, FUNCTIONS, operator_name

MAX_NODES = 100_000
MAX_DEPTH = 60
MAX_EXPONENT = 64
MAX_CHOICES = 8  # SymPy compares every pair of arguments of Min and Max
_LARGEST_EXACT = 2**53


def to_tree(expression: Any, depth: int = 0) -> Any:
    _require_depth(depth)
    if isinstance(expression, sympy.Symbol):
        return expression.name
    if expression.is_number:
        value = _finite(expression)
        if expression.is_Rational and max(abs(expression.p), expression.q) < _LARGEST_EXACT:
            return int(expression) if expression.is_Integer else ["Rational", expression.p, expression.q]
        return value
    return [operator_name(expression), *(to_tree(argument, depth + 1) for argument in expression.args)]


def require_size(trees: list[Any]) -> None:
    """Refuse oversized trees before SymPy spends time on them."""
    level, nodes, depth = trees, 0, 0
    while level:
        _require_depth(depth)
        nodes += len(level)
        if nodes > MAX_NODES:
            raise EqlctlError(f"the equations have more than the limit of {MAX_NODES} operations")
        level = [child for node in level if isinstance(node, list) for child in node[1:]]
        depth += 1


def symbols_of(names: Iterable[str]) -> dict[str, sympy.Expr]:
    return {name: sympy.Symbol(name) for name in names}


def from_trees(trees: list[Any], variables: Mapping[str, sympy.Expr]) -> list[sympy.Expr]:
    """`variables` gives what each name stands for."""
    require_size(trees)
    return [_from_tree(tree, variables) for tree in trees]


def _from_tree(tree: Any, variables: Mapping[str, sympy.Expr]) -> sympy.Expr:
    match tree:
        case str():
            require_known([tree], variables, "symbol")
            return variables[tree]
        case int() if not isinstance(tree, bool) and abs(tree) < _LARGEST_EXACT:
            return sympy.Integer(tree)
        case float() if math.isfinite(tree):
            return sympy.Float(tree)
        case ["Rational", int(top), int(bottom)] if 0 < bottom < _LARGEST_EXACT and abs(top) < _LARGEST_EXACT:
            return sympy.Rational(top, bottom)
        case [str(name), *operands] if _takes(name, len(operands)):
            return _apply(name, [_from_tree(operand, variables) for operand in operands])
    raise EqlctlError(f"{str(tree)[:40]!r} is not a finite number, a name or a known operation")


def _takes(name: str, count: int) -> bool:
    if name in NAMED:
        return count == NAMED[name].arity
    if name in FUNCTIONS:
        return count == 1 if FUNCTIONS[name].arity == 1 else 2 <= count <= MAX_CHOICES
    return count == 2 if name == "Pow" else name in ARITHMETIC and count >= 2


def _apply(name: str, operands: list[sympy.Expr]) -> sympy.Expr:
    if name == "Pow":
        _require_exponent(operands[1])
    if name in FUNCTIONS and not all(operand.is_number for operand in operands):
        # Left to itself SymPy rewrites some calls into functions that the table lacks.
        return FUNCTIONS[name].sympy(*operands, evaluate=False)
    result = (NAMED.get(name) or getattr(sympy, name))(*operands)
    for factor in sympy.Mul.make_args(result):
        if factor.is_number:
            _finite(factor)
        elif factor.is_Pow:
            _require_exponent(factor.exp)
    return result


def _finite(number: sympy.Expr) -> float:
    try:
        value = float(number)
    except (TypeError, OverflowError):
        value = math.nan
    if not math.isfinite(value):
        raise EqlctlError("an equation holds a constant that is not a finite real number")
    return value


def _require_exponent(exponent: sympy.Expr) -> None:
    if abs(exponent.as_coeff_Add()[0]) > MAX_EXPONENT:
        raise EqlctlError(f"an exponent is beyond the limit of {MAX_EXPONENT}")


def _require_depth(depth: int) -> None:
    if depth > MAX_DEPTH:
        raise EqlctlError(f"an equation is nested deeper than the limit of {MAX_DEPTH}")
