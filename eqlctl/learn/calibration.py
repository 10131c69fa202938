"""The second stage of identification: all rates together, through the integrator.

The same search runs once more on multi-step error. That removes the terms which only fitted the error of
difference quotients, and finds those too faint for the first stage.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from eqlctl.arrays import Array
from eqlctl.learn.exclusions import Exclusions
from eqlctl.learn.fitting import Fit, fit_constants
from eqlctl.learn.formula import Formula
from eqlctl.learn.kinematics import Motion
from eqlctl.learn.learner import Learner
from eqlctl.learn.mechanical import in_input_units, propose_mechanical
from eqlctl.learn.prepare import Transitions
from eqlctl.learn.rewrites import snapped
from eqlctl.learn.rows import Probes
from eqlctl.learn.search import Effort, judged, search
from eqlctl.learn.shooting import SHORT_EQUATION, Segments, ShootingAttempt, ShootingProblem
from eqlctl.learn.vocabulary import Vocabulary
from eqlctl.model.record import Verdict

SEARCH_STEPS, FINAL_STEPS = 4000, 20_000  # transitions simulated at a time
MAX_EVIDENCE = 300.0  # samples that data is worth while its residual is not white
PREDICTION_EVIDENCE = 150.0
WHITE = 0.25  # a residual with less lag-one correlation than this is sensor noise
LONG_HORIZONS = 3
SUBSTEPS = (1, 2, 3, 4, 5, 8)
TIE = 0.15  # in misfit: by less than this, one approximation is as good as another
SHORT_TERMS = 8  # constants for each equation
HELD_OUT_SHARE = 0.25  # of the training data


@dataclass(frozen=True)
class Calibration:
    fit: Fit
    motion: Motion
    horizon: int
    free_starts: bool

    @property
    def formula(self) -> Formula:
        return self.fit.formula

    @property
    def correlation(self) -> float:
        assert isinstance(self.fit.attempt, ShootingAttempt)
        return self.fit.attempt.correlation()

    @property
    def verdict(self) -> Verdict:
        if self.fit.is_exact:
            return "exact"
        return "noise" if self.free_starts and self.correlation < WHITE else "approximate"


def is_short(explicit: Formula, slack: float = 1.0) -> bool:
    """A longer explicit form is neither readable nor likely to be right where a mechanical one fits as well."""
    return len(explicit.terms) <= slack * SHORT_TERMS * len(explicit.outputs)


@dataclass(frozen=True)
class Calibrator:
    data: Transitions
    exclusions: Exclusions
    probes: Probes
    vocabulary: Vocabulary
    learner: Learner

    def denoised(self, formula: Formula, motion: Motion) -> Calibration | None:
        """The constants of maximum likelihood under sensor noise: each segment's first state is fitted too."""
        fit = fit_constants(self._problem(self.exclusions.training, motion, self.data.horizon, True), formula)
        return Calibration(fit, motion, self.data.horizon, True) if fit else None

    def polished(self, stage: Calibration) -> Calibration:
        """The terms searched once more; under noise, then again over longer segments, which average more."""
        stage = self.refined(self._with_best_substeps(stage))
        # The integrator's own error shows only once the terms are right.
        if stage.verdict != "exact" and (finer := self._with_best_substeps(stage)) is not stage:
            stage = self.refined(finer)
        if stage.verdict == "noise":
            longer = self.refitted(replace(stage, horizon=LONG_HORIZONS * stage.horizon))
            if longer and longer.verdict == "noise":
                return self.refined(longer)
        return stage

    def predictive(self, formula: Formula, motion: Motion) -> Calibration | None:
        """The best predictor from logged states, for data that no formula explains up to noise."""
        problem = self._problem(self.exclusions.training, motion, self.data.horizon, False)
        fit = fit_constants(problem, formula)
        if fit is None and not formula.joints:
            fit = fit_constants(problem, formula.with_blank_outputs())
        if fit is None:
            return None
        stage = Calibration(fit, motion, self.data.horizon, False)
        other = self.refined(stage)
        # Noise on the logged starts makes small gains here unreliable, so they do not change the terms.
        is_clear = (
            other.fit.misfit < fit.misfit - TIE or len(other.formula.terms) < len(fit.formula.terms) > SHORT_EQUATION
        )
        return other if is_clear else stage

    def predicts_as_well(self, denoised: Calibration, predictive: Calibration) -> bool:
        """If noise on the logged starts is most of the error, a fit for prediction only chases that noise."""
        problem = self._problem_of(predictive, self.exclusions.training)
        fit = problem.predict(denoised.formula, predictive.fit)
        is_short = problem.suspicion(denoised.formula) <= problem.suspicion(predictive.formula)
        return fit is not None and is_short and fit.misfit < predictive.fit.misfit + 2 * TIE

    def refitted(self, stage: Calibration, iterations: int = 15) -> Calibration | None:
        fit = fit_constants(self._problem_of(stage, self.exclusions.training), stage.formula, stage.fit, iterations)
        return replace(stage, fit=fit) if fit else None

    def refined(self, stage: Calibration) -> Calibration:
        """The best of the formulas near this one, on the training and held-out data pooled."""
        problem = self._problem_of(stage, self.exclusions.training)
        effort = Effort(expansions=12, patience=1, margin=0.0, max_terms=30 * len(stage.formula.outputs))
        propose = propose_mechanical if stage.formula.joints else self.learner.propose
        found = search(problem, [stage.formula], propose, self.vocabulary, effort, stage.fit)
        rivals = [replace(stage, fit=each.fit) for each in found[:6]] or [stage]
        return min(rivals, key=lambda rival: self._pooled(rival, problem)) if len(rivals) > 1 else rivals[0]

    def better(self, stages: Sequence[Calibration]) -> Calibration:
        """Of an explicit and then perhaps a mechanical formula. A short explicit one wins a tie."""
        first, last = stages[0], stages[-1]
        if first is last or (first.verdict == "exact" and is_short(first.formula)):
            return first
        if last.verdict == "exact":
            return last
        if first.horizon != last.horizon:  # only one of them stayed white over long segments
            return max(first, last, key=lambda stage: stage.horizon)
        problem = self._problem_of(last, self.exclusions.training)
        margin = TIE * problem.evidence * (last.verdict == "approximate")
        return last if self._pooled(last, problem) < self._pooled(first, problem) - margin else first

    def final(self, stage: Calibration) -> Fit:
        """The chosen terms with their constants fitted to all usable data."""
        problem = self._problem_of(stage, self.exclusions.usable, FINAL_STEPS)
        formula = (
            in_input_units(stage.formula, len(self.data.signals.states)) if stage.formula.joints else stage.formula
        )
        fit = fit_constants(problem, formula, stage.fit, iterations=25)
        return snapped(problem, fit, self.vocabulary) if fit else stage.fit

    def _pooled(self, stage: Calibration, training: ShootingProblem) -> float:
        tested = self._problem_of(stage, self.exclusions.held_out).predict(stage.formula, stage.fit)
        held_out = HELD_OUT_SHARE * training.evidence * tested.misfit if tested else float("inf")
        return judged(training, stage.fit).score + held_out

    def _with_best_substeps(self, stage: Calibration) -> Calibration:
        """Another number of substeps only where it fits clearly better."""
        stepping = stage.motion.stepping
        is_fine = (stage.fit.scales < 2e-3 * self.data.states.std(axis=0).max()).all() or stage.verdict == "approximate"
        for substeps in SUBSTEPS if stepping.rule == "rk4" else ():
            if stage.fit.is_exact or not is_fine or substeps > stage.motion.stepping.substeps + 3:
                break
            if substeps != stepping.substeps:
                motion = replace(stage.motion, stepping=stepping.replace(substeps=substeps))
                other = self.refitted(replace(stage, motion=motion), iterations=3)
                stage = other if other and other.fit.misfit < stage.fit.misfit - 0.05 else stage
        return stage

    def _problem_of(self, stage: Calibration, mask: Array, most: int = SEARCH_STEPS) -> ShootingProblem:
        problem = self._problem(mask, stage.motion, stage.horizon, stage.free_starts, most)
        if stage.verdict != "noise":
            cap = MAX_EVIDENCE if stage.free_starts else PREDICTION_EVIDENCE
            problem.evidence = min(problem.evidence, cap, max(60.0, 3 * mask.sum() / stage.horizon))
        return problem

    def _problem(
        self, mask: Array, motion: Motion, horizon: int, free_starts: bool, most: int = SEARCH_STEPS
    ) -> ShootingProblem:
        segments = Segments(self.data, mask, horizon, most=most, overlapping=not free_starts)
        return ShootingProblem(self.data, segments, motion, self.probes, free_starts=free_starts)
