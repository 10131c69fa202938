"""The weak form: rates fitted to windowed difference quotients."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import sparse

from eqlctl.arrays import Array
from eqlctl.learn.budget import Budget
from eqlctl.learn.expression import Columns, Formula
from eqlctl.learn.fit.rows import RowProblem
from eqlctl.learn.prepare.dataset import Dataset
from eqlctl.learn.prepare.delay import QUOTIENT_ERROR
from eqlctl.learn.prepare.plain import MOST_ROWS
from eqlctl.learn.prepare.scales import WINDOW_OVERLAP, independent_samples, thinned, windows

MOST_EVIDENCE = 150.0  # a model's error is not white, so even long data is only worth this many samples a rate
LEAST_SCALE = 0.5  # of the mean absolute residual: under a Student-t's scale on normal noise, so it costs nothing there
CORRECTION_GAIN = 15  # by which the quotients' error falls once it is corrected
FINEST, GUIDE_SHARE = 2e-6, 0.02
CORRECTION_SUBSTEPS = 4
DERIVED_ERROR = 0.01  # a computed rate is blurred over several steps
COARSE = 0.006  # the quotients' error from which it pays to evaluate the rates twice a step


@dataclass(frozen=True, eq=False)
class WeakForm:
    """With a `guide`, the quotients are corrected by the error that they make over one step of it.

    `reached` is the precision of that correction, where it has been measured.
    """

    dataset: Dataset
    budget: Budget
    guide: Formula | None = None
    reached: float | None = None

    @cached_property
    def nodes(self) -> tuple[float, ...]:
        """How far through a step the rates are evaluated. Halfway between coarse samples lies far off the path."""
        motion = self.dataset.motion
        return (0.0, 1.0) if motion.stepping.rule == "rk4" and self._error > COARSE else (motion.collocation,)

    @property
    def _error(self) -> float:
        """A quotient misses a sinusoid's rate by (ω dt)² / 12."""
        return max(QUOTIENT_ERROR, (self.dataset.data.dt / self.dataset.scale) ** 2 / 12)

    @cached_property
    def rates(self) -> Array:
        """(states, n)"""
        data, motion, guide = self.dataset.data, self.dataset.motion, self.guide
        if guide is None:
            return data.quotients.T

        def rate(states: Array) -> Array:
            return np.array(motion.rates(guide, Columns(guide, np.vstack([states, data.acting.T])), len(states)))

        start, stepping = data.states[:-1].T, motion.stepping.replace(substeps=CORRECTION_SUBSTEPS)
        change = stepping.advance(rate, start, data.seconds, 0) - start
        error = change / data.seconds - np.mean([rate(start + node * change) for node in self.nodes], axis=0)
        return data.quotients.T - np.nan_to_num(error, posinf=0, neginf=0)

    @property
    def precision(self) -> float:
        """Finer terms would fit the quotients' own error. A correction leaves about its square."""
        if self.dataset.data.signals.derived:
            return max(DERIVED_ERROR, self._error)
        corrected = self.reached or max(QUOTIENT_ERROR / CORRECTION_GAIN, (2 * self._error) ** 2)
        return corrected if self.guide else self._error

    def corrected(self, guide: Formula) -> "WeakForm":
        return replace(self, guide=guide, reached=None) if self.dataset.motion.stepping.rule == "rk4" else self

    def sharpened(self, guide: Formula) -> "WeakForm":
        """Corrected, and as precise as the guide allows: only a small share of its own miss is left in the rates."""
        weak = self.corrected(guide)
        return replace(weak, reached=float(np.clip(GUIDE_SHARE * weak.miss(guide), FINEST, self._error)))

    def problem(
        self, states: list[int], mask: Array | None = None, most: int = MOST_ROWS, widest: int = MOST_ROWS
    ) -> RowProblem:
        """For these states' rates, on the masked steps; by default, those for training."""
        width = min(widest, max(self.dataset.widths[state] for state in states))
        mask = thinned(self.dataset.training if mask is None else mask, WINDOW_OVERLAP * width + 6, most)
        count = len(self.nodes)
        return RowProblem(
            np.ascontiguousarray(np.hstack([self.dataset.data.points(node)[:, mask] for node in self.nodes])),
            np.tile(self.rates[states][:, mask], count),
            self.dataset.prior,
            evidence=min(MOST_EVIDENCE, independent_samples(mask, width)) * len(states),
            window=sparse.hstack([windows(mask, width)[:, mask] / count] * count, "csr") if width * count > 1 else None,
            precision=self.precision,
            least_scale=LEAST_SCALE,
            budget=self.budget,
        )

    def miss(self, formula: Formula, mask: Array | None = None) -> float:
        """The worst rate's mean absolute residual, as a share of that rate's deviation."""
        problem = self.problem(formula.outputs, mask)
        shares = np.abs(problem.residual(formula)).mean(axis=1) / (problem.targets.std(axis=1) + 1e-300)
        return float(np.nan_to_num(shares, nan=np.inf).max())

    def misses(self, formula: Formula) -> dict[int, Array]:
        """Each output's residual at every step, with no window."""
        predictions = [Columns(formula, self.dataset.data.points(node)).predictions for node in self.nodes]
        residual = np.nan_to_num(self.rates[formula.outputs] - np.mean(predictions, axis=0), nan=1e30)
        return dict(zip(formula.outputs, np.where(self.dataset.data.driven, residual, 0.0)))
