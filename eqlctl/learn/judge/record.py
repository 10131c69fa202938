"""The model that a fit stands for, with the evidence behind it."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from eqlctl.data.trial import MAX_DELAY_STEPS
from eqlctl.errors import listing
from eqlctl.learn.expression.chain import RigidChain, link_term
from eqlctl.learn.expression.forms import NETWORK
from eqlctl.learn.expression.physical import FIELDS, GAIN
from eqlctl.learn.fit.problem import ROUNDING
from eqlctl.learn.fit.whiteness import is_explained
from eqlctl.learn.judge.bounds import with_bound
from eqlctl.learn.judge.rivals import EXACT
from eqlctl.learn.judge.verdict import Judgement, periodic_angles
from eqlctl.learn.judge.writing import constants_of, factor_origins, form_of, front_of
from eqlctl.learn.prepare.bounds import believed_bounds
from eqlctl.learn.prepare.transitions import Transitions
from eqlctl.learn.prepare.widening import estimated
from eqlctl.learn.search.chains import may_be_chain
from eqlctl.learn.search.choice import FEW_JOINTS
from eqlctl.learn.search.selection import Selection
from eqlctl.model.estimates import Estimates
from eqlctl.model.form import Form
from eqlctl.model.model import Model
from eqlctl.model.record import Constant, Record

VAGUE_GAIN = 0.1  # of a gain: a larger standard error is worth a note


def learned_model(judgement: Judgement, selection: Selection, method: str) -> Model:
    fit, dataset = judgement.fit, judgement.fit.problem.dataset
    names, (form, keys) = dataset.data.signals.variables, form_of(fit)
    front = [
        candidate
        for output, fits in selection.fronts.items()
        if fits
        for candidate in front_of(
            output, fits, selection.weak.problem(fits[0].formula.outputs, dataset.held_out), names
        )
    ]
    sources = [
        "network"
        if fit.formula.form is NETWORK
        else "known"
        if term[0].role == "parameter"
        else "rigid chain"
        if term[0].role == "link"
        else dataset.vocabulary.source_of(fit.formula, term)
        for term in fit.formula.terms
    ]
    constants = [
        each.replace(name=key, source=source)
        for each, key, source in zip(constants_of(fit, names, [f"{name}'" for name in names]), keys, sources)
    ]
    trained = form_of(judgement.trained)
    model = _model(
        judgement,
        form,
        trained,
        constants,
        method=method,
        factors=factor_origins(fit.formula, names),
        front=front,
        logged_bounds=[name for name, ends in zip(dataset.data.signals.inputs, dataset.logged_bounds) if ends.any()],
    )
    for (state, side), slot in fit.formula.bounds.items():
        if (slot, ()) in fit.formula.fixed:
            model = with_bound(model, state, side, fit.formula.sums[slot][()])
    return model


def refitted_model(judgement: Judgement, model: Model) -> Model:
    data = judgement.fit.problem.dataset.data
    fitted = model.with_parameters(**dict(zip(model.parameters, judgement.fit.formula.constants)))
    drifts = data.seconds[data.valid] @ np.abs(fitted.derivative(data.states[:-1], data.acting)[data.valid])
    stuck = [
        f"{name} never moves in these trials, though its equation says that it should."
        for state, name in enumerate(model.states)
        if state not in data.moving and drifts[state] > ROUNDING * np.abs(data.states[:, state]).max()
    ]
    if stuck and judgement.verdict != "poor":
        judgement = judgement._replace(verdict="approximate")
    judgement.notes.extend(stuck)
    described = {each.name: each for each in model.record.constants} if model.record else {}
    constants = [
        described.get(name) or Constant(name=name, place="parameter", term=name, value=0, standard_error=0)
        for name in model.parameters
    ]
    return _model(
        judgement,
        model.form,
        (model.form, list(model.parameters)),
        constants,
        method="refit",
        factors={},
        front=(),
        logged_bounds=model.record.logged_bounds if model.record else (),
    )


def _model(
    judgement: Judgement, form: Form, trained: tuple[Form, list[str]], constants: Sequence[Constant], **provenance: Any
) -> Model:
    dataset, data = judgement.fit.problem.dataset, judgement.fit.problem.dataset.data
    stepping, estimates = (
        dataset.motion.stepping,
        Estimates.fitted(
            dict(zip((each.name for each in constants), judgement.fit.formula.constants)), judgement.covariance
        ),
    )
    unseeing = Model(
        data.signals,
        trained[0],
        Estimates(values=dict(zip(trained[1], judgement.trained.formula.constants))),
        data.dt,
        stepping,
    )
    record = Record(
        verdict=judgement.verdict,
        held_out=unseeing.score(
            estimated(dataset, unseeing).data.trials(dataset.held_out), horizon=dataset.horizon * data.dt
        ),
        ranges=judgement.ranges,
        start=dict(zip(data.signals.states, data.states[0].tolist())),
        constants=tuple(
            each.replace(value=estimates.values[each.name], standard_error=error)
            for each, error in zip(constants, estimates.errors.values())
        ),
        notes=(*_notes(judgement), *_step_rule_notes(unseeing, data)),
        smooth_inputs=data.is_smooth,
        confounded=judgement.confounded,
        **provenance,
    )
    stepping = stepping.replace(substeps=-(-stepping.substeps // data.stride))
    delay = min(float(f"{data.delay:.6g}"), MAX_DELAY_STEPS * data.logged_dt)
    signals = data.signals.replace(
        angles=periodic_angles(judgement.fit),
        input_bounds=believed_bounds(data, dataset.logged_bounds, judgement.believed),
    )
    return Model(signals, form, estimates, data.logged_dt, stepping, delay, record)


def _notes(judgement: Judgement) -> list[str]:
    dataset, budget = judgement.fit.problem.dataset, judgement.fit.problem.budget
    data, notes = dataset.data, list(dataset.notes)
    for place, near in dataset.stops.items():
        notes.append(
            f"Left out {near.sum() * data.stride} steps near the {place}, where it hits an end stop or is held."
        )
    if count := int((dataset.missed & dataset.believed).sum()):
        notes.append(
            f"Left out {count * data.stride} steps that the equations miss by far, as after a push or a glitch."
        )
    for name in (each for each in data.signals.angles if each not in periodic_angles(judgement.fit)):
        notes.append(
            f"{name} stands in the equations itself, as on a spring, so the model does not treat it as periodic."
        )
    notes += [f"{name} is hidden: no sensor reads it, so its scale is a choice." for name in data.signals.hidden]
    if data.delay > 0:
        notes.append(
            f"The fit begins {data.delay:.3g} s into each trial, since the inputs that act earlier are not logged."
        )
    if dataset.may_be_smooth and dataset.has_inputs:
        reading = "samples of a smooth signal, not as held" if data.is_smooth else "held"
        names = ", ".join(np.array(data.signals.inputs)[data.inputs.may_be_smooth])
        which = "the inputs" if data.inputs.may_be_smooth.all() else names
        notes.append(f"Read {which} as {reading} from one row to the next.")
    if dataset.is_too_coarse and judgement.verdict in ("approximate", "poor"):
        notes.append("The states change by their own size from one sample to the next. Log at a higher rate.")
    notes += _gain_notes(judgement)
    is_arm = isinstance(judgement.fit.formula.form, RigidChain) and data.signals.angles
    if may_be_chain(dataset) and len(dataset.motion.known) > FEW_JOINTS and not (is_arm or is_explained(judgement.fit)):
        notes.append(
            "If this is an arm, list its joints from the base to the tip, and declare those that turn in angles."
        )
    if budget.is_late:
        notes.append("The search was cut short by max_seconds; this is the best model found by then.")
    return [*notes, *judgement.notes]


def _gain_notes(judgement: Judgement) -> list[str]:
    """Only its coupling with the other joints shows a drive's gain apart from the inertia that it moves."""
    formula, names = judgement.fit.formula, judgement.fit.problem.dataset.data.signals.states
    if not isinstance(formula.form, RigidChain):
        return []
    errors = dict(zip(formula.terms, np.sqrt(judgement.covariance.diagonal())))
    gains = [link_term(joint * len(FIELDS) + GAIN) for joint in range(len(formula.form.joints))]
    vague = [
        names[position]
        for (position, _), term in zip(formula.form.joints, gains)
        if errors.get(term, 0.0) > VAGUE_GAIN * formula.sums[term[0]][()]
    ]
    return [
        f"The data does not show the drive's gain for {listing(vague)}. That leaves the accelerations as they are, but "
        "the mass matrix, the force and the energy of such a joint are known only up to a factor."
    ] * bool(vague)


def _step_rule_notes(model: Model, data: Transitions) -> list[str]:
    """Taking damping d implicitly over a step h divides every constant by 1 + h·d. No data can show whether it was."""
    if model.stepping.rule != "semi-implicit":
        return []
    x, u, step = data.states[:-1][data.valid], data.acting[data.valid], data.dt / model.stepping.substeps
    nudges = np.diag(EXACT * data.spread + 1e-300)
    shares = [
        step * np.median((model.derivative(x, u) - model.derivative(x + nudges[rate], u))[:, rate]) / nudges[rate, rate]
        for rate, _ in model.rates.values()
    ]
    if not EXACT < max(shares, default=0) < 1:
        return []
    physical = (
        f"each joint's physical inertia is smaller by {step:.3g} s times its damping"
        if model.mechanics
        else f"the physical ones are about {max(shares) / (1 - max(shares)):.1%} larger"
    )
    return [
        "The constants are those of the simulator's step rule. If it takes damping implicitly, as MuJoCo's Euler and "
        f"implicitfast do, {physical}."
    ]
