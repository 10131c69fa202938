"""Proposing terms by listing products of the factors, and sifting proposed units."""

from collections.abc import Iterable

from eqlctl.arrays import Array
from eqlctl.learn.expression import Columns, Factor, Formula, Monomial, Slot, Vocabulary, argument, times, variable
from eqlctl.learn.expression.terms import near, products, units_behind
from eqlctl.learn.fit.problem import Fit
from eqlctl.model.factors import KINDS

MOST_DEGREE, MOST_INNER_DEGREE = 8, 3
LISTED_DEGREE, MANY, FEW = 4, 1100, 200  # products listed above the line, and elsewhere; higher ones are grown
SAME_SINUSOID = 0.25  # radians, RMS
LEAST_TURN = 0.3  # radians, RMS: over less, products of the factors do as well as a new sinusoid
MOST_UNITS = 8  # proposed at a time, since each multiplies the products
SAMPLE = 256  # points on which units are compared


def propose_products(fit: Fit, vocabulary: Vocabulary) -> dict[Slot, list[Monomial]]:
    """Every short product, each spare unit times a shorter one, and the neighbours of present terms."""
    formula, plain = fit.formula, tuple(vocabulary.factors)
    spare = vocabulary.factors_of(formula.units)
    live = vocabulary.factors_of(formula.live_units)
    used = list(dict.fromkeys(m for slot, m in formula.terms if slot.role != "argument"))
    proposals: dict[Slot, list[Monomial]] = {}
    for slot in formula.open_slots:
        present = list(formula.sums[slot])
        if slot.role == "denominator":
            listed = products(plain, 2, FEW) + products(tuple(live), 2, FEW // 2) + [(f,) for f in spare]
            listed += near(present, [*plain, *live])
        else:
            shorter = products(plain, 2, MANY // max(len(spare), 1))
            listed = products(plain, LISTED_DEGREE, MANY) + products(tuple(live), 2, FEW // 2)
            listed += products(tuple(f for f in spare if formula.is_held(f.key)), 2, FEW // 2)
            listed += [times((factor,), rest) for factor in spare for rest in shorter]
            listed += near(present, [*plain, *live]) + used + [times(m, (f,)) for m in present for f in spare]
        proposals[slot] = [m for m in dict.fromkeys(listed) if len(m) <= MOST_DEGREE and vocabulary.allows(slot, m)]
    # A shape may be of a sum, unless its gain is held: then it is of that variable alone.
    for unit in (each for each in formula.live_units if vocabulary.is_learned(each)):
        if not (formula.is_held(unit) or vocabulary.is_sinusoid(unit)):
            has_offset = not KINDS[vocabulary.factors_of([unit])[0].kind].scales
            proposals[argument(unit)] = [*[()] * has_offset, *((variable(column),) for column in vocabulary.plain)]
    ranks = {f.key: (len(units_behind(formula.sums, formula.sums[argument(f.key)])), f.key) for f in spare}
    for unit in (each for each in formula.live_units if vocabulary.is_sinusoid(each) and not formula.is_held(each)):
        # A unit joins only the argument of one that ranks above it, so no cycle forms however many join at once.
        inner = [*plain, *(factor for factor in spare if ranks[factor.key] < ranks[unit])]
        close = near(list(formula.sums[argument(unit)]), [f for f in inner if f in plain or f in live])
        listed = list(dict.fromkeys([(), *((factor,) for factor in inner), *close]))
        proposals[argument(unit)] = [
            m for m in listed if len(m) <= MOST_INNER_DEGREE and vocabulary.allows(argument(unit), m)
        ]
    return proposals


def propose_linear(fit: Fit, vocabulary: Vocabulary) -> dict[Slot, list[Monomial]]:
    """Each factor alone, and each unit that starts on a rate."""
    factors = (*vocabulary.factors, *vocabulary.factors_of(vocabulary.blank.units))
    return {Slot("numerator", output): products(factors, 1, MANY) for output in fit.formula.outputs}


def alignment(columns: Columns, unit: int, other: int) -> tuple[float, float] | None:
    """(sign, shift) if `argument(unit)` is close to `sign * argument(other) + shift` on the data."""
    for sign in (1.0, -1.0):
        gap = columns.total(argument(unit)) - sign * columns.total(argument(other))
        if gap.std() < SAME_SINUSOID * min(1.0, columns.total(argument(unit)).std()):
            return sign, float(gap.mean())
    return None


def distinct_units(
    units: Iterable[int], found: Formula, best: Formula, vocabulary: Vocabulary, points: Array
) -> Formula:
    """The first few of these units that turn far enough and repeat neither each other nor one in use."""
    columns = Columns(found.joined(best), points[:, :SAMPLE])
    kept: list[int] = []
    for unit in units:
        others = [
            each for each in [*best.live_units, *kept] if vocabulary.families.get(each) == vocabulary.families[unit]
        ]
        behind = (each for each in units_behind(found.sums, [(Factor("sin", unit),)]) if each >= vocabulary.width)
        if (
            len(kept) < MOST_UNITS
            and (columns.total(argument(unit)).std() > LEAST_TURN or not vocabulary.is_sinusoid(unit))
            and not any(alignment(columns, unit, other) for other in others)
            and all(vocabulary.allows(argument(unit), m) for each in behind for m in found.sums[argument(each)])
        ):
            kept.append(unit)
    return found.restricted(map(argument, kept))
