"""Grow and prune: a best-first search for the formula with the least error plus cost.

At each formula the problem is linearised, the best subsets of its terms and the proposed ones are found in
that linear problem, and those few are refitted in full.
"""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace

import numpy as np

from eqlctl.arrays import Array
from eqlctl.learn.expression import Formula, Term, Vocabulary, argument
from eqlctl.learn.expression.forms import mass
from eqlctl.learn.expression.prior import term_cost, unit_cost
from eqlctl.learn.expression.terms import is_shape, units_behind, units_in
from eqlctl.learn.fit.problem import Fit, Problem, fit_constants
from eqlctl.learn.fit.solver import LEAST_DAMPING
from eqlctl.learn.propose.protocol import Terms
from eqlctl.learn.search.front import pareto
from eqlctl.learn.search.rewrites import flattened, rewrites, tidied
from eqlctl.learn.search.subsets import Subsets, shortlist
from eqlctl.model.form import SIDES
from eqlctl.model.mechanics import MAX_JOINTS

Propose = Callable[[Fit, Vocabulary], Terms]

OVERDRAFT = 3e8  # work: enough to finish a step of the search that was begun
CLEARLY_BETTER = 0.6  # in loss: a quarter off the error, which a free start or a step rule alone does not bring
SPARSE_EVIDENCE = 35.0  # at which a term must cut the variance by a quarter
PROGRESS = 1.0  # χ²: a formula that gains less is no better
MOST_GROWTH = 6  # terms at a time, since a first-order view of a denominator misleads when much changes
MOST_UNFOLDED = 25  # terms that a straight unit may add when it is multiplied out
MOST_TURN = 0.8  # radians, RMS: a first-order view cannot see a unit turned farther
BLOCK, MOST_ENTRIES = 1_000_000, 30_000_000  # of candidate columns: made at a time, and held in all


@dataclass(frozen=True)
class Effort:
    """How hard to search.

    Attributes:
        expansions: the most formulas whose neighbours are tried.
        patience: stop after this many of them in a row bring nothing better.
        margin: refit a neighbour only if it is predicted to score within this much of its parent.
        most_terms: the most fitted constants in a formula.
    """

    expansions: int = 40
    patience: int = 4
    margin: float = np.inf
    most_terms: int = 30


def best_first(fits: Iterable[Fit]) -> list[Fit]:
    """The front of cost against loss, in order of score."""
    return sorted(pareto(fits, lambda fit: (fit.cost, fit.loss)), key=lambda fit: fit.score)


def score_of(fit: Fit) -> float:
    return fit.score


def sparse_score(fit: Fit) -> float:
    """The score if the data were worth so little that only terms beyond doubt paid."""
    return SPARSE_EVIDENCE * fit.loss + fit.cost


def settled(problem: Problem, formula: Formula, vocabulary: Vocabulary, near: Fit | None = None) -> Fit | None:
    """The fit of a formula once none of its units is too straight or too sharp."""
    fit = fit_constants(problem, tidied(formula, vocabulary), near)
    if not (fit and vocabulary.factors_of(fit.formula.live_units)):
        return fit
    if (flat := flattened(fit, vocabulary)) is fit.formula:
        return fit
    return settled(problem, flat, vocabulary, near) if len(flat.terms) <= len(formula.terms) + MOST_UNFOLDED else None


