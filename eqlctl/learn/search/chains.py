"""The search for a rigid chain: its geometry, then its inverse dynamics, and then a simulation."""

import math
from dataclasses import replace

import numpy as np

from eqlctl.arrays import Array
from eqlctl.learn.budget import Budget
from eqlctl.learn.expression import Columns, Formula, Monomial, Slot, argument, variable
from eqlctl.learn.expression.chain import RigidChain, link_term
from eqlctl.learn.expression.physical import FIELDS, GAIN, GRAVITY
from eqlctl.learn.fit.inverse import InverseProblem
from eqlctl.learn.fit.problem import STEPS, Fit, fit_constants, measure, refitted
from eqlctl.learn.fit.shooting import SEARCH_STEPS, STABLE_RATE
from eqlctl.learn.fit.weak import WeakForm
from eqlctl.learn.fit.whiteness import is_explained, is_nearly_white
from eqlctl.learn.prepare.dataset import Dataset
from eqlctl.learn.prepare.plain import ROWS_PER_COLUMN
from eqlctl.learn.search.approximation import TIE
from eqlctl.learn.search.calibration import denoised, polished, weighed
from eqlctl.learn.search.descent import Effort, Propose, search
from eqlctl.learn.search.drives import Drives, commands, find_drives
from eqlctl.learn.search.forces import propose_forces, smooth_signs
from eqlctl.learn.search.geometry import Geometry, Samples, usual_links
from eqlctl.learn.search.outliers import with_fewer_outliers, without_outliers
from eqlctl.learn.search.placing import best_geometry
from eqlctl.model.chain import MAX_LINKS
from eqlctl.model.links import GEOMETRY
from eqlctl.model.stepping import MAX_SUBSTEPS, Stepping

SAMPLES = 200  # on which the geometry is searched for
EFFORT = Effort(expansions=10, patience=1, margin=0.0, most_terms=8 * MAX_LINKS)
FEW_STEPS = 600  # that are simulated at first
FIRST_STEPS = 30  # of the solver, once the geometry is free


def may_be_chain(dataset: Dataset) -> bool:
    """Whether every state is of a joint, and every joint may have an input of its own."""
    has_rows = dataset.training.sum() >= ROWS_PER_COLUMN * len(FIELDS)
    return dataset.is_all_joints(MAX_LINKS) and has_rows and len(commands(dataset)) == len(dataset.motion.known)


def inverse_fit(dataset: Dataset, budget: Budget, rng: np.random.Generator) -> Fit | None:
    """The chain and the forces that best explain the inputs."""
    readings = [dataset.reading(delay=delay) for delay in dict.fromkeys([0.0, dataset.data.delay])]
    dataset, drives = min(
        ((each, find_drives(each, budget)) for each in readings), key=lambda pair: pair[1].misses.mean()
    )
    vocabulary, (positions, rates) = dataset.vocabulary, map(list, zip(*dataset.motion.known))
    sizes = dataset.data.points()[drives.columns][:, dataset.training].std(axis=1)
    problem = InverseProblem(dataset, dataset.training, rates, sizes, budget)
    samples, width = _samples(problem, drives), max(dataset.widths[rate] for rate in rates)
    problem = replace(problem, most_steps=min(problem.most_steps, SAMPLES * (1 + width)))
    with budget.share(2 / 3):
        found = best_geometry(samples, dataset.data.signals.is_angle[positions], budget, rng)
    start = _first_formula(dataset, drives, found)

    # The bodies go first, on the geometry as it was found. Gravity sets the unit of length, unless a joint slides.
    places = np.arange(len(rates) * len(FIELDS)).reshape(len(rates), -1)[:, [*range(GEOMETRY.stop), GAIN]]
    gravity = len(rates) * len(FIELDS)
    held, gauge = [*places.ravel(), gravity], [*places[~found.is_seen], *[gravity] * (not any(found.slides))]
    formula, switches = start, {term for term in start.terms if term[0].role == "argument"}
    for kept, steps in ((held, STEPS), (gauge, FIRST_STEPS)):
        fixed = start.fixed | switches | set(map(link_term, kept))
        if not (fit := fit_constants(problem, replace(formula, fixed=fixed), steps=steps)):
            return None
        formula = replace(fit.formula, fixed=fixed - switches)
    return next(iter(search(problem, [formula], propose_forces, vocabulary, EFFORT)), None)


