"""Equations as text that a person can read and type back in."""

import re
from typing import Any

import sympy
from sympy.printing.latex import LatexPrinter, greek_letters_set
from sympy.printing.printer import Printer
from sympy.printing.str import StrPrinter

DIGITS = 6


_LATEX_TEXT = {"\\": r"\backslash ", "^": r"\wedge ", "~": r"\sim ", " ": r"\ "} | {
    mark: f"\\{mark}" for mark in "{}$&#_%"
}


class _ShortTermsFirst(Printer):
    def _as_ordered_terms(self, expression: sympy.Expr, order: Any = None) -> list[sympy.Expr]:
        return short_terms_first(expression)


class _Latex(_ShortTermsFirst, LatexPrinter):
    def _print_Float(self, number: sympy.Float) -> str:
        digits, _, power = f"{float(number):.{DIGITS}g}".partition("e")
        return rf"{digits} \cdot 10^{{{int(power)}}}" if power else digits

    def _print_Symbol(self, symbol: sympy.Symbol, style: str = "plain") -> str:
        return latex_name(symbol.name)


class _Printer(_ShortTermsFirst, StrPrinter):
    def _print_Float(self, number: sympy.Float) -> str:
        return f"{float(number):.{DIGITS}g}"

    def _print_Symbol(self, symbol: sympy.Symbol) -> str:
        return show_name(symbol.name)


def short_terms_first(expression: sympy.Expr) -> list[sympy.Expr]:
    """So that a denominator reads 1 + D."""
    return sorted(expression.as_ordered_terms(), key=lambda term: _weight(term.as_coeff_Mul()[1]))


def _weight(term: sympy.Expr) -> int:
    return 0 if term.is_number else sum(1 for _ in sympy.preorder_traversal(term))


def show_name(name: str) -> str:
    """A name such as `ang. vel` goes in backticks, so that it cannot be misread as arithmetic."""
    return name if name.isidentifier() else f"`{name}`"


def show(expression: sympy.Expr) -> str:
    """Six significant digits for every constant, however small."""
    return str(_Printer().doprint(expression))


def latex_name(name: str) -> str:
    """Letters, Greek names, a numeric suffix and `_dot` are typeset. Any other name is escaped text."""
    match = re.fullmatch(r"([A-Za-z]+)(\d*)(_d?dot)?", name)
    if not match:
        return r"\mathrm{" + "".join(_LATEX_TEXT.get(c, c if c.isprintable() else "?") for c in name) + "}"
    stem, number, dot = match.groups()
    stem = f"\\{stem}" if stem in greek_letters_set - {"omicron"} else stem if len(stem) == 1 else rf"\mathrm{{{stem}}}"
    return (f"\\{dot[1:]}{{{stem}}}" if dot else stem) + (f"_{{{number}}}" if number else "")


def latex(expression: sympy.Expr) -> str:
    return str(_Latex({"mul_symbol": r"\,"}).doprint(expression))
