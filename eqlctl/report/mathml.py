"""Equations as MathML, which browsers typeset with no script or font to fetch. Every name is escaped."""

import math
import re
from collections.abc import Sequence

import sympy
from markupsafe import Markup
from sympy.printing.pretty.pretty_symbology import greek_unicode

from eqlctl.model.mechanics import Mechanics
from eqlctl.model.model import Model
from eqlctl.model.printing import DIGITS, short_terms_first
from eqlctl.model.record import Constant


def _tag(name: str, *children: str) -> Markup:
    return Markup("<{0}>{1}</{0}>").format(name, Markup().join(children))


def _row(*children: str) -> Markup:
    return _tag("mrow", *children)


def _sign(text: str) -> Markup:
    return _tag("mo", text)


def _name(name: str) -> Markup:
    match = re.fullmatch(r"([A-Za-z]+)(\d*)(_dot)?", name)
    if not match:
        return _tag("mtext", name)
    symbol = _tag("mi", greek_unicode.get(match[1], match[1]))
    symbol = _tag("mover", symbol, _sign("˙")) if match[3] else symbol
    return _tag("msub", symbol, _tag("mn", match[2])) if match[2] else symbol


class _Writer:
    def __init__(self, constants: Sequence[Constant]) -> None:
        self._constants = constants

    def write(self, node: sympy.Expr) -> Markup:
        if node.is_Symbol:
            return _name(node.name)
        if node.is_Add or node.could_extract_minus_sign():
            parts: list[Markup] = []
            for term in short_terms_first(node):
                is_negative = term.as_coeff_Mul()[0] < 0
                parts += [_sign("−" if is_negative else "+")] * bool(is_negative or parts)
                parts.append(self._product(-term if is_negative else term))
            return _row(*parts)
        return self._product(node)

    def _product(self, node: sympy.Expr) -> Markup:
        above, below = sympy.fraction(node)
        if below != 1:
            return _tag("mfrac", self.write(above), self.write(below))
        return _row(Markup('<mspace width="0.17em"></mspace>').join(map(self._factor, node.as_ordered_factors())))

    def _factor(self, node: sympy.Expr) -> Markup:
        if node.is_Symbol:
            return _name(node.name)
        if node.is_number and node >= 0:
            return self._number(float(node))
        if node.is_Pow and node.exp == sympy.S.Half:
            return _tag("msqrt", self.write(node.base))
        if node.is_Pow:
            return _tag("msup", self._factor(node.base), self.write(node.exp))
        inside = Markup(_sign(",")).join(map(self.write, node.args)) if node.is_Function else self.write(node)
        return _row(*[_tag("mi", node.func.__name__)] * node.is_Function, _row(_sign("("), inside, _sign(")")))

    def _number(self, value: float) -> Markup:
        errors = [
            each.standard_error for each in self._constants if math.isclose(abs(each.value), value, rel_tol=1e-14)
        ]
        bar = [Markup('<mtext class="error">±{}</mtext>').format(f"{errors[0]:.1g}")] if errors else []
        digits = _tag("mn", f"{value:.{DIGITS}g}")
        return _tag("munder", digits, *bar) if bar else digits


def equations(model: Model) -> list[Markup]:
    """A `<math>` element for each equation, with each fitted constant's standard error beneath it."""
    write, mechanics = _Writer(model.record.constants if model.record else ()).write, model.mechanics
    rows = [
        (_row(_tag("mfrac", _tag("mi", "d"), _tag("mi", "dt")), _name(name)), write(rate))
        for name, rate in model.equations.items()
        if name not in model.solved
    ]
    rows += [(_name(name), write(terms)) for name, terms in model.found.items()]
    named = model.record.named_constants if model.record else []
    rows += [(_name(each.name), write(sympy.Float(each.value))) for each in named]
    if isinstance(mechanics, Mechanics):
        rows.append((_tag("mtext", "M(q) q̈ + C(q, q̇) + ∂V/∂q"), _tag("mi", "Q")))
        for row, masses in enumerate(mechanics.mass):
            entries = [(column, entry) for column, entry in enumerate(masses) if column >= row and entry != 0]
            rows += [
                (_tag("msub", _tag("mi", "M"), _tag("mn", f"{row + 1}{j + 1}")), write(entry)) for j, entry in entries
            ]
        rows.append((_tag("mi", "V"), write(mechanics.potential)))
    if mechanics:
        rows += [
            (_tag("msub", _tag("mi", "Q"), _name(q)), write(force))
            for (q, _), force in zip(mechanics.joints, mechanics.forces)
        ]
    return [Markup('<math displaystyle="true">{}</math>').format(_row(left, _sign("="), right)) for left, right in rows]
