"""One normal form for equations, so that two can be compared term by term however they were written."""

from typing import NamedTuple

import sympy

from eqlctl.errors import EqlctlError
from eqlctl.model.named import clip, deadzone, logistic

MAX_OPERATIONS = 3000
_SAME_UNIT = 0.25  # relative difference within which two arguments are taken for the same one

_POWER, _EXP, _MIN, _MAX = map(sympy.Function, ("power", "exp", "min", "max"))


class Place(NamedTuple):
    """`part` is "numerator", "denominator", or "argument of f(...)"."""

    part: str
    term: sympy.Expr


def normal_forms(found: sympy.Expr, expected: sympy.Expr) -> tuple[dict[Place, float], dict[Place, float]]:
    """The constant of each term of both, written as N / (1 + D) with sums of angles expanded and sin² eliminated.

    Where a function or a real power in `found` has nearly the arguments of one in `expected`, it takes those, and
    the constants inside are compared as terms of their own.
    """
    found, expected = (_without_phases(_plain(expression)) for expression in (found, expected))
    inner: tuple[dict[Place, float], dict[Place, float]] = ({}, {})
    swaps = {}
    for call in _calls(found):
        own = _inside(call)
        twins = [(_distance(own, _inside(other)), other) for other in _calls(expected) if _kin(call, other)]
        distance, twin = min(twins, key=lambda entry: entry[0], default=(1.0, None))
        if twin is not None and distance < _SAME_UNIT:
            swaps[call] = call.func(*twin.args)
            for side, argument in zip(inner, (own, _inside(twin))):
                side |= {Place(f"argument of {twin}", term): value for term, value in argument.items() if distance}
    fractions = [_fraction(expression) for expression in (found.xreplace(swaps), expected)]
    # Both are scaled by one term of the expected denominator: its constant, if it has one.
    below = fractions[1][1]
    pivot = sympy.S.One if sympy.S.One in below else max(below, key=lambda term: abs(below[term]))
    for side, fraction in zip(inner, fractions):
        lead = fraction[1].get(pivot) or max(fraction[1].values(), key=abs)
        for part, terms in zip(("numerator", "denominator"), fraction):
            side |= {Place(part, term): value / lead for term, value in terms.items()}
    return inner


def _calls(expression: sympy.Expr) -> list[sympy.Expr]:
    return sorted(expression.atoms(sympy.Function), key=sympy.default_sort_key)


def _kin(call: sympy.Expr, other: sympy.Expr) -> bool:
    return call.func == other.func or {call.func, other.func} == {sympy.sin, sympy.cos}


def _inside(call: sympy.Expr) -> dict[sympy.Expr, float]:
    """The constants of its first argument, and each further argument."""
    shapes = {sympy.Symbol(f"argument {place}"): each for place, each in enumerate(call.args[1:], 2)}
    return _coefficients(call.args[0] + sum(name * each for name, each in shapes.items()))


def _plain(expression: sympy.Expr) -> sympy.Expr:
    """One spelling for each shape, in functions that SymPy leaves alone."""

    def rewrite(node: sympy.Expr) -> sympy.Expr:
        if node.is_Pow and node.base.free_symbols and node.exp.is_number and float(node.exp) % 1:
            return _POWER(node.base, abs(float(node.exp))) ** sympy.sign(node.exp)
        if isinstance(node, sympy.exp):
            level, rest = sympy.expand(node.args[0]).as_coeff_Add()
            return float(sympy.exp(level)) * _EXP(rest)
        if isinstance(node, logistic):
            return 1 / (1 + rewrite(sympy.exp(-node.args[0], evaluate=False)))
        if isinstance(node, deadzone):
            return node.args[0] - clip(node.args[0], -node.args[1], node.args[1])
        if isinstance(node, sympy.Min | sympy.Max) and len(node.args) == 2:
            inner, bound = sorted(node.args, key=lambda each: bool(each.is_number))
            is_max = isinstance(node, sympy.Max)
            if inner.func == (_MIN if is_max else _MAX):
                return clip(inner.args[0], *sorted([bound, inner.args[1]]))
            return (_MAX if is_max else _MIN)(inner, bound) if bound.is_number else node
        return node

    def hinge(node: sympy.Expr) -> sympy.Expr:
        first, second = node.args
        return (first + second + (1 if node.func == _MAX else -1) * sympy.Abs(first - second)) / 2

    if sympy.count_ops(expression) > MAX_OPERATIONS:
        raise EqlctlError(f"an equation of more than {MAX_OPERATIONS} operations is too long to compare by terms")
    return sympy.bottom_up(expression, rewrite).replace(lambda node: node.func in (_MIN, _MAX), hinge)


