"""The choice between a search for terms and a rigid chain."""

import numpy as np

from eqlctl.learn.budget import Budget
from eqlctl.learn.fit.problem import Fit
from eqlctl.learn.fit.weak import WeakForm
from eqlctl.learn.fit.whiteness import is_explained
from eqlctl.learn.prepare.dataset import Dataset
from eqlctl.learn.propose.protocol import Proposer
from eqlctl.learn.search.approximation import prediction_loss
from eqlctl.learn.search.candidates import OUTCLASSED
from eqlctl.learn.search.chains import calibrated_chain, inverse_fit, may_be_chain
from eqlctl.learn.search.drives import find_drives
from eqlctl.learn.search.forces import propose_forces
from eqlctl.learn.search.selection import CLEARLY_BETTER, Selection, select_terms
from eqlctl.model.mechanics import MAX_JOINTS

FEW_JOINTS = 3  # up to here the terms of a Lagrangian are quickly found, and can be read
RIGID = 0.2  # of each input's deviation: a chain that misses by more is no account of the machine


def select(dataset: Dataset, proposer: Proposer, budget: Budget, seed: int) -> Selection:
    """The likelier of the two is searched for first, and the other only while there is doubt. Each has the whole work.

    Terms that explain the data win, since they can be read. Of two approximations, the second must be clearly better.
    """
    if not may_be_chain(dataset):
        return select_terms(dataset, proposer, budget, seed)
    work, joints, terms = budget.left, len(dataset.motion.known), None
    if joints <= FEW_JOINTS:
        terms = select_terms(dataset, proposer, budget, seed)
        if is_explained(terms.chosen) or budget.is_out_of_time():
            return terms
        budget.left = work
    with budget.share(1, "Searching for a rigid chain"):
        inverse = inverse_fit(dataset, budget, np.random.default_rng(seed))
        chain = calibrated_chain(inverse, propose_forces) if inverse else None
    if not (inverse and chain and (is_explained(chain) or _miss(inverse) < RIGID)):
        budget.left = work
        return terms or select_terms(dataset, proposer, budget, seed)
    found = Selection(chain, [], {}, WeakForm(chain.problem.dataset, budget))
    if not terms and (_may_be_linear(inverse) or (joints <= MAX_JOINTS and not is_explained(chain))):
        budget.left = work
        terms = select_terms(dataset, proposer, budget, seed)
    if not terms or is_explained(terms.chosen) or is_explained(chain):
        return terms if terms and is_explained(terms.chosen) else found
    first, second = (terms, found) if joints <= FEW_JOINTS else (found, terms)
    return second if prediction_loss(second.chosen) < prediction_loss(first.chosen) - CLEARLY_BETTER else first


def _miss(inverse: Fit) -> float:
    return float(np.max(inverse.scales / inverse.problem.sizes))


def _may_be_linear(inverse: Fit) -> bool:
    """Whether a plain regression explains every input about as well, as it does on a gantry."""
    problem = inverse.problem
    misses = np.hypot(np.median(np.abs(inverse.attempt.residual), axis=1), problem.floors) / problem.sizes
    return bool((find_drives(problem.dataset, problem.budget).misses < OUTCLASSED * misses).all())
