"""Fitting the parameters of a rigid chain whose links and forces are given."""

from dataclasses import replace
from itertools import chain

import numpy as np
import sympy

from eqlctl.errors import EqlctlError
from eqlctl.learn.budget import Budget
from eqlctl.learn.expression import Columns, Formula, Polynomial, Slot
from eqlctl.learn.expression.chain import RigidChain, link_term
from eqlctl.learn.expression.physical import is_physical
from eqlctl.learn.fit.inverse import InverseProblem
from eqlctl.learn.fit.problem import Fit, fit_constants
from eqlctl.learn.prepare.dataset import Dataset
from eqlctl.learn.search.chains import FIRST_STEPS, calibrated_chain
from eqlctl.model.chain import Chain
from eqlctl.model.model import Model
from eqlctl.model.operators import Program
from eqlctl.model.trees import symbols_of


def refitted_chain(model: Model, dataset: Dataset, budget: Budget) -> Fit:
    """The present links are the belief, which keeps them physical."""
    start = _formula_of(model).joined(dataset.vocabulary.blank)
    form = start.form
    assert isinstance(form, RigidChain)
    sizes = np.std(form.forces(Columns(start, dataset.data.points()[:, dataset.training])), axis=1)
    dataset = replace(dataset, motion=replace(dataset.motion, known=form.joints, positions=tuple(model.rates)))
    problem = InverseProblem(dataset, dataset.training, [rate for _, rate in form.joints], sizes, budget)
    if not (is_physical(form.usual) and (fit := fit_constants(problem, start, steps=FIRST_STEPS))):
        raise EqlctlError("the chain's links are no rigid bodies, or its forces are not finite on these trials")
    return calibrated_chain(fit, None)


def _formula_of(model: Model) -> Formula:
    """Its terms are the model's parameters, in their order."""
    names, parameters = model.signals.variables, model.parameters
    written = model.form.in_sympy(symbols_of([*names, *parameters]))[1]
    assert isinstance(written, Chain)
    gains, forces = zip(*(force.as_independent(*map(sympy.Symbol, names), as_Add=False) for force in written.forces))
    entries = [*chain.from_iterable((*link, gain) for link, gain in zip(written.links, gains)), written.gravity]
    own = [entry.name for entry in entries if entry.is_Symbol]
    if own != list(parameters)[: len(own)] or not all(entry.is_Symbol or entry.is_number for entry in entries):
        raise EqlctlError("only a chain as `identify` writes it can be refitted: its links' parameters come first")
    usual, others = (
        np.array([parameters.get(str(entry), entry) for entry in entries], float),
        list(parameters)[len(own) :],
    )
    joints = tuple((names.index(position), names.index(rate)) for position, rate in written.joints)
    sums: dict[Slot, Polynomial] = {link_term(place)[0]: {(): value} for place, value in enumerate(usual.tolist())}
    sums |= {Slot("parameter", place): {(): parameters[name]} for place, name in enumerate(others)}
    sums |= {Slot("force", rate): {} for _, rate in joints}
    fixed = frozenset(link_term(place) for place, entry in enumerate(entries) if entry.is_number)
    return Formula(sums, fixed, form=RigidChain(joints, written.slides, usual, Program(forces, [*names, *others])))
