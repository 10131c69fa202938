"""The library of shapes: which kind of factor, on which variable, would best explain what a fit leaves.

Any function of one variable is close to a broken line. So the residual is set once against a few dozen hat functions
of it, and every guess in the table of kinds is then judged from its values at their knots.
"""

from collections.abc import Iterator, Sequence
from itertools import combinations
from typing import NamedTuple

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
MOST_COFACTORS = 12
AS_WELL = 0.99  # of what the best cofactor explains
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

    def added_to(self, formula: Formula, vocabulary: Vocabulary) -> Formula:
        """With the constant and the slope that the screening allowed it, all at zero."""
        unit = vocabulary.new_unit(KINDS[self.kind].family)
        formula = formula.with_unit(unit, self.argument, LIBRARY)
        formula = formula.pinned({(argument(unit), monomial): self.argument[monomial] for monomial in self.held})
        slopes = [m for m in self.argument if m and m[0] in vocabulary.factors]
        terms = [times(self.cofactor, m) for m in ((Factor(self.kind, unit),), (), *slopes)]
        new = (m for m in terms if m not in formula.sums[self.slot] and vocabulary.allows(self.slot, m))
        return formula.changed({(self.slot, monomial): 0.0 for monomial in new})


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
    """The best of each of the table's starts, on each cofactor that leaves about the least. The likeliest come first."""
    linear, is_angle = fit.linear, not axis.columns.isdisjoint(vocabulary.angles)
    x = sum(weight * linear.columns.variables[column] for column, weight in axis.weights)
    knots = np.unique(np.append(np.quantile(x, np.linspace(0, 1, KNOTS)), np.clip(0, x.min(), x.max())))
    if len(knots) < 4 or not np.isfinite(linear.jacobian).all():
        return []
    ordered = np.sort(x[:: 1 + len(x) // 500])
    ordered[[0, -1]] = knots[[0, -1]]
    starts = [
        (name, start)
        for name, kind in KINDS.items()
        for start in (kind.angle_starts if is_angle else kind.starts)(ordered)
        if vocabulary.offers(name, axis.columns) and (np.ndim(start.gain) or not axis.is_mixture)
    ]
    if is_angle:  # harmonics are too fine for a broken line, so each shape is its own probe
        probes, values = np.vstack([_on(x, *each) for each in starts]), np.split(np.eye(len(starts)), len(starts))
    else:
        probes = np.array([np.interp(x, knots, row) for row in np.eye(len(knots))])
        values = [_on(knots, *each) for each in starts]
    probes = np.vstack([probes, np.ones_like(x), x * (not is_angle)])
    views = list(_views(fit, slot, probes, cofactors, is_angle))
    most = max(view[0] for view in views)
    found = []
    for _, gram, match, cofactor in [view for view in views if view[0] >= AS_WELL * most][:2]:
        for (name, start), table in zip(starts, values):
            table = np.nan_to_num(table / np.abs(table).max(axis=1, keepdims=True))
            gains = (table @ match) ** 2 / (((table @ gram) * table).sum(axis=1) + 1e-12 * gram.trace() + 1e-300)
            left = 1 - min(gains.max(), 1)
            found.append(Guess(left, slot, cofactor, name, *_argument(axis, start, int(gains.argmax()))))
    return sorted(found, key=lambda guess: fit.problem.evidence * np.log(guess.left + COARSE) + guess.cost)


def _views(
    fit: Fit, slot: Slot, probes: Array, cofactors: Sequence[Monomial], is_angle: bool
) -> Iterator[tuple[float, Array, Array, Monomial]]:
    """For each cofactor: what the probes can explain, their Gram matrix, and their match with the residual.

    The last two probes, a constant and the slope, are projected out along with the formula's own terms.
    """
    linear, factors = fit.linear, [Factor(_PROBE, number) for number in range(len(probes))]
    basis = np.linalg.qr(linear.jacobian.T)[0]
    residual = linear.residual - basis @ (basis.T @ linear.residual)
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
        gram, match = effects @ effects.T, effects @ left / (np.linalg.norm(left) + 1e-300)
        share = 0.0 if is_angle else match @ np.linalg.lstsq(gram, match, rcond=1e-10)[0]
        # A cofactor gets no credit for its straight part, which is a plain term's job.
        yield float(share * (left @ left)), gram, match, cofactor
    linear.columns.forget()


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
    parts = [((variable(column),), gain * weight, start.gain) for column, weight in axis.weights]
    parts += [((), offset, start.offset)] * bool(np.ndim(start.offset) or offset)
    parts += [(shape(number), *pair) for number, pair in enumerate(zip(shapes, start.shapes))]
    return {m: value for m, value, _ in parts}, frozenset(m for m, _, given in parts if not np.ndim(given))


def as_angles(formula: Formula, vocabulary: Vocabulary) -> Formula:
    """With the sin and cos of each plain variable to hand, since it may be an angle that nobody declared."""
    for column in vocabulary.plain:
        unit, monomial = vocabulary.new_unit(), (variable(column),)
        formula = formula.with_unit(unit, {}, LIBRARY).pinned({(argument(unit), monomial): 1.0})
    return formula
