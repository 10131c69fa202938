"""Plain regression with the same proposers and search as dynamics."""

from copy import copy
from dataclasses import replace

import numpy as np
from scipy.spatial import KDTree

from eqlctl.arrays import Array
from eqlctl.learn.expression import Vocabulary
from eqlctl.learn.expression.prior import READABLE_TERMS, Prior
from eqlctl.learn.fit.problem import Fit, fit_constants, measure
from eqlctl.learn.fit.rows import RowProblem
from eqlctl.learn.propose.protocol import Proposer
from eqlctl.learn.search.descent import PROGRESS, Effort, search
from eqlctl.learn.search.output import OutputSearch, shared_units
from eqlctl.learn.search.rewrites import snapped
from eqlctl.regress.equations import Option, Split, Table

SEARCH_ROWS, POLISH_ROWS = 1200, 9000
SEARCH_EVIDENCE = 400.0  # samples that rows are worth while the residual has structure
FEW_ROWS, MANY_ROWS = 100, 1000  # too few to be worth a second round; enough to pin down a fast sinusoid
SMALL_RESIDUAL = 0.1  # of the target's deviation
IDLE_ROUNDS = 4  # for a formula too long to read, which may be standing in for something not yet found
ROWS_PER_TERM, MOST_TERMS = 4, 24
NEIGHBOURS, MOST_COMPARED, STRUCTURE = 6, 3000, 4.0  # the last in standard errors


class Regression:
    """A formula for each output in turn. Later outputs are given the units of earlier ones."""

    def __init__(self, data: Split, proposer: Proposer, budget: float, rng: np.random.Generator) -> None:
        self._data, self._rng, points = data, rng, data.training.points
        self._rounds = max(1, round(budget * proposer.rounds(is_dynamics=False)))
        self._vocabulary = Vocabulary(len(points), np.flatnonzero(np.ptp(points, axis=1) > 0).tolist())
        self._prior, self._neighbours = Prior.of(points), _neighbours(points[self._vocabulary.plain, :POLISH_ROWS])
        effort = Effort(
            expansions=15, patience=3, most_terms=int(np.clip(len(data.training) // ROWS_PER_TERM, 1, MOST_TERMS))
        )
        self._searches = [
            OutputSearch(row, proposer, self._vocabulary, effort) for row in range(len(data.training.targets))
        ]

    def learn(self, output: int) -> tuple[Option, list[Option]]:
        """The choice, with its constants fitted to all rows, and the other candidates."""
        chosen, others = self._choose(self._explore(self._searches[output]))
        final = fit_constants(self._problem(self._data.everything, output), chosen.formula)
        final = snapped(final, self._vocabulary) if final else chosen
        return Option(final.formula, len(final.formula.terms), final), [
            Option(each.formula, len(each.formula.terms)) for each in others
        ]

    def _explore(self, found: OutputSearch) -> OutputSearch:
        """Rounds of proposals and search on a sample, until a few bring nothing and only noise is left."""
        training, idle = self._data.training, 0
        sample = self._problem(training[:SEARCH_ROWS], found.output, SEARCH_EVIDENCE)
        found.improve(sample, shared_units(self._searches, found))
        self._reshape(found, sample)
        for round_number in range(self._rounds):
            before, is_short = found.front[0], len(found.best.terms) <= READABLE_TERMS
            if (is_short and before.is_at_floor) or (round_number and len(training) < FEW_ROWS):
                break
            # Fast sinusoids look like noise to neighbouring rows, so a large residual gets every round.
            is_small = len(training) < MANY_ROWS or before.scales[0] < SMALL_RESIDUAL * sample.targets.std()
            if idle >= (1 if is_short else IDLE_ROUNDS) and is_small and self._leaves_noise(found):
                break
            whole = self._problem(training[:POLISH_ROWS], found.output)
            found.improve(sample, found.ask(whole, round_number, self._rng, is_dynamics=False))
            idle = idle + 1 if found.front[0].score > before.score - PROGRESS else 0
        return found

    def _reshape(self, found: OutputSearch, sample: RowProblem) -> None:
        """The library's shapes stay only if they leave noise in a short formula. Stand-ins would mislead the rounds."""
        if found.proposer.lists_terms and len(self._data.training) >= FEW_ROWS:
            trial = copy(found)
            trial.reshape(sample)
            if len(trial.best.terms) <= READABLE_TERMS and self._leaves_noise(trial):
                found.front = trial.front

    def _choose(self, found: OutputSearch) -> tuple[Fit, list[Fit]]:
        """One more search on more rows, where faint terms show."""
        data, effort = self._data, replace(found.effort, patience=1, margin=0)
        whole = self._problem(
            data.training[:POLISH_ROWS], found.output, np.inf if self._leaves_noise(found) else SEARCH_EVIDENCE
        )
        polished = (
            search(whole, [found.best, found.sparse], found.proposer.propose_terms, self._vocabulary, effort)
            or found.front
        )
        fits = [*polished, *(each for each in found.front if each.cost < polished[0].cost)]
        check, share = (
            self._problem(data.validation, found.output),
            whole.evidence * len(data.validation) / len(data.training),
        )

        def pooled(fit: Fit) -> float:
            tested = measure(check, check.attempt(fit.formula))
            return fit.score + share * tested.loss if tested else np.inf

        chosen = data.select([Option(each.formula, 0, each) for each in fits]).fit if data.extrapolation else None
        chosen = chosen or min(polished, key=pooled)
        return chosen, [each for each in fits if each is not chosen]

    def _problem(self, table: Table, output: int, evidence: float = np.inf) -> RowProblem:
        return RowProblem(table.points, table.targets[[output]], self._prior, min(evidence, len(table)))

    def _leaves_noise(self, found: OutputSearch) -> bool:
        """Not if neighbouring rows have like residuals, as they do wherever a smooth part is still missing."""
        fit = fit_constants(self._problem(self._data.training[:POLISH_ROWS], found.output), found.best, steps=3)
        if fit is None or fit.is_at_floor:
            return fit is not None
        residual = (fit.attempt.residual[0] / fit.scales[0]).clip(-STRUCTURE, STRUCTURE)
        products = residual[: len(self._neighbours)] * residual[self._neighbours].mean(axis=1)
        return bool(products.sum() <= STRUCTURE * np.linalg.norm(products))


def _neighbours(points: Array) -> Array:
    """(rows, k) indices of the nearest other rows, for the first rows."""
    if not len(points) or points.shape[1] < 2 * NEIGHBOURS:
        return np.zeros((0, 1), dtype=int)
    scaled = (points / points.std(axis=1, keepdims=True).clip(1e-300)).T
    nearest = KDTree(scaled).query(scaled[:MOST_COMPARED], k=NEIGHBOURS + 1)[1]
    # Among repeated rows, a row need not be listed first among its own neighbours.
    own = nearest == np.arange(len(nearest))[:, None]
    return np.take_along_axis(nearest, own.argsort(axis=1, kind="stable"), axis=1)[:, :-1]
