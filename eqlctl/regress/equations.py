"""The rows that a regression learns from, and its result."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import sympy

from eqlctl.arrays import Array
from eqlctl.learn.expression import Columns, Formula, Symbols
from eqlctl.learn.fit.problem import Fit
from eqlctl.learn.judge.writing import constants_of, factor_origins
from eqlctl.learn.search.front import pareto
from eqlctl.model.printing import show
from eqlctl.model.record import Candidate, Constant

MOST_ROWS = 100_000
VALIDATION_SHARE, LEAST_TO_SPLIT = 0.1, 30


@dataclass(frozen=True)
class Table:
    """points: (variables, n). targets: (outputs, n)."""

    points: Array
    targets: Array

    def __len__(self) -> int:
        return self.points.shape[1]

    def __getitem__(self, rows: slice | Array) -> "Table":
        return Table(np.ascontiguousarray(self.points[:, rows]), self.targets[:, rows])

    def rms(self, formula: Formula) -> float:
        miss = Columns(formula, self.points).predictions - self.targets[formula.outputs]
        return float(np.nan_to_num(np.sqrt(np.mean(miss**2)), nan=np.inf, posinf=np.inf))


class Split(NamedTuple):
    """Rows in random order: all of them, and those used to train and to validate."""

    everything: Table
    training: Table
    validation: Table
    extrapolation: Table | None

    @classmethod
    def of(cls, table: Table, extrapolation: Table | None, rng: np.random.Generator) -> "Split":
        table = table[rng.permutation(len(table))[:MOST_ROWS]]
        cut = int(VALIDATION_SHARE * len(table)) if len(table) >= LEAST_TO_SPLIT else 0
        return cls(table, table[cut:], table[:cut] if cut else table, extrapolation)

    def output(self, row: int) -> "Split":
        parts: list[Any] = [None if table is None else Table(table.points, table.targets[[row]]) for table in self]
        return Split(*parts)

    def select(self, options: Sequence["Option"]) -> "Option":
        """By validation error, and by extrapolation error or else size."""
        second = [self.extrapolation.rms(each.formula) if self.extrapolation else each.size for each in options]
        if self.extrapolation:  # one candidate with a pole out there would make all the others look alike
            second = np.minimum(second, np.median(second)).tolist() if len(options) > 2 else second
        return options[select([self.validation.rms(each.formula) for each in options], second)]


class Option(NamedTuple):
    """A candidate formula, with the fit that gives its standard errors if it has one."""

    formula: Formula
    size: int
    fit: Fit | None = None


class Equation(NamedTuple):
    expression: sympy.Expr
    front: list[Candidate]
    constants: Sequence[Constant]
    factors: dict[str, str]


def select(errors: Sequence[float], second: Sequence[float]) -> int:
    """The paper's rule: scale both quantities to [0, 1] over the candidates, and minimise the sum of squares."""
    both = np.array([errors, second], dtype=float)
    sound = np.flatnonzero(np.isfinite(both).all(axis=0))
    if not sound.size:
        return 0
    shifted = both[:, sound] - both[:, sound].min(axis=1, keepdims=True)
    return int(sound[((shifted / (shifted.max(axis=1, keepdims=True) + 1e-300)) ** 2).sum(axis=0).argmin()])


def written(
    data: Split, chosen: Option, others: Sequence[Option], names: Sequence[str], outputs: Sequence[str]
) -> list[Equation]:
    """An equation for each output of the chosen formula, with the front that the others form around it."""
    front = pareto([chosen, *others], lambda option: (option.size, data.validation.rms(option.formula)))
    front = sorted([chosen, *(each for each in front if each is not chosen)], key=lambda option: option.size)
    rows = [(each, data.validation.rms(each.formula), Symbols(each.formula, names).outputs()) for each in front]
    constants = constants_of(chosen.fit, names, outputs) if chosen.fit else ()
    return [
        Equation(
            expression,
            [
                Candidate(
                    output=outputs[output],
                    size=each.size,
                    error=error,
                    equation=show(parts[row]),
                    chosen=each is chosen,
                )
                for each, error, parts in rows
            ],
            constants,
            factor_origins(chosen.formula, names) if chosen.fit else {},
        )
        for row, (output, expression) in enumerate(
            zip(chosen.formula.outputs, Symbols(chosen.formula, names).outputs())
        )
    ]
