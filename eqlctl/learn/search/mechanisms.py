"""The mechanical form's part in the shared search: where it starts, and which terms it may take."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import combinations, combinations_with_replacement, product

import numpy as np

from eqlctl.arrays import Array
from eqlctl.data.rates import MAD
from eqlctl.learn.expression import Columns, Factor, Formula, Monomial, Slot, Vocabulary, times, variable
from eqlctl.learn.expression.chain import RigidChain
from eqlctl.learn.expression.forms import MECHANICAL_ROLES, POTENTIAL, Lagrangian, mass
from eqlctl.learn.expression.prior import term_cost
from eqlctl.learn.expression.terms import near, products, units_in
from eqlctl.learn.fit.problem import Fit
from eqlctl.learn.fit.rows import RowProblem
from eqlctl.learn.propose.library import FEW, MANY
from eqlctl.learn.search.descent import Propose
from eqlctl.learn.search.forces import propose_forces
from eqlctl.learn.search.linkages import planar_bases
from eqlctl.learn.search.subsets import backward_path
from eqlctl.model.factors import KINDS

RUNNERS_UP = 40  # the best fit need not be positive definite all the way round
MOST_POWER = 6  # of a factor in an energy; higher ones only make a series for a unit that is yet to be found
WEIGHT_RANGE = 1e-3  # a joint that fits exactly must not take all the weight


def blank_mechanism(joints: tuple[tuple[int, int], ...], vocabulary: Vocabulary) -> Formula:
    slots = [mass(*pair) for pair in combinations_with_replacement(range(len(joints)), 2)]
    slots += [POTENTIAL, *(Slot("force", rate) for _, rate in joints)]
    return replace(
        vocabulary.blank, sums={**vocabulary.blank.sums, **{slot: {} for slot in slots}}, form=Lagrangian(joints)
    )


def _form(formula: Formula) -> Lagrangian:
    assert isinstance(formula.form, Lagrangian)
    return formula.form


def first_mechanisms(blank: Formula, problem: RowProblem, vocabulary: Vocabulary) -> Iterator[Formula]:
    """Starts for the search, by backward elimination on the equations multiplied out.

    A term of a Lagrangian pays only together with others, so growth from nothing would find none. The equations
    hold at any scale; each joint's own inertia takes a turn at setting it.
    """
    columns, listed = Columns(blank, problem.points), _library(blank, vocabulary)
    terms = [(slot, monomial) for slot, monomials in listed.items() for monomial in monomials]
    table = problem.smooth(
        np.concatenate([_form(blank).imbalances(columns, slot, listed[slot], problem.targets) for slot in listed])
    )
    costs = np.array([term_cost(monomial) for _, monomial in terms])
    positions, every = [position for position, _ in _form(blank).joints], np.eye(len(terms))
    inertias = [terms.index((mass(joint, joint), ())) for joint in range(len(positions))]
    # Over a small range of angles many terms are near twins, so smaller sets of them also get turns.
    is_plain = np.array([slot.role != "mass" or len(m) == len(set(units_in([m]))) for slot, m in terms])
    planar = planar_bases(positions, terms) if set(positions) <= set(vocabulary.angles) else ()
    turns = [(basis, joint, inertia) for basis in planar for joint, inertia in enumerate(inertias)]
    turns += [(every * is_plain, inertias[0], inertias[0]), *((every, inertia, inertia) for inertia in inertias)]
    for basis, row, inertia in turns:
        if not problem.budget.allows():
            return
        # The scale is set by the inertia's mean over the data. Its constant alone could be cancelled by cosines.
        means = np.array([columns.monomial(m).mean() if slot == terms[inertia][0] else 0 for slot, m in terms])
        pinned, free = basis[row], basis[basis.any(axis=1) & (np.arange(len(basis)) != row)]
        free, own = free - np.outer(free @ means, pinned), (costs * (free != 0)).max(axis=1)
        problem.budget.spend(table.size * len(free) / 3, 200 * len(free))
        found = _eliminations(np.tensordot(free, table, 1), np.tensordot(pinned, table, 1), own, problem)
        for constants in (pinned + each @ free for each in found[:RUNNERS_UP]):
            start = blank.changed({term: constant for term, constant in zip(terms, constants.tolist()) if constant})
            if problem.attempt(start := start.pinned({terms[inertia]: float(constants[inertia])})):
                yield start
                break


def _eliminations(table: Array, pinned: Array, costs: Array, problem: RowProblem) -> list[Array]:
    """Sparse constants that bring `pinned + constants · table` (joints, rows) near zero, the best first."""
    weights = np.ones_like(pinned)

    def path() -> Iterator[tuple[Array, float]]:
        return backward_path((table * weights).reshape(len(table), -1), -(pinned * weights).ravel(), costs)

    for _ in range(2):  # each joint's row gets the weight of its own scatter, and impacts get little
        miss = pinned + np.tensordot(next(path())[0], table, 1)
        scatter = MAD * np.median(np.abs(miss), axis=1, keepdims=True) + 1e-300
        weights = 1 / np.hypot(scatter.clip(WEIGHT_RANGE * scatter.max()), miss / 2)
    floor = problem.precision**2 * np.sum((pinned * weights) ** 2)
    steps = sorted(path(), key=lambda step: problem.evidence * np.log(step[1] + floor) + costs[step[0] != 0].sum())
    return [constants for constants, _ in steps]


def propose_for(formula: Formula, for_quotients: Propose) -> Propose:
    """A Lagrangian and a rigid chain have terms of their own."""
    return {Lagrangian: propose_mechanical, RigidChain: propose_forces}.get(type(formula.form), for_quotients)


def propose_mechanical(fit: Fit, vocabulary: Vocabulary) -> dict[Slot, list[Monomial]]:
    """The library, the neighbours of present terms, and forces that are short products or use a learned unit."""
    formula = fit.formula
    poses = _pose_factors(formula, vocabulary)
    learned = vocabulary.factors_of(formula.units)
    smooth = [f for f in learned if not KINDS[f.kind].is_lone]
    of_pose = [f for f in smooth if all(g in poses for m in formula.sums[Slot("argument", f.key)] for g in m)]
    proposals = _library(formula, vocabulary)
    for slot, listed in proposals.items():
        if slot.role == "numerator":
            listed += [*products(tuple(vocabulary.factors), 2, FEW), *((factor,) for factor in learned)]
        elif slot.role == "force":
            # A force of the pose alone belongs in the potential.
            listed += [m for m in products(tuple(vocabulary.factors), 2, FEW) if not set(m) <= set(poses)]
            listed += [(factor,) for factor in learned if factor not in of_pose]
            # Friction is odd in the joint's own rate.
            own = variable(slot.key)
            odd = [own, *(f for f in learned if list(formula.sums[Slot("argument", f.key)]) == [(own,)])]
            listed += [times((own, own, factor)) for factor in odd] + [times((own, factor)) for factor in odd[1:]]
        else:
            nearby = near(list(formula.sums[slot]), poses)
            listed += [m for m in nearby if max(map(m.count, m), default=0) <= MOST_POWER]
            listed += [(factor,) for factor in of_pose]
        proposals[slot] = [m for m in dict.fromkeys(listed) if vocabulary.allows(slot, m) and (m or slot != POTENTIAL)]
    return proposals


def _pose_factors(formula: Formula, vocabulary: Vocabulary) -> list[Factor]:
    positions = [position for position, _ in _form(formula).joints]
    return [factor for factor in vocabulary.factors if factor.key in positions]


def _library(formula: Formula, vocabulary: Vocabulary) -> dict[Slot, list[Monomial]]:
    """Products of up to two factors of the pose, and those that a sum of several angles expands into."""
    poses = _pose_factors(formula, vocabulary)
    angles = [position for position, _ in _form(formula).joints if position in vocabulary.angles]

    def shapes(most_angles: int) -> list[Monomial]:
        chains = [
            times(tuple(map(Factor, kinds, keys)))
            for size in range(3, most_angles + 1)
            for keys in combinations(angles, size)
            for kinds in product(("cos", "sin"), repeat=size)
        ]
        return [m for m in products(tuple(poses), 2, MANY) if vocabulary.allows(POTENTIAL, m)] + chains

    others = [(variable(column),) for column in vocabulary.plain if variable(column) not in poses]
    library: dict[Slot, list[Monomial]] = {}
    for slot in formula.open_slots:
        if slot.role == "force":
            is_angle = any(rate == slot.key and position in angles for position, rate in _form(formula).joints)
            library[slot] = [*others, *[()] * is_angle]
        elif slot.role not in MECHANICAL_ROLES:
            library[slot] = []
        else:
            library[slot] = shapes(len(angles))[1:] if slot == POTENTIAL else shapes(len(_form(formula).joints) - 1)
    return library


def in_input_units(formula: Formula, first_input: int) -> Formula:
    """Scaled so that an input enters with gain ±1, which puts masses and energy in the user's units."""
    gains = {
        term: c for term, c in zip(formula.terms, formula.constants) if len(term[1]) == 1 and term[0].role == "force"
    }
    gains = {(slot, m): c for (slot, m), c in gains.items() if m[0].kind == "variable" and m[0].key >= first_input}
    if not (gains and isinstance(formula.form, Lagrangian)):
        return formula
    lead = min(gains, key=lambda term: (term[1], -abs(gains[term])))
    slots = [slot for slot in formula.outer_slots if slot.role in MECHANICAL_ROLES]
    scaled = {(slot, m): c / abs(gains[lead]) for slot in slots for m, c in formula.sums[slot].items()}
    unpinned = frozenset(term for term in formula.fixed if term[0] not in slots)
    return replace(formula.changed(scaled), fixed=unpinned | {lead})
