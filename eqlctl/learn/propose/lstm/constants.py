"""Fitting a skeleton's constants, from many starts at once."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from eqlctl.arrays import Array
from eqlctl.learn.expression import Factor, Formula, Monomial, Slot, Term, Values, argument, times, variable
from eqlctl.learn.expression.terms import is_shape, shape
from eqlctl.learn.fit.solver import LevenbergMarquardt
from eqlctl.learn.propose.lstm.grammar import SHAPED, Skeleton
from eqlctl.model.operators import operations

DRAWS, REACHES = 600, (2.0, 5.0, 5.0, 5.0, 10.0, 25.0)  # the decoder was trained on constants within ±5
SCHEDULE = ((24, 6), (6, 10), (2, 30))  # (starts kept, steps)
EXACT = 1e-14  # of the variance
SETTLED = 1e-5  # of the error: a step that gains less ends a fit

_ABOVE, _INPUT, _SHAPE = Slot("numerator", 0), 1, 2
# y = scale · skeleton(stretch · x + shift) + level, and the values at which each does nothing.
FRAME: dict[Term, float] = {
    (argument(_INPUT), (variable(0),)): 1.0,
    (argument(_INPUT), ()): 0.0,
    (_ABOVE, (Factor("bracket", _SHAPE),)): 1.0,
    (_ABOVE, ()): 0.0,
}


class Curve(NamedTuple):
    skeleton: Skeleton
    formula: Formula
    error: float  # mean squared


def formula_of(skeleton: Skeleton) -> Formula:
    """With a free constant for each of the skeleton's own, and a free frame."""
    tokens, formula, units = list(reversed(skeleton)), Formula().with_outputs([0]).changed(FRAME), [_INPUT]

    def summands() -> Iterator[tuple[Monomial, bool]]:
        if tokens[-1] == "+":
            tokens.pop()
            yield from [*summands(), *summands()]
        else:
            yield product()

    def product() -> tuple[Monomial, bool]:
        """Its factors, and whether it has a constant."""
        nonlocal formula
        if (token := "bracket" if tokens[-1] == "+" else tokens.pop()) == "*":
            (left, is_left_free), (right, is_right_free) = product(), product()
            return times(left, right), is_left_free or is_right_free
        if token in ("c", "x"):
            return (Factor("bracket", _INPUT),) * (token == "x"), token == "c"
        key = unit()
        if SHAPED.get(token):
            low, high = SHAPED[token]
            formula = (formula.pinned if low == high else formula.changed)({(argument(key), shape(0)): float(low)})
        return (Factor(token, key),), False

    def unit() -> int:
        nonlocal formula
        units.append(key := len(units) + 1)
        parts = list(summands())
        counts = {(argument(key), m): float(sum(m == other for other, _ in parts)) for m, _ in parts}
        formula = formula.changed(counts).pinned(
            {term: c for term, c in counts.items() if (term[1], True) not in parts}
        )
        return key

    unit()
    return formula