def calibrated_chain(inverse: Fit, propose: Propose | None) -> Fit:
    """Through the integrator, if that leaves about sensor noise or still explains the inputs.

    Otherwise the simulation has bent the links to make up for what the model lacks.
    """
    dataset, budget = inverse.problem.dataset, inverse.problem.budget
    if dataset.motion.stepping.rule == "rk4":
        dataset = dataset.stepped(Stepping(substeps=_stable_substeps(inverse)))
    # A generic library explains little of an arm, so the end stops that it saw are looked for again.
    screened = without_outliers(WeakForm(replace(dataset, stops={}), budget), inverse.formula)
    fit = denoised(screened, _centred(inverse.formula), budget, FEW_STEPS) if budget.allows() else None
    if fit and not fit.is_at_floor:  # only noise needs many samples, and then a few substeps are enough
        most = max(FEW_STEPS, SEARCH_STEPS // fit.problem.dataset.motion.stepping.substeps)
        fit = (more := refitted(fit, most_steps=most)) and weighed(more)
    fit = fit and with_fewer_outliers(polished(fit, propose))
    tested = fit and measure(inverse.problem, inverse.problem.attempt(replace(fit.formula, form=inverse.formula.form)))
    if fit and (is_explained(fit) or is_nearly_white(fit) or (tested and tested.loss < inverse.loss + TIE)):
        return fit
    return Fit(replace(inverse.problem, dataset=dataset), inverse.attempt)


def _centred(formula: Formula) -> Formula:
    """With its own links as the belief. A pull toward others would bend a fit that is as fine as a simulation's."""
    assert isinstance(formula.form, RigidChain)
    return replace(formula, form=replace(formula.form, usual=np.array(formula.form.vector(formula.sums))))


def _stable_substeps(fit: Fit) -> int:
    """Dry friction is stiffest at rest, where no sample need lie."""
    data, rates = fit.problem.dataset.data, fit.problem.rates
    points = fit.linear.columns.variables[:, :: 1 + fit.linear.columns.variables.shape[1] // SAMPLES].copy()
    points[rates], slopes = 0, []
    resting = Columns(fit.formula, points).predictions
    for rate in rates:
        nudged = points.copy()
        nudged[rate] = nudge = 1e-7 * data.spread[rate]
        slopes.append((Columns(fit.formula, nudged).predictions - resting) / nudge)
    quickest = np.abs(np.linalg.eigvals(np.nan_to_num(np.transpose(slopes), posinf=0, neginf=0))).max()
    return int(np.clip(np.ceil(quickest * data.dt / STABLE_RATE), 1, MAX_SUBSTEPS))


def _first_formula(dataset: Dataset, drives: Drives, found: Geometry) -> Formula:
    """Usual bodies on the geometry that was found, each driven by its input, with friction at 0."""
    geometry, rates = found.table[:, GEOMETRY], [rate for _, rate in dataset.motion.known]
    rest = np.column_stack([usual_links(drives.inertias * found.gains), found.gains])
    form = RigidChain(dataset.motion.known, found.slides, np.append(np.hstack([0 * geometry, rest]), GRAVITY))
    values = np.append(np.hstack([geometry, rest]), found.gravity).tolist()
    inputs = [(Slot("force", rate), (variable(column),)) for rate, column in zip(rates, drives.columns)]
    frictions = [(Slot("force", rate), each) for rate in rates for each in _frictions(dataset, rate)]
    start = Formula().changed({link_term(place): value for place, value in enumerate(values)})
    start = start.pinned(dict(zip(inputs, drives.signs.tolist()))).joined(_units(dataset))
    return replace(start.changed(dict.fromkeys(frictions, 0.0)), form=form)


def _frictions(dataset: Dataset, rate: int) -> list[Monomial]:
    """Viscous and dry."""
    return [(each,) for each in (variable(rate), *smooth_signs(dataset.vocabulary, rate))]


def _units(dataset: Dataset) -> Formula:
    """Averaging blurs the switch of dry friction, so there each is held at its sharpest and not fitted to the blur."""
    blank, sharpest = dataset.vocabulary.blank, dataset.vocabulary.sharpest if dataset.data.groups else {}
    columns = Columns(blank, dataset.data.points()[:, dataset.training])
    return blank.pinned(
        {
            (argument(unit), monomial): gain * most / columns.total(argument(unit)).std()
            for unit, most in sharpest.items()
            for monomial, gain in blank.sums[argument(unit)].items()
        }
    )


def _samples(problem: InverseProblem, drives: Drives) -> Samples:
    """Means over evenly spread windows. Those must be brief, or the force at the mean is not the mean of the force."""
    dataset = problem.dataset
    rows = WeakForm(dataset, problem.budget).problem(
        list(problem.rates), widest=math.ceil(dataset.scale / dataset.data.dt)
    )
    columns = Columns(_units(dataset), rows.points)

    def means(values: Array) -> Array:
        found = rows.smooth(values).T
        return found[np.unique(np.linspace(0, len(found) - 1, SAMPLES).astype(int))]

    return Samples(
        positions=means(rows.points[[position for position, _ in dataset.motion.known]]),
        rates=means(rows.points[problem.rates]),
        accelerations=means(rows.targets),
        inputs=means(rows.points[drives.columns] * drives.signs[:, None]),
        friction=means(
            np.array([columns.stacked(_frictions(dataset, rate)) for rate in problem.rates]).transpose(1, 0, 2)
        ),
        inertias=drives.inertias,
    )
