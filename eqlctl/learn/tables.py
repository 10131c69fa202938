"""Plain regression, y = f(X), with the same learners and search as dynamics."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import sympy
from scipy.spatial import KDTree

from eqlctl.arrays import Array
from eqlctl.learn.fitting import Fit, fit_constants, measure
from eqlctl.learn.formula import Formula
from eqlctl.learn.learner import Learner, Study, shared_waves
from eqlctl.learn.rewrites import snapped
from eqlctl.learn.rows import Probes, RowProblem
from eqlctl.learn.search import Effort, Found, pareto, search
from eqlctl.learn.summary import constants_of, factor_origins
from eqlctl.learn.values import Columns, Symbols
from eqlctl.learn.vocabulary import Vocabulary
from eqlctl.model.printing import show
from eqlctl.model.record import Candidate, Constant

SEARCH_ROWS, POLISH_ROWS, FINAL_ROWS = 1200, 9000, 100_000
SEARCH_EVIDENCE = 400.0
FEW_ROWS = 100  # too few to be worth a second round
MANY_ROWS = 1000  # enough to pin down a fast sinusoid
SHORT = 7  # constants; a longer formula may be standing in for something not yet found


@dataclass(frozen=True)
class Table:
    """points: (variables, n). targets: (outputs, n)."""

    points: Array
    targets: Array

    def __len__(self) -> int:
        return self.points.shape[1]

    def __getitem__(self, rows: slice | Array) -> "Table":
        return Table(np.ascontiguousarray(self.points[:, rows]), self.targets[:, rows])


class Split(NamedTuple):
    """Rows in random order: all of them, and the 90% and 10% used to train and to validate."""

    everything: Table
    training: Table
    validation: Table
    extrapolation: Table | None

    def output(self, row: int) -> "Split":
        parts: list[Any] = [None if table is None else Table(table.points, table.targets[[row]]) for table in self]
        return Split(*parts)


class Equation(NamedTuple):
    expression: sympy.Expr
    front: list[Candidate]
    constants: Sequence[Constant]
    factors: dict[str, str]


def split(table: Table, extrapolation: Table | None, rng: np.random.Generator) -> Split:
    table = table[rng.permutation(len(table))[:FINAL_ROWS]]
    cut = len(table) // 10 if len(table) >= 30 else 0
    return Split(table, table[cut:], table[:cut] if cut else table, extrapolation)


def select(errors: Sequence[float], second: Sequence[float]) -> int:
    """The paper's rule: scale both quantities to [0, 1] over the candidates, and minimise the sum of squares."""
    both = np.array([errors, second], dtype=float)
    sound = np.flatnonzero(np.isfinite(both).all(axis=0))
    if not sound.size:
        return 0
    shifted = both[:, sound] - both[:, sound].min(axis=1, keepdims=True)
    return int(sound[((shifted / (shifted.max(axis=1, keepdims=True) + 1e-300)) ** 2).sum(axis=0).argmin()])


def regress(
    data: Split, learner: Learner, names: Sequence[str], outputs: Sequence[str], budget: float, rng: np.random.Generator
) -> list[Equation]:
    """An equation for each output. Later outputs are offered the units of earlier ones."""
    regression = _Regression(data, learner, len(outputs))
    rounds, equations = max(1, round(budget * learner.rounds(is_dynamics=False))), []
    for study in regression.studies:
        regression.explore(study, rounds, rng)
        equations.append(regression.written(study, *regression.choose(study), names, outputs))
    return equations


