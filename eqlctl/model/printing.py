"""Equations as text that a person can read and type back in."""

from typing import Any

import sympy
from sympy.printing.str import StrPrinter

DIGITS = 6


class _Printer(StrPrinter):
    def _print_Float(self, number: sympy.Float) -> str:
        return f"{float(number):.{DIGITS}g}"

    def _print_Symbol(self, symbol: sympy.Symbol) -> str:
        return show_name(symbol.name)

    def _as_ordered_terms(self, expression: sympy.Expr, order: Any = None) -> list[sympy.Expr]:
        # Short terms first, so that a denominator reads 1 + D.
        return sorted(expression.as_ordered_terms(), key=lambda term: _weight(term.as_coeff_Mul()[1]))


def _weight(term: sympy.Expr) -> int:
    return 0 if term.is_number else sum(1 for _ in sympy.preorder_traversal(term))


def show_name(name: str) -> str:
    """A name such as `ang. vel` goes in backticks, so that it cannot be misread as arithmetic."""
    return name if name.isidentifier() else f"`{name}`"


def show(expression: sympy.Expr) -> str:
    """Six significant digits for every constant, however small."""
    return str(_Printer().doprint(expression))
