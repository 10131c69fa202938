"""EQL÷ as a scikit-learn estimator."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from eqlctl.errors import EqlctlError
from eqlctl.learn.propose.eql.proposer import EQL
from eqlctl.regress.equations import Equation, Split, written
from eqlctl.regress.estimator import SymbolicRegressor
from eqlctl.regress.network import network_alone
from eqlctl.regress.tables import Regression


class EQLRegressor(SymbolicRegressor):
    """Finds y = N / (1 + D), where N and D are short sums of products of the features and of learned sinusoids.

    Args:
        budget: multiplies the most effort spent: rounds of training, or with `refine=False` training steps.
        refine: False gives the network alone, with no sparse fit.
        depths: the numbers of hidden layers that the network alone tries, each from 1 to 3.

    Attributes:
        equations_: output name → SymPy expression, in the feature names (x0, x1, ... for a plain array).
        front_: a table of each output's candidates: size, validation error, equation, and which was chosen.
        constants_: a table of the fitted constants with their standard errors.
        factors_: where each factor came from.

    Examples:
        >>> X = np.random.default_rng(0).uniform(-1, 1, (500, 2))
        >>> regressor = eqlctl.EQLRegressor(random_state=0).fit(X, 3 * X[:, 0] * X[:, 1])
        >>> regressor.predict([[2, 2]]).round(3).tolist()
        [12.0]
    """

    def __init__(
        self, *, budget: float = 1.0, refine: bool = True, depths: Sequence[int] = (1, 2, 3), random_state: Any = None
    ) -> None:
        self.budget, self.refine, self.depths, self.random_state = budget, refine, depths, random_state

    def _learn(
        self, data: Split, names: Sequence[str], outputs: Sequence[str], rng: np.random.Generator
    ) -> list[Equation]:
        depths = np.ravel(self.depths).tolist()
        if not depths or not all(isinstance(depth, int) and 1 <= depth <= 3 for depth in depths):
            raise EqlctlError(f"depths must be some of 1, 2 and 3, not {self.depths!r}")
        if not self.refine:
            found = network_alone(data, depths, self.budget, rng)
            return [written(data.output(row), *found[row], names, [name])[0] for row, name in enumerate(outputs)]
        # A budget too small for one whole round shortens that round.
        proposer = EQL(training=min(1.0, EQL().rounds(is_dynamics=False) * self.budget))
        regression = Regression(data, proposer, self.budget, rng)
        return [written(data, *regression.learn(row), names, outputs)[0] for row in range(len(outputs))]
