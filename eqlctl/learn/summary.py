"""From a calibrated formula to a `Model` and the record of its evidence."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import sympy

from eqlctl.arrays import Array, wrap
from eqlctl.learn.calibration import MAX_EVIDENCE, Calibration, Calibrator
from eqlctl.learn.fitting import Fit
from eqlctl.learn.formula import Formula, Slot
from eqlctl.learn.kinematics import Motion
from eqlctl.learn.lagrange import POTENTIAL, mass
from eqlctl.learn.prepare import Transitions
from eqlctl.learn.rows import RowProblem
from eqlctl.learn.search import Found
from eqlctl.learn.values import Columns, Symbols
from eqlctl.model.estimates import Estimates
from eqlctl.model.form import Form
from eqlctl.model.mechanics import MAX_JOINTS, Mechanics
from eqlctl.model.model import Model
from eqlctl.model.printing import show
from eqlctl.model.record import Candidate, Constant, Record
from eqlctl.model.score import Score

POOR = 0.7  # of the error of the better trivial predictor


def to_model(
    calibrator: Calibrator, chosen: Calibration, method: str, notes: list[str], front: Sequence[Candidate]
) -> Model:
    data, exclusions = calibrator.data, calibrator.exclusions
    names = data.signals.variables
    trained = _bare_model(data, chosen.formula, chosen.motion)
    score = trained.score(data.trials(exclusions.held_out), horizon=data.horizon * data.dt)
    final = calibrator.final(chosen)
    inflation = max(1.0, final.attempt.residual.size / MAX_EVIDENCE) if chosen.verdict == "approximate" else 1.0
    record = Record(
        method=method,
        verdict="poor" if chosen.verdict != "exact" and _is_poor(data, exclusions.usable, score) else chosen.verdict,
        held_out=score,
        ranges={
            name: _covered(values, name in data.signals.angles)
            for name, values in zip(names, data.points(0)[:, exclusions.usable])
        },
        start=dict(zip(data.signals.states, data.states[0].tolist())),
        factors=factor_origins(final.formula, names),
        constants=constants_of(final, names, [f"{name}'" for name in data.signals.states], inflation),
        front=tuple(front),
        notes=(*data.notes, *notes),
    )
    model = _bare_model(data, final.formula, chosen.motion)
    return replace(model, record=record)


def front_of(output: str, front: Sequence[Found], held_out: RowProblem, names: Sequence[str]) -> list[Candidate]:
    """The first stage's candidates for one rate, or for the whole mechanism."""
    candidates = []
    for found in sorted(front, key=lambda each: each.cost):
        formula = found.fit.formula
        miss = held_out.smooth(held_out.targets - Columns(formula, held_out.points).predictions)
        error = float(np.sqrt(np.mean((miss / (held_out.targets.std(axis=1, keepdims=True) + 1e-300)) ** 2)))
        written = "" if formula.joints else show(Symbols(formula, names).outputs()[0])
        candidates.append(
            Candidate(output=output, size=len(formula.terms), error=error, equation=written, chosen=found is front[0])
        )
    return candidates


def factor_origins(formula: Formula, names: Sequence[str]) -> dict[str, str]:
    symbols = Symbols(formula, names)
    factors = dict.fromkeys(factor for _, monomial in formula.terms for factor in monomial)
    return {
        show(symbols.monomial((factor,))).lstrip("-"): "variable"
        if factor.kind == "variable"
        else formula.origins[factor.key]
        for factor in factors
    }


def constants_of(
    fit: Fit, names: Sequence[str], outputs: Sequence[str], inflation: float = 1.0
) -> tuple[Constant, ...]:
    symbols = Symbols(fit.formula, names)

    def place(slot: Slot) -> str:
        if slot.role == "argument":
            return f"argument {show(symbols.total(slot))}"
        if slot.role == "mass":
            return f"mass[{slot.key // MAX_JOINTS}, {slot.key % MAX_JOINTS}]"
        return "potential" if slot == POTENTIAL else f"{slot.role} of {outputs[slot.key]}"

    return tuple(
        Constant(place=place(slot), term=show(symbols.monomial(monomial)), value=value, standard_error=error)
        for (slot, monomial), value, error in zip(
            fit.formula.terms, fit.formula.constants, fit.standard_errors(inflation)
        )
    )


def _bare_model(data: Transitions, formula: Formula, motion: Motion) -> Model:
    signals = data.signals
    if formula.joints:
        symbols, joints = Symbols(formula, signals.variables), range(len(formula.joints))
        mechanics = Mechanics(
            tuple((signals.states[position], signals.states[rate]) for position, rate in formula.joints),
            tuple(tuple(symbols.total(mass(row, column)) for column in joints) for row in joints),
            symbols.total(POTENTIAL),
            tuple(symbols.total(Slot("force", rate)) for _, rate in formula.joints),
        )
        form = Form.of({}, mechanics)
    else:
        rates = motion.rates(Symbols(formula, signals.variables), len(signals.states))
        form = Form.of({name: sympy.sympify(rate) for name, rate in zip(signals.states, rates)})
    form, values = form.parametrised(signals.variables)
    return Model(signals, form, Estimates(values=values), data.dt, motion.stepping)


def _covered(values: Array, is_angle: bool) -> tuple[float, float]:
    """The range of the values. For an angle, the arc that leaves out the widest gap."""
    if not is_angle:
        return float(values.min()), float(values.max())
    around = np.sort(wrap(values))
    gaps = np.diff(around, append=around[0] + 2 * np.pi)
    if gaps.max() < 0.3:
        return -np.pi, np.pi
    low = float(around[(gaps.argmax() + 1) % len(around)])
    return low, low + 2 * np.pi - float(gaps.max())


def _is_poor(data: Transitions, usable: Array, score: Score) -> bool:
    """Whether the states are, on average, predicted little better than by coasting or by their median."""
    states = np.where(data.signals.is_angle, wrap(data.states), data.states)[:-1][usable]
    spread = np.median(np.abs(states - np.median(states, axis=0)), axis=0)
    trivial = np.minimum(list(score.baseline.values()), spread)
    ratios = [error / bar for error, bar, is_moving in zip(score.errors.values(), trivial, spread > 0) if is_moving]
    return bool(ratios) and bool(np.mean(ratios) > POOR)
