"""The scikit-learn interface that both regressors share."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, Self

import numpy as np
import pandas as pd
import sympy
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.utils import Tags, check_random_state
from sklearn.utils.validation import check_is_fitted, validate_data

from eqlctl.arrays import Array
from eqlctl.data.signals import MAX_VARIABLES
from eqlctl.errors import EqlctlError, require_positive
from eqlctl.learn.budget import one_quiet_thread
from eqlctl.model.operators import Program, operations
from eqlctl.model.printing import show, show_name
from eqlctl.regress.equations import Equation, Split, Table


class SymbolicRegressor(RegressorMixin, BaseEstimator, ABC):
    """What the two regressors share. `EQLRegressor` describes the fitted attributes."""

    budget: float
    random_state: Any

    @abstractmethod
    def _learn(
        self, data: Split, names: Sequence[str], outputs: Sequence[str], rng: np.random.Generator
    ) -> list[Equation]: ...

    def fit(self, X: ArrayLike, y: ArrayLike, extrapolation: tuple[ArrayLike, ArrayLike] | None = None) -> Self:
        """Learn y (n,) or (n, outputs) from X (n, features).

        `extrapolation` is a few labelled rows (X, y) from outside the training range. They only help to choose.
        """
        self.__dict__.pop("equations_", None)  # if this fit fails, the last one's must not meet its features
        require_positive(budget=self.budget)
        if not (extrapolation is None or (isinstance(extrapolation, tuple | list) and len(extrapolation) == 2)):
            raise EqlctlError("extrapolation must be a pair (X, y)")
        labels = list(map(str, y.columns)) if isinstance(y, pd.DataFrame) else []
        table = self._as_table(X, y, reset=True)
        outside = None if extrapolation is None else self._as_table(*extrapolation, reset=False)
        count = len(table.targets)
        if outside and len(outside.targets) != count:
            raise EqlctlError(f"the extrapolation rows have {len(outside.targets)} outputs, not {count}")
        if self.n_features_in_ > MAX_VARIABLES:
            raise EqlctlError(f"{self.n_features_in_} features are more than the limit of {MAX_VARIABLES}")
        names = list(getattr(self, "feature_names_in_", [f"x{index}" for index in range(self.n_features_in_)]))
        outputs = labels if len(set(labels)) == count else ["y"] if count == 1 else [f"y{i}" for i in range(count)]
        rng = np.random.default_rng(check_random_state(self.random_state).randint(2**31))
        with one_quiet_thread():
            equations = self._learn(Split.of(table, outside, rng), names, outputs, rng)

        self._names, self._is_flat = names, np.asarray(y).ndim == 1
        self.equations_ = {output: sympy.S.One * equation.expression for output, equation in zip(outputs, equations)}
        self.front_ = pd.DataFrame([dict(candidate) for equation in equations for candidate in equation.front])
        constants = [dict(constant) for equation in equations for constant in equation.constants]
        self.constants_ = pd.DataFrame(constants, columns=["place", "term", "value", "standard_error"])
        self.factors_ = {factor: origin for equation in equations for factor, origin in equation.factors.items()}
        return self

    def predict(self, X: ArrayLike) -> Array:
        """The values (n,) or (n, outputs) of the equations at X (n, features)."""
        check_is_fitted(self, "equations_")
        points = validate_data(self, X, dtype=np.float64, reset=False).T
        values = Program(list(self.equations_.values()), self._names).run(operations("numpy"), list(points))
        predictions = np.column_stack([np.broadcast_to(np.float64(value), points.shape[1]) for value in values])
        return predictions[:, 0] if self._is_flat else predictions

    def sympy(self) -> Any:
        """One expression if y was 1-D, else a list with one for each output."""
        check_is_fitted(self, "equations_")
        expressions = list(self.equations_.values())
        return expressions[0] if self._is_flat else expressions

    def __str__(self) -> str:
        lines = [f"{show_name(name)} = {show(each)}" for name, each in getattr(self, "equations_", {}).items()]
        return "\n".join(lines) or repr(self)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags

    def _as_table(self, X: ArrayLike, y: ArrayLike, *, reset: bool) -> Table:
        features, targets = validate_data(self, X, y, dtype=np.float64, multi_output=True, y_numeric=True, reset=reset)
        return Table(features.T, np.asarray(targets, dtype=float).reshape(len(features), -1).T)
