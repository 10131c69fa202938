"""The choice between a search for terms and a rigid chain."""

import numpy as np

from eqlctl.learn.budget import Budget
from eqlctl.learn.fit.problem import Fit, fit_constants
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
INVERSE_SHARE = 0.6  # of the work; the rest is kept for the simulation
RIGID = 0.3  # of the usual input's deviation: a chain that misses by more is no account of the machine


def select(dataset: Dataset, proposer: Proposer, budget: Budget, seed: int) -> Selection:
    """The likelier of the two is searched for first, and the other only while there is doubt.

    Each has the whole of the work.
    """
    if not (proposer.lists_terms and may_be_chain(dataset)):
        return select_terms(dataset, proposer, budget, seed)
    work, joints, terms = budget.left, len(dataset.motion.known), None
    if joints <= FEW_JOINTS:
        terms = select_terms(dataset, proposer, budget, seed)
        if _is_exact(terms.chosen) or budget.is_out_of_time():
            return terms
        budget.left = work
    with budget.share(1, "Searching for a rigid chain"):
        with budget.share(INVERSE_SHARE):
            inverse = inverse_fit(dataset, budget, np.random.default_rng(seed))
        chain = calibrated_chain(inverse, propose_forces) if inverse and _miss(inverse) < RIGID else None
    if not terms and not (inverse and chain and _is_plain(chain, inverse)):
        budget.left = work
        terms = select_terms(dataset, proposer, budget, seed)
    if terms and not (chain and _is_better(chain, terms.chosen)):
        return terms
    assert chain
    return Selection(chain, [], {}, WeakForm(chain.problem.dataset, budget))


def _is_exact(fit: Fit) -> bool:
    return fit.is_at_floor and is_explained(fit)


def _is_plain(chain: Fit, inverse: Fit) -> bool:
    """Whether no search for terms could do better: no Lagrangian is within reach, and no linear model is near."""
    return (is_explained(chain) or len(inverse.problem.rates) > MAX_JOINTS) and not _may_be_linear(inverse)


def _is_better(chain: Fit, terms: Fit) -> bool:
    """Exact terms win, since they can be read. Of two approximations, the less likely must predict clearly better."""
    if _is_exact(terms) or is_explained(terms) != is_explained(chain):
        return not is_explained(terms)
    if is_explained(chain):
        rival = fit_constants(chain.problem, terms.formula, chain)
        return rival is None or chain.score < rival.score
    is_likelier = len(chain.problem.dataset.motion.known) > FEW_JOINTS
    return prediction_loss(chain) < prediction_loss(terms) + (CLEARLY_BETTER if is_likelier else -CLEARLY_BETTER)


def _miss(inverse: Fit) -> float:
    return float(np.median(inverse.scales / inverse.problem.sizes))


def _may_be_linear(inverse: Fit) -> bool:
    """Whether a plain regression explains every input about as well, as it does on a gantry."""
    problem = inverse.problem
    misses = np.hypot(np.median(np.abs(inverse.attempt.residual), axis=1), problem.floors) / problem.sizes
    return bool((find_drives(problem.dataset, problem.budget).misses < OUTCLASSED * misses).all())
