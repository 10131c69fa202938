"""The second stage of identification: the same search on all rates together, through the integrator.

That removes the terms which only fitted the error of difference quotients, and finds those too faint for them.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from eqlctl.learn.budget import Budget
from eqlctl.learn.expression import Formula, Slot, Vocabulary, variable
from eqlctl.learn.expression.forms import QUOTIENT
from eqlctl.learn.expression.prior import MOST_CONSTANTS, TERM_COST, is_short
from eqlctl.learn.fit.problem import Fit, fit_constants, refitted
from eqlctl.learn.fit.shooting import SEARCH_STEPS, ShootingProblem
from eqlctl.learn.fit.whiteness import is_explained, is_nearly_white
from eqlctl.learn.prepare.dataset import Dataset
from eqlctl.learn.prepare.kinematics import FLOW
from eqlctl.learn.propose.protocol import Terms
from eqlctl.learn.search.descent import PROGRESS, Effort, Propose, search, settled
from eqlctl.learn.search.reading import best_reading
from eqlctl.learn.search.rewrites import as_sines

MOST_EVIDENCE = 300.0  # samples that data is worth while its residual is far from white
LONGER = 3  # horizons: under noise, longer segments average more of it
FAINT = 2e-4  # of a rate's deviation
EXPANSIONS = 12
TERMS_PER_RATE = 30


def denoised(dataset: Dataset, formula: Formula, budget: Budget, most_steps: int = SEARCH_STEPS) -> Fit | None:
    """The constants of maximum likelihood under sensor noise, and the best reading of the data for them."""
    blunted = {
        term for term in formula.fixed if term[0].role == "argument" and term[0].key in dataset.vocabulary.sharpest
    }
    formula = replace(formula, fixed=formula.fixed - blunted)
    problem = ShootingProblem(dataset, dataset.training, dataset.horizon, budget, most_steps=most_steps)
    fit = settled(problem, formula, dataset.vocabulary)
    return fit and weighed(best_reading(weighed(fit)))


def weighed(fit: Fit, unless_white: float = MOST_EVIDENCE) -> Fit:
    """With the evidence that its residual warrants."""
    most = np.inf if fit.is_at_floor or is_nearly_white(fit) else unless_white
    return fit if most == fit.problem.most_evidence else Fit(replace(fit.problem, most_evidence=most), fit.attempt)


def refined(fit: Fit, propose: Propose | None, expansions: int = EXPANSIONS) -> Fit:
    """The best of the formulas near this one. With nothing to propose, its terms are given."""
    if propose is None:
        return fit
    most = min(MOST_CONSTANTS, TERMS_PER_RATE * len(fit.formula.outputs))
    effort, vocabulary = Effort(expansions, patience=1, margin=0.0, most_terms=most), fit.problem.dataset.vocabulary
    return next(iter(search(fit.problem, [fit.formula], propose, vocabulary, effort, fit)), fit)


def polished(fit: Fit, propose: Propose | None) -> Fit:
    """An error in the terms hides one in the reading, and the reverse, so they are mended in turn."""
    for _ in range(EXPANSIONS):
        if (searched := refined(fit, propose, 1)).score > fit.score - PROGRESS:
            break
        fit = weighed(best_reading(weighed(searched)))
    if fit.is_at_floor:
        return _without_faint_terms(fit) if propose else fit
    if is_nearly_white(fit) and (longer := refitted(fit, horizon=LONGER * fit.problem.horizon)):
        longer = refined(longer, propose) if is_nearly_white(longer) else longer
        return longer if is_nearly_white(longer) or is_explained(fit) else fit
    return fit


def _without_faint_terms(fit: Fit) -> Fit:
    """A faint term may only make up for the integrator's error. It goes if another number of substeps then fits."""
    columns, formula = fit.linear.columns, fit.formula
    sizes = np.abs(formula.constants) * (
        np.abs(columns.jacobian()).mean(axis=2) / (columns.predictions.std(axis=1) + 1e-300)
    ).max(axis=1)
    # The slope inside a unit that has saturated looks faint, and is not.
    faint = [
        (slot, m)
        for (slot, m), size in zip(formula.terms, sizes)
        if size < FAINT and (slot in formula.open_slots or (slot.role == "argument" and not m))
    ]
    fewer = fit_constants(fit.problem, formula.changed({}, faint), fit) if faint else None
    return fewer if fewer and (fewer := best_reading(fewer)).is_at_floor else fit


def released(fit: Fit, propose: Propose) -> Fit | None:
    """The search again with each position's rate open, in case it is only nearly the state that it was taken for."""
    dataset, known, formula = fit.problem.dataset, fit.problem.dataset.motion.known, fit.formula
    if not known or formula.form is not QUOTIENT or dataset.data.signals.derived:
        return None
    # Only those rates spoke for a map, and open ones would make up for a wrong one.
    dataset = dataset.stepped(FLOW) if dataset.motion.may_be_flow else dataset
    opened = formula.joined(formula.with_outputs([position for position, _ in known]))
    opened = opened.changed({(Slot("numerator", position), (variable(rate),)): 1.0 for position, rate in known})
    found = fit_constants(replace(fit.problem, dataset=dataset), opened, fit)

    def for_positions(fit: Fit, vocabulary: Vocabulary) -> Terms:
        return {
            slot: terms
            for slot, terms in propose(fit, vocabulary).items()
            if slot.role == "numerator" and slot.key in dict(known)
        }

    return found and polished(found, for_positions)


def resummed(fit: Fit, propose: Propose) -> Fit | None:
    """The search again from the best sine whose series the formula may hold. The weak form cannot tell them apart."""
    vocabulary = fit.problem.dataset.vocabulary
    sines = filter(None, (settled(fit.problem, each, vocabulary, fit) for each in as_sines(fit.formula, vocabulary)))
    best = min(sines, key=lambda each: each.loss, default=fit)
    return polished(weighed(best), propose) if best.loss < fit.loss else None


def is_linear(formula: Formula) -> bool:
    """Whether it is linear in its factors. A lone sine or root counts, as it is no freer than a slope."""
    return all(slot.role == "numerator" and len(monomial) <= 1 for slot, monomial in formula.terms)


def best_of(fits: Sequence[Fit]) -> Fit:
    """Exact and short beats all. Otherwise the score decides, but what fits no better than a linear one loses to it."""
    if exact := [fit for fit in fits if fit.is_at_floor and fit.problem.free_starts]:
        return min(
            exact,
            key=lambda fit: (
                not is_linear(fit.formula),
                fit.formula.form is not QUOTIENT or not is_short(fit.formula),
                fit.cost,
            ),
        )
    horizon = max(fit.problem.horizon for fit in fits)
    fits = [fit for fit in fits if fit.problem.horizon == horizon]
    evidence = min(fit.problem.evidence for fit in fits)
    best = min(fits, key=lambda fit: evidence * fit.loss + fit.cost)
    as_good = [fit for fit in fits if is_linear(fit.formula) and evidence * (fit.loss - best.loss) < TERM_COST]
    return min(as_good, key=lambda fit: evidence * fit.loss + fit.cost, default=best)