class _Regression:
    def __init__(self, data: Split, learner: Learner, outputs: int) -> None:
        self._data, points = data, data.training.points
        self._vocabulary = Vocabulary(len(points), np.flatnonzero(np.ptp(points, axis=1) > 0).tolist())
        self._probes = Probes(points, [])
        self._neighbours = _neighbours(points[self._vocabulary.plain, :POLISH_ROWS])
        effort = Effort(expansions=15, patience=3, max_terms=int(np.clip(len(data.training) // 4, 1, 24)))
        self.studies = [Study(output, learner, self._vocabulary, effort) for output in range(outputs)]

    def explore(self, study: Study, rounds: int, rng: np.random.Generator) -> None:
        """Rounds of suggestions and search on a sample, until a few bring nothing and only noise is left."""
        training = self._data.training
        sample, whole = self._problem(training[:SEARCH_ROWS], study, SEARCH_EVIDENCE), self._whole(study)
        study.improve(sample, shared_waves(self.studies, study))
        idle = 0
        for round_number in range(rounds):
            before, is_short = study.front[0], len(study.best.terms) <= SHORT
            if (is_short and before.fit.is_exact) or (round_number and len(training) < FEW_ROWS):
                break
            # Fast sinusoids look like noise to neighbouring rows, so a large residual gets every round.
            is_small = len(training) < MANY_ROWS or before.fit.scales[0] < 0.1 * sample.targets.std()
            if idle >= (1 if is_short else 4) and is_small and self._leaves_noise(study):
                break
            study.improve(sample, study.ask(whole, round_number, rng, is_dynamics=False))
            idle = idle + 1 if study.front[0].score > before.score - 1 else 0

    def choose(self, study: Study) -> tuple[Found, list[Found]]:
        """One more search on more rows, where faint terms show. Gives the choice, and the front that holds it."""
        data, whole = self._data, self._whole(study)
        if not self._leaves_noise(study):
            whole.evidence = min(whole.evidence, SEARCH_EVIDENCE)
        effort = replace(study.effort, patience=1, margin=0)
        polished = (
            search(whole, [study.best, study.core], study.learner.propose, self._vocabulary, effort) or study.front
        )
        front = pareto([*polished, *(each for each in study.front if each.cost < polished[0].cost)])
        if data.extrapolation:
            tables = data.validation, data.extrapolation
            return front[
                select(*([_rms(table, study.output, each.fit.formula) for each in front] for table in tables))
            ], front
        check, share = self._problem(data.validation, study), whole.evidence * len(data.validation) / len(data.training)

        def pooled(found: Found) -> float:
            tested = measure(check, check.attempt(found.fit.formula))
            return found.score + share * tested.misfit if tested else np.inf

        chosen = min(polished, key=pooled)
        return chosen, sorted([chosen, *(each for each in front if each is not chosen)], key=lambda each: each.cost)

    def written(
        self, study: Study, chosen: Found, front: list[Found], names: Sequence[str], outputs: Sequence[str]
    ) -> Equation:
        """The choice with its constants fitted to all rows."""
        everything = self._problem(self._data.everything, study)
        final = fit_constants(everything, chosen.fit.formula)
        final = snapped(everything, final, self._vocabulary) if final else chosen.fit
        (expression,) = Symbols(final.formula, names).outputs()
        candidates = [
            Candidate(
                output=outputs[study.output],
                size=len(each.fit.formula.terms),
                error=_rms(self._data.validation, study.output, each.fit.formula),
                equation=show(expression if each is chosen else Symbols(each.fit.formula, names).outputs()[0]),
                chosen=each is chosen,
            )
            for each in front
        ]
        return Equation(
            expression, candidates, constants_of(final, names, outputs), factor_origins(final.formula, names)
        )

    def _problem(self, table: Table, study: Study, evidence: float = np.inf) -> RowProblem:
        return RowProblem(table.points, table.targets[[study.output]], self._probes, evidence=min(evidence, len(table)))

    def _whole(self, study: Study) -> RowProblem:
        return self._problem(self._data.training[:POLISH_ROWS], study)

    def _leaves_noise(self, study: Study) -> bool:
        fit = fit_constants(self._whole(study), study.best, iterations=3)
        return fit is not None and (fit.is_exact or not _has_structure(fit, self._neighbours))


def _rms(table: Table, output: int, formula: Formula) -> float:
    miss = Columns(formula, table.points).predictions[0] - table.targets[output]
    return float(np.nan_to_num(np.sqrt(np.mean(miss**2)), nan=np.inf, posinf=np.inf))


def _neighbours(points: Array) -> Array:
    """(rows, k) indices of the nearest other rows, for the first rows."""
    if not len(points) or points.shape[1] < 12:
        return np.zeros((0, 1), dtype=int)
    scaled = (points / points.std(axis=1, keepdims=True).clip(1e-300)).T
    nearest = KDTree(scaled).query(scaled[:3000], k=7)[1]
    # Among repeated rows, a row need not be listed first among its own neighbours.
    own = nearest == np.arange(len(nearest))[:, None]
    return np.take_along_axis(nearest, own.argsort(axis=1, kind="stable"), axis=1)[:, :-1]


def _has_structure(fit: Fit, neighbours: Array) -> bool:
    """Whether neighbouring rows have like residuals, as they do wherever a smooth part is still missing."""
    residual = (fit.attempt.residual[0] / fit.scales[0]).clip(-4, 4)
    products = residual[: len(neighbours)] * residual[neighbours].mean(axis=1)
    return bool(products.sum() > 4 * np.sqrt((products**2).sum()))