def _coefficients(expression: sympy.Expr) -> dict[sympy.Expr, float]:
    return {term: float(value) for term, value in sympy.expand(expression).as_coefficients_dict().items() if value}


def _distance(first: dict[sympy.Expr, float], second: dict[sympy.Expr, float]) -> float:
    if first.keys() != second.keys():
        return 1.0
    return max((abs(first[term] / second[term] - 1) for term in second), default=0.0)


def _without_phases(expression: sympy.Expr) -> sympy.Expr:
    """sin(g + φ) as cos φ sin g + sin φ cos g, and likewise cos, with whole numbers made exact."""

    def rewrite(call: sympy.Expr) -> sympy.Expr:
        terms = _coefficients(call.args[0].xreplace({sympy.pi: sympy.pi.evalf(17)}))
        phase = terms.pop(sympy.S.One, 0.0) if call.func != sympy.tanh else 0.0
        angle = sympy.Add(*(term * (round(c) if abs(c - round(c)) < 1e-9 * abs(c) else c) for term, c in terms.items()))
        if not phase:
            return call.func(angle)
        along, across = (round(float(wave(phase)), 14) for wave in (sympy.cos, sympy.sin))
        if call.func == sympy.sin:
            return along * sympy.sin(angle) + across * sympy.cos(angle)
        return along * sympy.cos(angle) - across * sympy.sin(angle)

    plain = expression.replace(sympy.tan, lambda angle: sympy.sin(angle) / sympy.cos(angle))
    return plain.replace(lambda node: isinstance(node, sympy.sin | sympy.cos | sympy.tanh), rewrite)


def _fraction(expression: sympy.Expr) -> list[dict[sympy.Expr, float]]:
    def is_whole(call: sympy.Expr) -> bool:
        return all(c.is_Integer and abs(c) <= 6 for c in call.args[0].as_coefficients_dict().values())

    expression = expression.xreplace(
        {c: sympy.expand_trig(c) for c in expression.atoms(sympy.sin, sympy.cos) if is_whole(c)}
    )
    names = {call: sympy.Dummy() for call in sorted(expression.atoms(sympy.Function), key=sympy.default_sort_key)}
    squares = {}
    for call in [each for each in names if each.func == sympy.sin]:
        squares[names[call]] = 1 - names.setdefault(sympy.cos(call.args[0]), sympy.Dummy()) ** 2
    # Exact rationals let common factors cancel.
    exact = expression.xreplace(names)
    exact = exact.xreplace(
        {number: sympy.Rational(f"{float(number):.15g}") for number in exact.atoms(sympy.Float, sympy.NumberSymbol)}
    )
    above, below = (_reduced(part, squares) for part in sympy.fraction(sympy.cancel(exact)))
    parts = [sympy.expand(part).as_coefficients_dict() for part in sympy.fraction(sympy.cancel(above / below))]
    scale, back = max(map(abs, parts[1].values())), {name: call for call, name in names.items()}
    return [_significant({term.xreplace(back): float(c / scale) for term, c in part.items()}) for part in parts]


def _reduced(polynomial: sympy.Expr, squares: dict[sympy.Dummy, sympy.Expr]) -> sympy.Expr:
    for sine, square in squares.items():
        polynomial = sympy.rem(sympy.expand(polynomial), sine**2 - square, sine)
    return polynomial


def _significant(terms: dict[sympy.Expr, float]) -> dict[sympy.Expr, float]:
    """Without what is left, at rounding level, of terms that should have cancelled."""
    return {term: value for term, value in terms.items() if abs(value) > 1e-13 * max(map(abs, terms.values()))}