class _Starts:
    """A formula with several sets of constants (starts, terms)."""

    def __init__(self, formula: Formula, constants: Array, x: Array, y: Array) -> None:
        self.formula, self.constants, self._x, self._y = formula, constants, x, y
        self._values = Values(formula.with_constants(constants.T[..., None]).sums, [x], operations("numpy"))
        self.predictions = np.broadcast_to(self._values.total(_ABOVE), (len(constants), len(x)))
        self.errors = np.nan_to_num(np.mean((y - self.predictions) ** 2, axis=1), nan=np.inf)
        self.loss = np.log(self.errors + 1e-300)

    def normal_equations(self) -> tuple[Array, Array]:
        adjoints, jacobian = self._values.adjoints({_ABOVE: 1}), np.empty((*self.constants.shape, len(self._x)))
        for column, (slot, monomial) in enumerate(self.formula.terms):
            jacobian[:, column] = self._values.effect(adjoints, slot, monomial)
        return jacobian @ jacobian.mT, (jacobian @ (self._y - self.predictions)[..., None])[..., 0]

    def at(self, constants: Array) -> "_Starts":
        return _Starts(self.formula, constants, self._x, self._y)

    def moved(self, step: Array, share: float) -> "_Starts":
        return self.at(self.constants + step)

    def mixed(self, other: "_Starts", taken: Any) -> "_Starts":
        return other if taken.all() else self.at(np.where(taken[:, None], other.constants, self.constants))

    def descended(self, steps: int) -> "_Starts":
        """Best first."""
        solver, floor = LevenbergMarquardt(1e-2, factor=5.0), 1e-6 * EXACT * self._y.var()
        done = solver.minimise(self, steps * bool(self.formula.terms), SETTLED, lambda each: each.errors.min() > floor)
        return self.at(done.constants[np.argsort(done.errors)])

    def curve(self, skeleton: Skeleton) -> Curve:
        return Curve(skeleton, self.formula.with_constants(self.constants[0].tolist()), float(self.errors[0]))


def fit_curve(skeleton: Skeleton, x: Array, y: Array, rng: np.random.Generator, *, rescaled: bool) -> Curve:
    """The best of many random starts. With `rescaled` the frame is fitted too; x should lie within [-1, 1]."""
    formula = formula_of(skeleton) if rescaled else formula_of(skeleton).pinned(FRAME)
    draws = (DRAWS if formula.terms else 1, len(formula.terms))
    constants = rng.choice(REACHES, draws) * rng.uniform(-1, 1, draws)
    kinds = {
        factor.key: factor.kind for terms in formula.sums.values() for m in terms for factor in m if factor.is_of_unit
    }
    for column, (slot, monomial) in enumerate(formula.terms):
        if is_shape(monomial):
            constants[:, column] = np.interp(rng.random(len(constants)), (0, 1), SHAPED[kinds[slot.key]])
    if rescaled:
        stretch, shift, scale, level = map(formula.terms.index, FRAME)
        constants[:, stretch] = rng.choice([-1, 1], DRAWS) * 2 ** rng.uniform(
            -1.5, 2.5 if "c" in skeleton else 4.5, DRAWS
        )
        constants[:, shift] = rng.uniform(-np.pi, np.pi, DRAWS) * rng.choice([0, 1, 1], DRAWS)
        if not SHAPED.keys().isdisjoint(skeleton):  # a root or a logarithm needs all of x on one side of zero
            constants[::2, shift] = np.abs(constants[::2, stretch]) * (1 + 10 ** rng.uniform(-2, 1, DRAWS // 2))
        constants[:, [scale, level]] = 1, 0
    starts = _Starts(formula, constants, x, y)
    # Starts are ranked by their shape alone, since offset and scale are easy to mend.
    means = starts.predictions.mean(axis=1)
    centred = starts.predictions - means[:, None]
    gains = centred @ (y - y.mean()) / ((centred**2).sum(axis=1) + 1e-12)
    if rescaled:
        constants[:, scale], constants[:, level] = gains, y.mean() - gains * means
    by_shape = np.argsort(np.std(y - np.where(rescaled, gains, np.abs(gains))[:, None] * centred, axis=1))
    order = np.column_stack([by_shape, by_shape if rescaled else np.argsort(starts.errors)]).ravel()
    constants = constants[list(dict.fromkeys(order))]
    for kept, steps in SCHEDULE:
        starts = starts.at(constants[:kept]).descended(steps)
        constants = starts.constants
    return starts.curve(skeleton)


def refit(curve: Curve, x: Array, y: Array, pinned: dict[Term, float]) -> Curve:
    """From the curve's own constants, with these pinned."""
    formula = curve.formula.pinned(pinned)
    return _Starts(formula, np.array([formula.constants]), x, y).descended(SCHEDULE[-1][1]).curve(curve.skeleton)
