"""The library of shapes: which kind of factor, on which variable, would best explain what a fit leaves.

Any function of one variable is close to a broken line. So the residual is set once against a few dozen hat functions
of it, and every guess in the table of kinds is then judged from its values at their knots.
"""

from collections.abc import Iterator, Sequence
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np

from eqlctl.arrays import Array
from eqlctl.learn.expression import Factor, Formula, Monomial, Polynomial, Slot, Vocabulary, argument, times, variable
from eqlctl.learn.expression.formula import LIBRARY
from eqlctl.learn.expression.prior import TERM_COST
from eqlctl.learn.expression.terms import shape
from eqlctl.learn.fit.problem import Fit
from eqlctl.model.factors import FACTOR_COST, KINDS, Start
from eqlctl.model.operators import operations

KNOTS = 24
MOST_COFACTORS, MOST_VIEWS = 12, 3  # that are tried, and that go on
COARSE = 0.02  # of the squared residual: as much as the grid and the broken line may leave of the right guess
MIXES = np.array([-2.5, -1, -0.4, 0.4, 1, 2.5])  # of a second variable to the first, each in its deviations
_PROBE = "probe"


class Axis(NamedTuple):
    """What a shape is a function of: Σ weight · variable. Only a mixture's weights are fitted."""

    weights: tuple[tuple[int, float], ...]
    is_mixture: bool = False

    @property
    def columns(self) -> frozenset[int]:
        return frozenset(column for column, _ in self.weights)


class Guess(NamedTuple):
    """cofactor · kind(argument) in `slot`. `left` is the share of the squared residual that it would leave."""

    left: float
    slot: Slot
    cofactor: Monomial
    kind: str
    argument: Polynomial
    held: frozenset[Monomial]

    @property
    def cost(self) -> float:
        return TERM_COST * (len(self.argument) - len(self.held)) + FACTOR_COST * len(self.cofactor)

    def added_to(self, formula: Formula, vocabulary: Vocabulary, *, has_slope: bool) -> Formula:
        """With a constant beside it, and with or without a slope along its axis. What is new starts at zero."""
        unit = vocabulary.new_unit(KINDS[self.kind].family)
        formula = formula.with_unit(unit, self.argument, LIBRARY)
        formula = formula.pinned({(argument(unit), monomial): self.argument[monomial] for monomial in self.held})
        slopes = [times(self.cofactor, m) for m in self.argument if m and m[0] in vocabulary.factors]
        terms = [times(self.cofactor, (Factor(self.kind, unit),)), self.cofactor, *slopes * has_slope]
        present = formula.sums[self.slot]
        new = {(self.slot, m): 0.0 for m in terms if m not in present and vocabulary.allows(self.slot, m)}
        return formula.changed(new, [(self.slot, m) for m in slopes if m in present and not has_slope])


def single_axes(columns: Sequence[int]) -> list[Axis]:
    return [Axis(((column, 1.0),)) for column in columns]


def pair_axes(columns: Sequence[int], points: Array) -> list[Axis]:
    """The difference of each two variables, as across a spring or a valve, and mixtures of them."""
    axes = []
    for first, second in combinations(columns, 2):
        ratio = points[first].std() / points[second].std()
        axes.append(Axis(((first, 1.0), (second, -1.0))))
        axes += [Axis(((first, 1.0), (second, float(mix * ratio))), True) for mix in MIXES]
    return axes


