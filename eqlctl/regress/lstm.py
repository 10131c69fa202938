"""The LSTM as a scikit-learn estimator."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from eqlctl.errors import require_whole
from eqlctl.learn.propose.lstm.constants import EXACT
from eqlctl.learn.propose.lstm.decoding import FINAL_ROWS, information, ranked_curves
from eqlctl.learn.propose.lstm.proposer import LSTM
from eqlctl.learn.propose.lstm.training import pretrained
from eqlctl.regress.equations import Equation, Option, Split, written
from eqlctl.regress.estimator import SymbolicRegressor
from eqlctl.regress.tables import Regression

SEARCHED_COST = 1.5  # a quotient is chosen among far more candidates than a beam holds, so its constants count more


class LSTMRegressor(SymbolicRegressor):
    """Decodes equations with pretrained LSTMs; nothing is trained on your data but the constants.

    With one feature it decodes whole expressions in +, ×, sin, cos, tanh and the other kinds of factor.
    With several, or where those fall short, it decodes the terms of y = N / (1 + D).

    Args:
        budget: multiplies the most rounds spent looking for sinusoids.
        beam: how many whole expressions are decoded and fitted.

    Examples:
        >>> x = np.linspace(-2, 2, 100)
        >>> regressor = eqlctl.LSTMRegressor(random_state=0).fit(x[:, None], 2 * np.sin(3 * x))
        >>> regressor.predict([[np.pi / 6]]).round(3).tolist()
        [2.0]
    """

    def __init__(self, *, budget: float = 1.0, beam: int = 10, random_state: Any = None) -> None:
        self.budget, self.beam, self.random_state = budget, beam, random_state

    def _learn(
        self, data: Split, names: Sequence[str], outputs: Sequence[str], rng: np.random.Generator
    ) -> list[Equation]:
        require_whole(1, beam=self.beam)
        if len(names) > 1:
            regression = Regression(data, LSTM(), self.budget, rng)
            return [written(data, *regression.learn(row), names, outputs)[0] for row in range(len(outputs))]
        parts = map(data.output, range(len(outputs)))
        return [written(part, *self._one_curve(part, rng), names, [name])[0] for part, name in zip(parts, outputs)]

    def _one_curve(self, data: Split, rng: np.random.Generator) -> tuple[Option, list[Option]]:
        sample = data.everything[:FINAL_ROWS]
        (x,), (y,) = sample.points, sample.targets
        ranked = ranked_curves(pretrained("curves"), x, y, self.beam, rng, shapes=pretrained("shapes"))
        options = [Option(curve.formula, len(curve.formula.terms)) for _, curve in ranked]
        if ranked[0][1].error > EXACT * y.var():
            quotient = Regression(data, LSTM(), self.budget, rng).learn(0)[0]
            score = information(sample.rms(quotient.formula) ** 2, SEARCHED_COST * quotient.size + 1, y)
            options.insert(0 if score < ranked[0][0] else len(options), quotient)
        chosen = data.select(options) if data.extrapolation else options[0]
        return chosen, [each for each in options if each is not chosen]
