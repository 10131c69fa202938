"""Random sparse quotients on random data, to train and test the term decoder. None is modelled on a plant."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from eqlctl.arrays import Array
from eqlctl.learn.expression import Columns, Formula, Monomial, Slot, Term, Vocabulary, times
from eqlctl.learn.expression.prior import Prior
from eqlctl.learn.fit.problem import fit_constants
from eqlctl.learn.fit.rows import RowProblem
from eqlctl.learn.propose.lstm.matching import Matcher
from eqlctl.learn.propose.lstm.terms import example_for

ABOVE, BELOW = Slot("numerator", 0), Slot("denominator", 0)


class System(NamedTuple):
    vocabulary: Vocabulary
    truth: Formula
    problem: RowProblem


def random_factor_count(rng: np.random.Generator) -> int:
    return int(rng.choice([rng.integers(3, 9), rng.integers(5, 13), rng.integers(10, 22)]))


def random_system(factors: int, rows: int, rng: np.random.Generator) -> System:
    """Two to six terms of degree up to 4 whose sizes span two decades; half the time, over a denominator."""
    angles = int(rng.integers(min(3, factors // 2) + 1))
    width = factors - angles
    vocabulary = Vocabulary(width, range(angles, width), range(angles))
    points = _random_points(width, angles, rows, rng)
    columns = Columns(vocabulary.blank, points)
    relevant = [vocabulary.factors[index] for index in rng.permutation(factors)[: rng.integers(3, 9)]]

    def draw(degree: int) -> Monomial:
        while True:
            monomial = times(tuple(relevant[index] for index in rng.integers(len(relevant), size=degree)))
            if vocabulary.allows(ABOVE, monomial):
                return monomial
            degree -= rng.random() < 0.1

    constants: dict[Term, float] = {}
    for _ in range(rng.integers(2, 7)):
        monomial = draw(rng.choice(5, p=[0.04, 0.26, 0.27, 0.23, 0.2]))
        size = np.sqrt(np.mean(columns.monomial(monomial) ** 2))
        constants[ABOVE, monomial] = rng.choice([-1, 1]) * 10 ** -rng.uniform(0, rng.choice([1, 2])) / size
    for _ in range(rng.choice([0, 0, 0, 1, 1, 2])):
        monomial = draw(1) * 2 if rng.random() < 0.6 else draw(int(rng.integers(1, 3)))
        if vocabulary.allows(ABOVE, monomial):
            is_bounded = all(factor.kind != "variable" for factor in monomial)
            size = 1.0 if is_bounded else np.abs(columns.monomial(monomial)).max()
            is_square = len(monomial) == 2 and monomial[0] == monomial[1]
            constants[BELOW, monomial] = (
                rng.uniform(0.3, 3) if is_square and rng.random() < 0.6 else -rng.uniform(0.1, 0.45)
            ) / size
    truth = vocabulary.blank.with_outputs([0]).changed(constants)
    exact = Columns(truth, points).predictions
    targets = rng.normal(exact, 10 ** rng.uniform(-4, -2) * exact.std())
    problem = RowProblem(points, targets, Prior.of(points, vocabulary.angles), evidence=150.0, precision=1e-3)
    return System(vocabulary, truth, problem)


def _random_points(width: int, angles: int, rows: int, rng: np.random.Generator) -> Array:
    """Correlated variables, flat or heavy-tailed, some off centre. An angle covers an arc or the circle."""
    shapes = np.array(
        [rng.uniform(-1.7, 1.7, (width, rows)), rng.normal(size=(width, rows)), rng.laplace(0, 0.7, (width, rows))]
    )
    base = shapes[rng.choice(3, width, p=[0.45, 0.4, 0.15]), np.arange(width)]
    points = (np.eye(width) + rng.normal(0, 0.5, (width, width)) * (rng.random((width, width)) < 1 / width)) @ base
    points += (rng.normal(0, 0.7, width) * (rng.random(width) < 0.4))[:, None]
    points[:angles] = points[:angles] * rng.uniform(0.6, 2.5, (angles, 1)) + np.pi / 2 * rng.choice(
        [0, 0, 1, 2, 2], (angles, 1)
    )
    return points


def fresh_terms(count: int, rng: np.random.Generator) -> dict[str, Tensor]:
    """A batch of half-found formulas, each with the terms that one of its slots still lacks."""
    factors = random_factor_count(rng)
    examples: list[dict[str, Array]] = []
    while len(examples) < count:
        examples += _examples(random_system(factors, 256, rng), rng)
    return {key: torch.tensor(np.array([example[key] for example in examples[:count]])) for key in examples[0]}


def _examples(system: System, rng: np.random.Generator) -> Iterator[dict[str, Array]]:
    truth, vocabulary = system.truth, system.vocabulary
    columns = Columns(truth, system.problem.points)
    sizes = [abs(c) * columns.effects(slot, [m]).std() for (slot, m), c in zip(truth.terms, truth.constants)]
    for _ in range(2):
        # A search finds large terms first, and often a near miss in place of a true term.
        order = np.argsort(np.log(np.add(sizes, 1e-12)) + rng.normal(0, 1.2, len(sizes)))
        missing = [truth.terms[index] for index in order[: rng.integers(1, len(order) + 1)]]
        stand_ins = {}
        for slot, monomial in missing:
            kept = tuple(factor for factor in monomial if rng.random() < 0.6)
            near = times(
                kept, tuple(vocabulary.factors[i] for i in rng.integers(len(vocabulary.factors), size=rng.integers(2)))
            )
            if (
                rng.random() < 0.4
                and near not in truth.sums[ABOVE]
                and slot == ABOVE
                and vocabulary.allows(ABOVE, near)
            ):
                stand_ins[ABOVE, near] = 0.0
        fit = fit_constants(system.problem, truth.changed(stand_ins, missing), steps=2)
        for slot in (ABOVE, BELOW) if fit else ():
            lacking = [monomial for each, monomial in missing if each == slot]
            if fit and (slot == ABOVE or (fit.formula.sums[ABOVE] and (lacking or rng.random() < 0.3))):
                yield example_for(Matcher(fit, slot, vocabulary), lacking, rng)