def guesses(fit: Fit, slot: Slot, axis: Axis, vocabulary: Vocabulary, cofactors: Sequence[Monomial]) -> list[Guess]:
    """The best of each of the table's starts, on the cofactors that leave the least. The likeliest come first."""
    linear, is_angle = fit.linear, not axis.columns.isdisjoint(vocabulary.angles)
    x = np.sum([weight * linear.columns.variables[column] for column, weight in axis.weights], axis=0)
    knots = np.unique(np.append(np.quantile(x, np.linspace(0, 1, KNOTS)), np.clip(0, x.min(), x.max())))
    if len(knots) < 4 or not np.isfinite(linear.jacobian).all():
        return []
    ordered = np.sort(x[:: 1 + len(x) // 500])
    ordered[[0, -1]] = knots[[0, -1]]
    starts = [
        (name, start)
        for name, kind in KINDS.items()
        for start in (kind.angle_starts if is_angle else kind.starts)(ordered)
        if vocabulary.offers(name, axis.columns) and (not axis.is_mixture or (kind.straight and np.ndim(start.gain)))
    ]
    if is_angle:  # harmonics are too fine for a broken line, so each shape is its own probe
        probes, values = np.vstack([_on(x, *each) for each in starts]), np.split(np.eye(len(starts)), len(starts))
    else:
        probes = np.array([np.interp(x, knots, row) for row in np.eye(len(knots))])
        values = [_on(knots, *each) for each in starts]
    probes = np.vstack([probes, np.ones_like(x), x * (not is_angle)])
    views = sorted(_views(fit, slot, probes, cofactors, is_angle), key=lambda view: round(view.least / COARSE))
    found = []
    for view in (each for each in views[:MOST_VIEWS] if each.least < views[0].least + COARSE):
        for (name, start), table in zip(starts, values):
            table = np.nan_to_num(table / np.abs(table).max(axis=1, keepdims=True))
            sizes = ((table @ view.gram) * table).sum(axis=1) + 1e-12 * view.gram.trace() + 1e-300
            gains = (table @ view.match) ** 2 / sizes
            left = max(view.left - gains.max(), 0)
            found.append(Guess(left, slot, view.cofactor, name, *_argument(axis, start, int(gains.argmax()))))
    return sorted(found, key=lambda guess: fit.problem.evidence * np.log(guess.left + COARSE) + guess.cost)


class _View(NamedTuple):
    """The probes times one cofactor: their Gram matrix, and their match with a residual of length 1.

    `left` of its square is left by a constant and a slope, and `least` by the best of all shapes.
    """

    cofactor: Monomial
    gram: Array
    match: Array
    left: float
    least: float


def _views(fit: Fit, slot: Slot, probes: Array, cofactors: Sequence[Monomial], is_angle: bool) -> Iterator[_View]:
    """The last two probes, a constant and the slope, are projected out along with the formula's own terms."""
    linear, factors = fit.linear, [Factor(_PROBE, number) for number in range(len(probes))]
    basis = np.linalg.qr(linear.jacobian.T)[0]
    residual = linear.residual - basis @ (basis.T @ linear.residual)
    residual /= np.linalg.norm(residual) + 1e-300
    for factor, values in zip(factors, probes):
        linear.columns.define(factor, values)
    for cofactor in cofactors[: 1 if is_angle else MOST_COFACTORS]:
        fit.problem.budget.spend(len(probes) * linear.work, 5 * len(probes))
        effects = np.nan_to_num(linear.effects(slot, [(*cofactor, factor) for factor in factors]), posinf=0, neginf=0)
        lengths = np.linalg.norm(effects[-2:], axis=1, keepdims=True) + 1e-300
        effects -= effects @ basis @ basis.T
        _, sizes, straight = np.linalg.svd(effects[-2:] / lengths, full_matrices=False)
        straight = straight[sizes > 1e-7]
        effects, left = (each - each @ straight.T @ straight for each in (effects[:-2], residual))
        gram, match = effects @ effects.T, effects @ left
        share = 0.0 if is_angle else match @ np.linalg.lstsq(gram, match, rcond=1e-10)[0]
        yield _View(cofactor, gram, match, float(left @ left), float(left @ left - share))
    linear.columns.forget()


def nearest_start(name: str, x: Array, wanted: Array, column: int) -> tuple[Polynomial, frozenset[Monomial]] | None:
    """The argument and held terms of the kind's simplest start that is like `wanted`, up to a scale and a level."""
    found, wanted = [], wanted - wanted.mean()
    for start in KINDS[name].starts(x):
        table = _on(x, name, start)
        table = table - table.mean(axis=1, keepdims=True)
        likeness = np.nan_to_num((table @ wanted) ** 2 / (table**2).sum(axis=1) / (wanted @ wanted))
        inner, held = _argument(single_axes([column])[0], start, int(likeness.argmax()))
        found.append((round((1 - likeness.max()) / COARSE), len(inner) - len(held), -likeness.max(), (inner, held)))
    return min(found, key=lambda each: each[:3])[3] if found else None


def _grid(start: Start) -> list[Array]:
    return [
        each.ravel() for each in np.broadcast_arrays(*map(np.atleast_1d, (start.gain, start.offset, *start.shapes)))
    ]


def _on(x: Array, name: str, start: Start) -> Array:
    """(guesses, x)"""
    gain, offset, *shapes = (each[:, None] for each in _grid(start))
    shapes = [own if np.ndim(given) else given for own, given in zip(shapes, start.shapes)]
    return KINDS[name].value(operations("numpy"), gain * x + offset, *shapes)


def _argument(axis: Axis, start: Start, row: int) -> tuple[Polynomial, frozenset[Monomial]]:
    gain, offset, *shapes = (float(each[row]) for each in _grid(start))
    parts: list[tuple[Monomial, float, Any]] = [
        ((variable(column),), gain * weight, start.gain) for column, weight in axis.weights
    ]
    parts += [((), offset, start.offset)] * bool(np.ndim(start.offset) or offset)
    parts += [(shape(number), *pair) for number, pair in enumerate(zip(shapes, start.shapes))]
    return {m: value for m, value, _ in parts}, frozenset(m for m, _, given in parts if not np.ndim(given))


def as_angles(formula: Formula, vocabulary: Vocabulary) -> Formula:
    """With the sin and cos of each plain variable to hand, since it may be an angle that nobody declared."""
    for column in vocabulary.plain:
        unit, monomial = vocabulary.new_unit(), (variable(column),)
        formula = formula.with_unit(unit, {}, LIBRARY).pinned({(argument(unit), monomial): 1.0})
    return formula
