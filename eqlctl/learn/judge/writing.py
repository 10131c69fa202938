"""From a fitted formula to a `Model`, and to the record of its evidence."""

from collections.abc import Sequence

import numpy as np
import sympy

from eqlctl.learn.expression import Formula, Slot, Symbols
from eqlctl.learn.expression.chain import RigidChain, link_term
from eqlctl.learn.expression.forms import POTENTIAL, Given, Lagrangian, mass, unknowns
from eqlctl.learn.expression.physical import FIELDS, GAIN
from eqlctl.learn.expression.terms import is_shape
from eqlctl.learn.fit.problem import Fit
from eqlctl.learn.fit.rows import RowProblem
from eqlctl.learn.prepare.kinematics import Motion
from eqlctl.model.chain import Chain
from eqlctl.model.form import SIDES, Form
from eqlctl.model.links import Link
from eqlctl.model.mechanics import MAX_JOINTS, Mechanics
from eqlctl.model.printing import show
from eqlctl.model.record import Candidate, Constant


def form_of(fit: Fit) -> tuple[Form, list[str]]:
    """A dynamic fit's terms, and the names that its constants have there."""
    dataset, formula = fit.problem.dataset, fit.formula
    signals = dataset.data.signals
    unnamed = ["#" * max(map(len, signals.variables)) + str(index) for index in range(len(formula.terms))]
    slots = {key: slot for key, (slot, _) in zip(unnamed, formula.terms)}
    given = {key: name_of(slot, formula) for key, slot in slots.items() if slot.role == "parameter"}
    links = {key: _link_name(slot, formula, signals.variables) for key, slot in slots.items() if slot.role == "link"}
    symbols = Symbols(formula.with_constants(sympy.Symbol(links.get(key, key)) for key in unnamed), signals.variables)
    if isinstance(formula.form, Lagrangian | RigidChain):
        mechanics = _mechanics(symbols, signals.states)
        still = [name for name in signals.states if not any(name in joint for joint in mechanics.joints)]
        own = {signals.states[slot.key]: symbols.total(slot) for slot in formula.sums if slot.role == "numerator"}
        form = Form.of(dict.fromkeys(still, sympy.S.Zero) | own, mechanics)
    elif is_written(formula):
        form = _written_form(symbols, dataset.motion, signals.states)
    else:
        form = Form.of(dict(zip(signals.states, dataset.motion.rates(formula, symbols, len(signals.states)))))
    form, replaced = form.parametrised([*signals.variables, *given.values(), *form.parts], unnamed)
    names = given | links | {symbol: name for name, symbol in replaced.items()}
    for (state, side), slot in (each for each in formula.bounds.items() if (each[1], ()) in formula.terms):
        key = unnamed[formula.terms.index((slot, ()))]
        form, names[key] = form.bounded(signals.states[state], side, [*signals.variables, *names.values()])
    return form, [names[symbol] for symbol in unnamed]


def _mechanics(symbols: Symbols, states: Sequence[str]) -> Mechanics | Chain:
    form, sums = symbols.formula.form, symbols.formula.sums
    assert isinstance(form, Lagrangian | RigidChain)
    joints, rows = tuple((states[position], states[rate]) for position, rate in form.joints), range(len(form.joints))
    forces = [symbols.total(Slot("force", rate)) for _, rate in form.joints]
    if isinstance(form, Lagrangian):
        masses = tuple(tuple(symbols.total(mass(row, column)) for column in rows) for row in rows)
        return Mechanics(joints, masses, symbols.total(POTENTIAL), tuple(forces))
    *numbers, gravity = (symbols.total(link_term(place)[0]) for place in range(len(form.vector(sums))))
    table = np.reshape(numbers, (len(joints), -1))
    links = tuple(Link(*row[:GAIN]) for row in table)
    return Chain(joints, form.slides, links, gravity, tuple(table[:, GAIN] * forces))


def is_written(formula: Formula) -> bool:
    """Whether it holds equations that the user gave."""
    return isinstance(formula.form, Given) and bool(formula.form.written)