def search(
    problem: Problem,
    starts: Iterable[Formula],
    propose: Propose,
    vocabulary: Vocabulary,
    effort: Effort,
    near: Fit | None = None,
) -> list[Fit]:
    """The front of all formulas tried, best first. Empty if no start fits."""
    seen: set[frozenset[Term]] = set()
    frontier: list[Fit] = []
    front: list[Fit] = []

    def visit(guesses: Iterable[Formula], parent: Fit | None) -> None:
        for guess in guesses:
            guess = tidied(guess, vocabulary)
            if frozenset(guess.terms) in seen:
                return
            if fit := settled(problem, guess, vocabulary, parent):
                if frozenset(fit.formula.terms) not in seen:
                    frontier.append(fit)
                    front.append(fit)
                seen.update([frozenset(guess.terms), frozenset(fit.formula.terms)])
                return

    for start in starts:
        visit([start], near)
    best, idle = np.inf, 0
    for _ in range(effort.expansions):
        frontier[:] = sorted(frontier, key=lambda fit: fit.score)[: 2 * effort.patience]
        front[:] = best_first(front)
        if not frontier or not problem.budget.allows():
            break
        parent = frontier.pop(0)
        best, idle = (parent.score, 0) if parent.score < best - PROGRESS else (best, idle + 1)
        if idle >= effort.patience:
            break
        for guesses in [*_neighbours(parent, propose(parent, vocabulary), effort), *zip(rewrites(parent, vocabulary))]:
            if problem.budget.allows(-OVERDRAFT):
                visit(guesses, parent)
    return best_first(front)


