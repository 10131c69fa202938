"""The LSTM as a scikit-learn estimator."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import sympy

from eqlctl.errors import require_whole
from eqlctl.learn.estimator import SymbolicRegressor
from eqlctl.learn.lstm.constants import EXACT, information
from eqlctl.learn.lstm.expressions import FINAL_ROWS, ranked_expressions
from eqlctl.learn.lstm.learner import LSTM
from eqlctl.learn.lstm.training import pretrained
from eqlctl.learn.tables import Equation, Split, Table, regress, select
from eqlctl.model.operators import Program, operations
from eqlctl.model.printing import show
from eqlctl.model.record import Candidate


class LSTMRegressor(SymbolicRegressor):
    """Decodes equations with pretrained LSTMs; nothing is trained on your data but the constants.

    With one feature it decodes whole expressions in +, ×, sin, cos and tanh. With several, or where those fall
    short, it decodes the terms of y = N / (1 + D).

    Args:
        budget: multiplies the most rounds spent looking for sinusoids.
        beam: how many whole expressions are decoded and fitted.
    """

    def __init__(self, *, budget: float = 1.0, beam: int = 10, random_state: Any = None) -> None:
        self.budget, self.beam, self.random_state = budget, beam, random_state

    def _learn(
        self, data: Split, names: Sequence[str], outputs: Sequence[str], rng: np.random.Generator
    ) -> list[Equation]:
        require_whole(1, beam=self.beam)
        if len(names) > 1:
            return regress(data, LSTM(), names, outputs, self.budget, rng)
        return [self._one_curve(data.output(row), names[0], output, rng) for row, output in enumerate(outputs)]

    def _one_curve(self, data: Split, name: str, output: str, rng: np.random.Generator) -> Equation:
        (x,), (y,) = data.everything.points, data.everything.targets
        ranked = ranked_expressions(pretrained("curves"), x, y, self.beam, rng)
        # (score, constants, equation); the beam's own order has already broken its ties.
        entries = [
            (each.score, each.fitted, Equation(each.in_sympy(sympy.Symbol(name)), [], (), {})) for each in ranked
        ]
        if ranked[0].curve.error > EXACT * y.var():
            (quotient,) = regress(data, LSTM(), [name], [output], self.budget, rng)
            sample, count = data.everything[:FINAL_ROWS], len(quotient.constants)
            error = _rms(quotient.expression, name, sample) ** 2
            # Chosen among far more candidates than one beam holds, so its constants count for more.
            entries.append((information(error, 1.5 * count + 1, sample.targets[0]), count, quotient))
        entries.sort(key=lambda entry: entry[0])
        errors = [_rms(entry[2].expression, name, data.validation) for entry in entries]
        chosen = (
            select(errors, [_rms(e[2].expression, name, data.extrapolation) for e in entries])
            if data.extrapolation
            else 0
        )

        front: list[Candidate] = []
        for index in sorted(range(len(entries)), key=lambda index: (entries[index][1], errors[index])):
            if index == chosen or not front or errors[index] < front[-1].error:
                _, size, equation = entries[index]
                written = show(equation.expression)
                front.append(
                    Candidate(output=output, size=size, error=errors[index], equation=written, chosen=index == chosen)
                )
        return entries[chosen][2]._replace(front=front)


def _rms(expression: sympy.Expr, name: str, table: Table) -> float:
    (values,) = Program([expression], [name]).run(operations("numpy"), table.points)
    return float(np.nan_to_num(np.sqrt(np.mean((values - table.targets[0]) ** 2)), nan=np.inf))
