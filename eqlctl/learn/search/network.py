"""The paper's learner on dynamics: the equations are a pruned EQL÷ network's own, with their constants calibrated."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from eqlctl.errors import EqlctlError
from eqlctl.learn.budget import Budget, log
from eqlctl.learn.expression import Columns, Formula, Slot
from eqlctl.learn.expression.forms import NETWORK
from eqlctl.learn.expression.prior import NEARBY
from eqlctl.learn.fit.problem import Fit, fit_constants
from eqlctl.learn.fit.rows import RowProblem
from eqlctl.learn.fit.weak import WeakForm
from eqlctl.learn.prepare.dataset import Dataset
from eqlctl.learn.propose.eql.ensemble import Ensemble
from eqlctl.learn.propose.eql.network import WIDE_KINDS
from eqlctl.learn.propose.eql.proposer import Network, clipped
from eqlctl.learn.propose.eql.readout import as_formula
from eqlctl.learn.propose.eql.training import PAPER_RECIPE, Recipe
from eqlctl.learn.search.descent import best_first
from eqlctl.learn.search.given import calibrated
from eqlctl.learn.search.selection import Selection

_DEEP = PAPER_RECIPE._replace(depth=2, steps=3000)
_SHALLOW = PAPER_RECIPE._replace(sharpened=4)
RECIPES = (
    _SHALLOW,
    _DEEP,
    _SHALLOW._replace(kinds=WIDE_KINDS, units=4),
    _DEEP,
    _DEEP._replace(kinds=WIDE_KINDS, units=4),
)
TRAINING_SHARE = 0.7  # of the work
GOOD_ENOUGH = 0.005  # of a rate's deviation: no further networks are trained
KEPT = 4  # members of each ensemble whose constants are fitted
FIRST_UNIT = 1000  # above those of any vocabulary, which therefore leaves them as they are


def select_network(dataset: Dataset, method: Network, budget: Budget, seed: int) -> Selection:
    weak, rng = WeakForm(dataset, budget), np.random.default_rng(seed)
    problem, fits = weak.problem(dataset.learned), list[Fit]()
    with budget.share(TRAINING_SHARE):
        for number, recipe in enumerate(RECIPES, 1):
            if fits and (weak.miss(best_first(fits)[0].formula) < GOOD_ENOUGH or not budget.allows()):
                break
            log.info("Training networks, round %d", number)
            formulas = _trained(recipe.scaled(method.training), problem, dataset, rng)
            fits += filter(None, (fit_constants(problem, formula) for formula in formulas))
    if not fits:
        raise EqlctlError("every network has a pole on this data; use the default method, or record for longer")
    # A controller goes beyond the data, so a network with a pole near it is the last choice.
    front = best_first([fit for fit in fits if Columns(fit.formula, dataset.prior.around).clears_poles(NEARBY)] or fits)
    with budget.share(1, "Calibrating through the integrator"):
        return Selection(calibrated(front[0].formula, weak), [], {"network": front}, weak)


def _trained(recipe: Recipe, problem: RowProblem, dataset: Dataset, rng: np.random.Generator) -> Iterator[Formula]:
    """A declared angle enters through its sin and cos, so the equations are periodic in it."""
    blank, features = dataset.vocabulary.blank, [(factor,) for factor in dataset.vocabulary.factors]
    inputs, targets = problem.smooth(Columns(blank, problem.points).stacked(features)), problem.smooth(problem.targets)
    order = rng.permutation(inputs.shape[1])
    ensemble = Ensemble(recipe, inputs[:, order], np.array([clipped(row[order]) for row in targets]), rng)
    problem.budget.spend(recipe.work)
    for member in ensemble.members[:KEPT]:
        own = as_formula(
            ensemble.layers(member), ensemble.inputs.polynomials(features), ensemble.outputs, recipe.kinds, FIRST_UNIT
        )
        sums = {
            slot if slot.role == "argument" else Slot(slot.role, dataset.learned[slot.key]): terms
            for slot, terms in own.sums.items()
        }
        formula = blank.joined(replace(own, sums=sums, origins=dict.fromkeys(own.units, "EQL÷ unit"), form=NETWORK))
        leads = (Slot("denominator", state) for state in dataset.learned)
        yield formula.pinned({(slot, ()): sums[slot][()] for slot in leads if () in sums[slot]})
