"""A model's named parameters, with their covariance."""

import math
from collections.abc import Mapping
from functools import cached_property
from numbers import Real
from typing import Any, Self

import numpy as np
import sympy
from pydantic import model_validator

from eqlctl.arrays import Array
from eqlctl.errors import EqlctlError, require_known
from eqlctl.model.trees import from_trees
from eqlctl.schema import Schema


class Estimates(Schema):
    """Attributes:
    values: each as an expression tree, so that a fraction stays exact.
    covariance: row k holds the entries that end at the diagonal, and those before them are 0. None if not fitted.
    """

    values: dict[str, Any]
    covariance: tuple[tuple[float, ...], ...] | None = None

    @classmethod
    def fitted(cls, values: Mapping[str, float], covariance: Array) -> Self:
        return cls(values=dict(values), covariance=tuple(row[: k + 1] for k, row in enumerate(covariance.tolist())))

    @model_validator(mode="after")
    def _check(self) -> Self:
        rows = self.covariance
        if rows is not None and [0 < len(row) <= k + 1 for k, row in enumerate(rows)] != [True] * len(self.values):
            raise EqlctlError("the covariance needs a row for each parameter, which ends at the diagonal")
        if any(row[-1] < 0 for row in rows or ()):
            raise EqlctlError("a parameter's variance is negative")
        return self

    @cached_property
    def numbers(self) -> dict[str, sympy.Expr]:
        return dict(zip(self.values, from_trees(list(self.values.values()), {})))

    @property
    def errors(self) -> dict[str, float]:
        return {
            name: math.sqrt(self.covariance[k][-1]) if self.covariance else math.nan
            for k, name in enumerate(self.values)
        }

    @property
    def matrix(self) -> Array:
        matrix = np.full((len(self.values),) * 2, 0.0 if self.covariance else np.nan)
        for k, row in enumerate(self.covariance or ()):
            matrix[k, k + 1 - len(row) : k + 1] = matrix[k + 1 - len(row) : k + 1, k] = row
        return matrix

    def with_exact(self, name: str, value: float) -> Self:
        """With one more parameter, which was read off and not fitted."""
        return self.replace(values=self.values | {name: value}, covariance=(*(self.covariance or ()), (0.0,)))

    def without(self, name: str) -> Self:
        kept = [place for place, each in enumerate(self.values) if each != name]
        values = {each: value for each, value in self.values.items() if each != name}
        return self.fitted(values, self.matrix[np.ix_(kept, kept)]) if self.covariance else self.replace(values=values)

    def changed(self, values: Mapping[str, float]) -> Self:
        require_known(values, self.values, "parameter")
        for name, value in values.items():
            if not (isinstance(value, Real) and math.isfinite(value)):
                raise EqlctlError(f"the parameter {name!r} must be a finite number, not {value!r}")
        return self.replace(values=self.values | {name: float(value) for name, value in values.items()})
