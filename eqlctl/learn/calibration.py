"""The second stage of identification: all rates together, through the integrator.

The same search runs once more on multi-step error. That removes the terms which only fitted the error of
difference quotients, and finds those too faint for the first stage.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from eqlctl.arrays import Array
from eqlctl.learn.fitting import Fit, fit_constants
from eqlctl.learn.formula import Formula, Vocabulary
from eqlctl.learn.learner import Learner
from eqlctl.learn.prepare import Transitions
from eqlctl.learn.rewrites import snapped
from eqlctl.learn.rows import Probes
from eqlctl.learn.search import Effort, Found, search
from eqlctl.learn.shooting import Motion, Segments, ShootingAttempt, ShootingProblem
from eqlctl.model.record import Verdict

SEARCH_STEPS, FINAL_STEPS = 2500, 20_000  # transitions simulated at a time
MAX_EVIDENCE = 300.0  # samples that data is worth while its residual is not white
WHITE = 0.25  # a residual with less lag-one correlation than this is sensor noise
LONG_HORIZONS = 3
SUBSTEPS = (1, 2, 3, 4, 5, 8)


@dataclass(frozen=True)
class Calibration:
    """A calibrated formula, and the front that it was chosen from with each member's held-out misfit."""

    fit: Fit
    motion: Motion
    horizon: int
    free_starts: bool
    verdict: Verdict
    front: Sequence[tuple[Found, Fit | None]] = ()

    @property
    def formula(self) -> Formula:
        return self.fit.formula


class Calibrator:
    def __init__(
        self,
        data: Transitions,
        usable: Array,
        held_out: Array,
        probes: Probes,
        vocabulary: Vocabulary,
        learner: Learner,
    ) -> None:
        self.data, self.usable, self.vocabulary = data, usable, vocabulary
        self.training, self.held_out = usable & ~held_out, usable & held_out
        if not self.held_out.any():
            self.held_out = held_out
        self._probes, self._learner = probes, learner

    def denoised(self, formula: Formula, motion: Motion) -> Calibration | None:
        """The constants of maximum likelihood under sensor noise: each segment's first state is fitted too."""
        fit = fit_constants(self._problem(self.training, motion, self.data.horizon, True), formula)
        return fit and Calibration(fit, motion, self.data.horizon, True, _verdict(fit))

    def polished(self, stage: Calibration) -> Calibration:
        """The terms searched once more; under noise, then again over longer segments, which average more."""
        stage = self._refined(self._with_best_substeps(stage))
        if stage.verdict == "noise":
            longer = replace(stage, horizon=LONG_HORIZONS * stage.horizon)
            fit = fit_constants(self._problem_of(longer, self.training), stage.formula, stage.fit)
            if fit and _verdict(fit) == "noise":
                return self._refined(replace(longer, fit=fit))
        return stage

    def predictive(self, formula: Formula, motion: Motion) -> Calibration | None:
        """The best predictor from logged states, for data that no formula explains up to noise."""
        problem = self._problem(self.training, motion, self.data.horizon, False)
        fit = fit_constants(problem, formula) or fit_constants(problem, formula.with_blank_outputs())
        return fit and self._refined(Calibration(fit, motion, self.data.horizon, False, "approximate"))

    def final(self, stage: Calibration) -> Fit:
        """The chosen terms with their constants fitted to all usable data."""
        problem = self._problem_of(stage, self.usable, FINAL_STEPS)
        fit = fit_constants(problem, stage.formula, stage.fit, iterations=25)
        return snapped(problem, fit, self.vocabulary) if fit else stage.fit

    def _refined(self, stage: Calibration) -> Calibration:
        problem = self._problem_of(stage, self.training)
        effort = Effort(expansions=8, patience=1, margin=0.0, max_terms=20 * len(stage.formula.outputs))
        found = search(problem, [stage.formula], self._learner.propose, self.vocabulary, effort, stage.fit)
        if not found:
            return stage
        check = self._problem_of(stage, self.held_out)
        front = [(each, check.predict(each.fit.formula)) for each in found[:6]]

        def pooled(entry: tuple[Found, Fit | None]) -> float:
            trained, tested = entry
            return trained.score + 0.25 * problem.evidence * tested.misfit if tested else float("inf")

        fit = min(front, key=pooled)[0].fit
        verdict = _verdict(fit) if stage.free_starts or fit.is_exact else "approximate"
        return replace(stage, fit=fit, verdict=verdict, front=front)

    def _with_best_substeps(self, stage: Calibration) -> Calibration:
        """More substeps only where they fit clearly better, and fewer where that costs nothing."""
        stepping = stage.motion.stepping
        if stepping.rule != "rk4":
            return stage
        for substeps in SUBSTEPS:
            if substeps > stage.motion.stepping.substeps + 2 or (substeps > 2 and stage.verdict != "approximate"):
                break
            other = replace(stage, motion=replace(stage.motion, stepping=stepping.replace(substeps=substeps)))
            if substeps != stepping.substeps:
                fit = fit_constants(self._problem_of(other, self.training), stage.formula, stage.fit, iterations=3)
                if fit and fit.misfit < stage.fit.misfit - 0.05:
                    stage = replace(other, fit=fit, verdict=_verdict(fit))
        return stage

    def _problem_of(self, stage: Calibration, mask: Array, most: int = SEARCH_STEPS) -> ShootingProblem:
        problem = self._problem(mask, stage.motion, stage.horizon, stage.free_starts, most)
        if stage.verdict != "noise":
            problem.evidence = min(problem.evidence, MAX_EVIDENCE)
        return problem

    def _problem(
        self, mask: Array, motion: Motion, horizon: int, free_starts: bool, most: int = SEARCH_STEPS
    ) -> ShootingProblem:
        stride = 0 if free_starts else max(1, horizon // 3)
        segments = Segments(self.data, mask, horizon, most=most, stride=stride)
        return ShootingProblem(self.data, segments, motion, self._probes, free_starts=free_starts)


def _verdict(fit: Fit) -> Verdict:
    if fit.is_exact:
        return "exact"
    return "noise" if isinstance(fit.attempt, ShootingAttempt) and fit.attempt.correlation() < WHITE else "approximate"