def name_of(slot: Slot, formula: Formula) -> str:
    """The user's, for a parameter or a hole."""
    assert isinstance(formula.form, Given) and formula.form.written
    return formula.form.written[1][len(formula.form.columns) + unknowns(formula.sums).index(slot)].name


def _written_form(symbols: Symbols, motion: Motion, states: Sequence[str]) -> Form:
    formula = symbols.formula
    assert isinstance(formula.form, Given) and formula.form.written
    given, arguments = formula.form.written
    moved = dict(zip(arguments, (symbols.variables[column] for column in formula.form.columns)))
    rates = dict.fromkeys(range(len(states)), sympy.S.Zero) | motion.known_rates(symbols.variables)
    rates |= {slot.key: formula.form.own(symbols, slot) for slot in formula.sums if slot.role == "numerator"}
    rates |= {state: rate.xreplace(moved) for state, rate in zip(formula.form.states, given)}
    parts = {name_of(slot, formula): symbols.total(slot) for slot in formula.sums if slot.role == "hole"}
    return Form.of({states[state]: rate for state, rate in rates.items()}, parts=parts)


def front_of(output: str, front: Sequence[Fit], held_out: RowProblem, names: Sequence[str]) -> list[Candidate]:
    """The first stage's candidates for one rate, or for the whole mechanism."""
    deviations = held_out.targets.std(axis=1, keepdims=True) + 1e-300
    return [
        Candidate(
            output=output,
            size=len(fit.formula.terms),
            error=float(np.sqrt(np.mean((held_out.residual(fit.formula) / deviations) ** 2))),
            equation=show(Symbols(fit.formula, names).outputs()[0]) if len(deviations) == 1 else "",
            chosen=fit is front[0],
        )
        for fit in sorted(front, key=lambda each: each.cost)
    ]


def factor_origins(formula: Formula, names: Sequence[str]) -> dict[str, str]:
    symbols = Symbols(formula, names)
    return {
        show(symbols.monomial((factor,))).lstrip("-"): "variable"
        if factor.kind == "variable"
        else formula.origins[factor.key]
        for factor in dict.fromkeys(factor for _, monomial in formula.terms for factor in monomial)
        if factor.kind not in ("shape", "bracket")
    }


def place_of(slot: Slot, symbols: Symbols, outputs: Sequence[str]) -> str:
    if slot.role == "argument":
        return f"argument {show(symbols.total(slot))}"
    if slot.role in ("parameter", "hole"):
        return "parameter" if slot.role == "parameter" else f"sum {name_of(slot, symbols.formula)}"
    if slot.role in SIDES:
        return f"{slot.role} {outputs[slot.key][:-1]}"
    if slot.role == "link":
        return "chain" if _field_of(slot, symbols.formula) == "gravity" else f"link {slot.key // len(FIELDS) + 1}"
    if slot.role == "mass":
        return f"mass[{slot.key // MAX_JOINTS}, {slot.key % MAX_JOINTS}]"
    return "potential" if slot == POTENTIAL else f"{slot.role} of {outputs[slot.key]}"


def _link_name(slot: Slot, formula: Formula, taken: Sequence[str]) -> str:
    field = _field_of(slot, formula)
    name = field if field == "gravity" else f"link{slot.key // len(FIELDS) + 1}__{field}"
    while name in taken:
        name += "_"
    return name


def _field_of(slot: Slot, formula: Formula) -> str:
    return FIELDS[slot.key % len(FIELDS)] if link_term(slot.key + 1)[0] in formula.sums else "gravity"


def constants_of(fit: Fit, names: Sequence[str], outputs: Sequence[str]) -> list[Constant]:
    symbols, errors = Symbols(fit.formula, names), np.sqrt(fit.covariance.diagonal())
    return [
        Constant(
            place=place_of(slot, symbols, outputs),
            term=name_of(slot, fit.formula)
            if slot.role == "parameter"
            else _field_of(slot, fit.formula)
            if slot.role == "link"
            else "its shape"
            if is_shape(monomial)
            else show(symbols.monomial(monomial)),
            value=value,
            standard_error=error,
        )
        for (slot, monomial), value, error in zip(fit.formula.terms, fit.formula.constants, errors)
    ]
