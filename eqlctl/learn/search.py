"""Grow and prune: a best-first search for the formula with the least error plus cost.

At each formula the problem is linearised, the best subsets of its terms and the proposed ones are found in
that linear problem, and those few are refitted in full.
"""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from eqlctl.learn.fitting import Fit, Problem, fit_constants
from eqlctl.learn.formula import Formula, Monomial, Slot, Term, argument, units_in
from eqlctl.learn.lagrange import mass
from eqlctl.learn.rewrites import flattened, rewrites, tidied
from eqlctl.learn.subsets import Subsets, shortlist
from eqlctl.learn.vocabulary import Vocabulary

Proposer = Callable[[Fit, Vocabulary], Mapping[Slot, Sequence[Monomial]]]

# Costs are in χ² units, and near what the luckiest wrong term of that degree would gain by chance.
TERM_COST, FACTOR_COST, UNIT_COST = 7.0, 2.5, 2.0
_BLOCK = 1_000_000  # values of candidate columns made at a time


@dataclass(frozen=True)
class Effort:
    """How hard to search.

    Attributes:
        expansions: the most formulas whose neighbours are tried.
        patience: stop after this many of them in a row bring nothing better.
        margin: refit a neighbour only if it is predicted to score within this much of its parent.
        max_terms: the most fitted constants in a formula.
    """

    expansions: int = 40
    patience: int = 4
    margin: float = np.inf
    max_terms: int = 30


class Found(NamedTuple):
    score: float
    cost: float
    fit: Fit


def term_cost(monomial: Monomial) -> float:
    return TERM_COST + FACTOR_COST * len(monomial)


def cost_of(formula: Formula) -> float:
    fitted_units = {slot.key for slot, _ in formula.terms if slot.role == "argument"}
    return sum(term_cost(monomial) for _, monomial in formula.terms) + UNIT_COST * len(fitted_units)


def judged(problem: Problem, fit: Fit) -> Found:
    cost = cost_of(fit.formula) + problem.suspicion(fit.formula)
    return Found(problem.evidence * fit.misfit + cost, cost, fit)


def search(
    problem: Problem,
    starts: Iterable[Formula],
    propose: Proposer,
    vocabulary: Vocabulary,
    effort: Effort,
    near: Fit | None = None,
) -> list[Found]:
    """The front of cost against error among all formulas tried, best score first. Empty if no start fits."""
    seen: set[frozenset[Term]] = set()
    frontier: list[Found] = []
    front: list[Found] = []

    def visit(guesses: Iterable[Formula], parent: Fit | None) -> None:
        for guess in guesses:
            guess = tidied(guess, vocabulary)
            if frozenset(guess.terms) in seen:
                return
            if fit := fit_constants(problem, guess, parent):
                seen.add(frozenset(guess.terms))
                flat = flattened(fit.formula, fit.linear.columns, vocabulary)
                if flat is fit.formula:
                    frontier.append(judged(problem, fit))
                    front.append(frontier[-1])
                elif len(flat.terms) <= 2 * effort.max_terms:
                    visit([flat], parent)
                return

    for start in starts:
        visit([start], near)
    best, idle = np.inf, 0
    for _ in range(effort.expansions):
        frontier[:] = sorted(frontier, key=lambda found: found.score)[: 2 * effort.patience]
        front[:] = pareto(front)
        if not frontier:
            break
        parent = frontier.pop(0)
        best, idle = (parent.score, 0) if parent.score < best - 1 else (best, idle + 1)
        if idle >= effort.patience:
            break
        for guesses in _neighbours(parent.fit, propose(parent.fit, vocabulary), problem.evidence, effort):
            visit(guesses, parent.fit)
        for rewritten in rewrites(parent.fit, vocabulary):
            visit([rewritten], parent.fit)
    return sorted(pareto(front), key=lambda found: found.score)


def pareto(candidates: Iterable[Found]) -> list[Found]:
    """Those that no other beats on both cost and error, cheapest first."""
    front: list[Found] = []
    for found in sorted(candidates, key=lambda found: (found.cost, found.fit.misfit)):
        if not front or found.fit.misfit < front[-1].fit.misfit:
            front.append(found)
    return front