def _neighbours(fit: Fit, proposals: Terms, effort: Effort) -> Iterator[list[Formula]]:
    """For each promising set of terms, guesses at its constants, the boldest first."""
    formula, linear, evidence = fit.formula, fit.linear, fit.problem.evidence
    believed = len(formula.belief.free) if formula.belief else 0
    old, constants, rows = formula.terms[believed:], formula.constants[believed:], len(linear.residual)
    new = affordable(fit, proposals)
    candidates, new_lengths = unit_effects(fit, new)
    if believed:
        apart = _apart_from_believed(fit)
        linear = replace(linear, residual=apart(linear.residual), jacobian=apart(linear.jacobian[believed:]))
        left = np.linalg.norm(candidates := apart(candidates), axis=1) + 1e-150
        candidates, new_lengths = candidates / left[:, None], new_lengths * left
    lengths = np.linalg.norm(linear.jacobian, axis=1) + 1e-150
    jacobian = linear.jacobian / lengths[:, None]
    new_costs = _costs_to_add(formula, new) + [fit.problem.prior.extra(term) for term in new]
    picked = shortlist(jacobian, linear.residual, candidates, new_costs, evidence)
    terms = old + [new[index] for index in picked]
    if not terms or not np.isfinite(jacobian).all():
        return
    fit.problem.budget.spend(len(terms) ** 2 * (rows + 5 * len(terms) ** 2) / 10, 500 * len(terms))
    lengths = np.concatenate([lengths, new_lengths[picked]])
    subsets = Subsets(
        np.vstack([jacobian, candidates[picked]]),
        linear.residual + linear.jacobian.T @ constants,
        np.concatenate(
            [
                _savings_on_dropping(formula)[believed:] + [fit.problem.prior.extra(term) for term in old],
                new_costs[picked],
            ]
        ),
        np.array([_is_essential(fit, term) for term in old] + [False] * len(picked)),
        evidence=evidence,
        offset=max(rows - linear.residual @ linear.residual, 0.0),  # the share of the rounding floor
    )
    present, most = frozenset(range(len(old))), min(effort.most_terms, len(old) + MOST_GROWTH)
    choices = [
        subsets.descend(present, most),
        subsets.descend(frozenset(range(min(len(terms), rows // 2))) | present, most),
        *subsets.additions(present, 2 if len(old) < most else 0),
        *subsets.swaps(present, 1),
        *subsets.removals(present, 1),
    ]
    for choice in choices:
        if choice.columns != present and choice.score < subsets.score(present) + effort.margin:
            dropped = [old[index] for index in sorted(present - choice.columns)]
            solved = subsets.solve(choice.columns)
            yield [
                formula.changed({terms[i]: value / lengths[i] for i, value in solved.items()}, dropped),
                formula.changed({terms[i]: 0.0 for i in solved if i not in present}, dropped),
            ]


def _apart_from_believed(fit: Fit) -> Callable[[Array], Array]:
    """Takes from rows what the believed constants could do, as far as the belief lets them. Those never go."""
    belief = fit.formula.belief
    jacobian = fit.linear.jacobian[: len(belief.free)]
    gram = jacobian @ jacobian.T + fit.inflation * belief.expansion()[1]
    norms = np.sqrt(gram.diagonal())
    scaled = jacobian / norms[:, None]
    duals = np.linalg.solve(gram / norms / norms[:, None] + LEAST_DAMPING * np.eye(len(gram)), scaled)
    return lambda rows: rows - (rows @ duals.T) @ scaled


def affordable(fit: Fit, proposals: Terms) -> list[Term]:
    """The proposed terms that are new; of more than can be held, the simplest."""
    new = [(slot, m) for slot, monomials in proposals.items() for m in monomials if m not in fit.formula.sums[slot]]
    kept = sorted(range(len(new)), key=lambda index: len(new[index][1]))[: int(10 * MOST_ENTRIES / fit.linear.work)]
    return [new[index] for index in sorted(kept[: MOST_ENTRIES // len(fit.linear.residual)])]


def unit_effects(fit: Fit, terms: list[Term]) -> tuple[Array, Array]:
    """Each term's row of the Jacobian at length 1, and its length. The terms of a slot stand together."""
    fit.problem.budget.spend(len(terms) * fit.linear.work, 10 * len(terms))
    effects, start, size = (
        np.empty((len(terms), len(fit.linear.residual))),
        0,
        max(1, int(10 * BLOCK / fit.linear.work)),
    )
    for slot, count in Counter(slot for slot, _ in terms).items():
        for first in range(start, start + count, size):
            block = slice(first, min(first + size, start + count))
            effects[block] = fit.linear.effects(slot, [monomial for _, monomial in terms[block]])
        start += count
    fit.linear.columns.forget()
    lengths = np.sqrt(np.einsum("ij,ij->i", effects, effects)) + 1e-150
    effects[~np.isfinite(lengths)] = 0
    effects /= np.nan_to_num(lengths, nan=1.0, posinf=1.0)[:, None]
    return effects, lengths


def _unit_cost(formula: Formula, unit: int) -> float:
    slot = argument(unit)
    costs = [term_cost(monomial) for monomial in formula.sums[slot] if (slot, monomial) not in formula.fixed]
    return unit_cost(formula, unit) + sum(costs)


def _costs_to_add(formula: Formula, terms: list[Term]) -> Array:
    live = set(formula.live_units)
    waking = {
        slot.key: sum(
            _unit_cost(formula, unit)
            for unit in (*units_behind(formula.sums, formula.sums[slot]), slot.key)
            if unit not in live
        )
        for slot in formula.sums
        if slot.role == "argument"
    }
    return np.array([term_cost(m) + sum(waking[unit] for unit in units_in([m])) for _, m in terms])


def _savings_on_dropping(formula: Formula) -> Array:
    users = Counter(unit for _, monomial in formula.terms for unit in units_in([monomial]))
    return np.array(
        [
            term_cost(m) + sum(_unit_cost(formula, unit) for unit in units_in([m]) if users[unit] == 1)
            for _, m in formula.terms
        ]
    )


def _is_essential(fit: Fit, term: Term) -> bool:
    """A joint's inertia, a bound, a lag's decay, or a term whose loss would turn its unit too far for a linear view."""
    slot, monomial = term
    if slot.role == "numerator" and slot.key in fit.problem.prior.hidden:
        return fit.problem.prior.is_leak(fit.formula, term)
    if slot.role != "argument":
        return not monomial and (slot.role in (*SIDES, "parameter") or slot in (mass(k, k) for k in range(MAX_JOINTS)))
    polynomial = fit.formula.sums[slot]
    if is_shape(monomial) or (monomial and sum(bool(m) and not is_shape(m) for m in polynomial) == 1):
        return True
    return bool(np.mean((polynomial[monomial] * fit.linear.columns.monomial(monomial)) ** 2) > MOST_TURN**2)