def _neighbours(
    fit: Fit, proposals: Mapping[Slot, Sequence[Monomial]], evidence: float, effort: Effort
) -> Iterator[list[Formula]]:
    """For each promising set of terms, guesses at its constants, the boldest first."""
    formula, linear = fit.formula, fit.linear
    old = formula.terms
    new = [(slot, m) for slot, monomials in proposals.items() for m in monomials if m not in formula.sums[slot]]
    lengths = np.linalg.norm(linear.jacobian, axis=1) + 1e-150
    jacobian = linear.jacobian / lengths[:, None]
    candidates, new_lengths = _unit_effects(fit, new)
    new_costs = _costs_to_add(formula, new)
    picked = shortlist(jacobian, linear.residual, candidates, new_costs, evidence)
    terms = old + [new[index] for index in picked]
    if not terms:
        return
    lengths = np.concatenate([lengths, new_lengths[picked]])
    rows = len(linear.residual)
    subsets = Subsets(
        np.vstack([jacobian, candidates[picked]]),
        linear.residual + linear.jacobian.T @ formula.constants,
        np.concatenate([_savings_on_dropping(formula), new_costs[picked]]),
        np.array([_is_essential(fit, term) for term in old] + [False] * len(picked)),
        evidence=evidence,
        offset=max(rows - linear.residual @ linear.residual, 0.0),  # the share of the rounding floor
    )
    present = frozenset(range(len(old)))
    # A first-order view of a denominator misleads when much changes, so growth in one step is limited.
    most = min(effort.max_terms, len(old) + 6)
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


def _unit_effects(fit: Fit, terms: list[Term]) -> tuple[np.ndarray, np.ndarray]:
    rows = len(fit.linear.residual)
    effects, start = np.empty((len(terms), rows)), 0
    for slot, count in Counter(slot for slot, _ in terms).items():
        for first in range(start, start + count, max(1, _BLOCK // rows)):
            block = slice(first, min(first + max(1, _BLOCK // rows), start + count))
            effects[block] = fit.linear.effects(slot, [monomial for _, monomial in terms[block]])
        start += count
    lengths = np.sqrt(np.einsum("ij,ij->i", effects, effects)) + 1e-150
    effects[~np.isfinite(lengths)] = 0
    effects /= np.nan_to_num(lengths, nan=1.0, posinf=1.0)[:, None]
    return effects, lengths


def _unit_cost(formula: Formula, unit: int) -> float:
    slot = argument(unit)
    costs = [term_cost(monomial) for monomial in formula.sums[slot] if (slot, monomial) not in formula.fixed]
    return UNIT_COST + sum(costs) if costs else 0.0


def _costs_to_add(formula: Formula, terms: list[Term]) -> np.ndarray:
    live = set(formula.live_units)
    waking = {
        slot.key: sum(
            _unit_cost(formula, unit)
            for unit in (*formula.units_behind(formula.sums[slot]), slot.key)
            if unit not in live
        )
        for slot in formula.sums
        if slot.role == "argument"
    }
    return np.array([term_cost(m) + sum(waking[unit] for unit in units_in([m])) for _, m in terms])


def _savings_on_dropping(formula: Formula) -> np.ndarray:
    users = Counter(unit for _, monomial in formula.terms for unit in units_in([monomial]))
    return np.array(
        [
            term_cost(m) + sum(_unit_cost(formula, unit) for unit in units_in([m]) if users[unit] == 1)
            for _, m in formula.terms
        ]
    )


def _is_essential(fit: Fit, term: Term) -> bool:
    """A joint's own inertia, or a term whose loss would turn its unit too far for a first-order view."""
    slot, monomial = term
    if slot.role != "argument":
        return slot.role == "mass" and not monomial and slot in (mass(k, k) for k in range(len(fit.formula.joints)))
    polynomial = fit.formula.sums[slot]
    if monomial and sum(map(bool, polynomial)) == 1:
        return True
    return bool(np.mean((polynomial[monomial] * fit.linear.columns.monomial(monomial)) ** 2) > 0.8**2)
