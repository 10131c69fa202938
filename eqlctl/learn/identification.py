"""One identification, for one delay and step rule: rounds of search, each followed by calibration."""

import logging
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from eqlctl.data.trial import Trial
from eqlctl.errors import EqlctlError
from eqlctl.learn.calibration import Calibration, Calibrator, is_short
from eqlctl.learn.exclusions import Exclusions
from eqlctl.learn.formula import Formula
from eqlctl.learn.kinematics import Structure, collocation
from eqlctl.learn.learner import Learner, Study, shared_waves
from eqlctl.learn.mechanical import blank_mechanism, first_mechanisms, propose_mechanical
from eqlctl.learn.prepare import join
from eqlctl.learn.search import Effort, Found, search
from eqlctl.learn.summary import front_of, to_model
from eqlctl.learn.timing import resampled
from eqlctl.learn.weak import WeakForm
from eqlctl.model.mechanics import MAX_JOINTS
from eqlctl.model.model import Model

log = logging.getLogger("eqlctl")

EXPLICIT_EFFORT = Effort(expansions=20, patience=3, max_terms=20)
MECHANICAL_EFFORT = Effort(expansions=15, patience=2, max_terms=120)


class Identification:
    def __init__(
        self,
        trials: list[Trial],
        delay: float,
        stride: int,
        structure: Structure,
        learner: Learner,
        rng: np.random.Generator,
    ) -> None:
        self._stride, self._learner, self._rng = stride, learner, rng
        self._delay, self._motion = delay, structure.motion
        self._data = data = join(resampled(trials, delay, stride))
        self._vocabulary = structure.vocabulary(data)
        self._weak = WeakForm(data, collocation(self._motion.stepping), self._vocabulary)
        self._exclusions = Exclusions(data, self._motion.positions)
        self._studies = [Study(state, learner, self._vocabulary, EXPLICIT_EFFORT) for state in structure.learned]
        joints = self._motion.known
        has_joints = 2 <= len(joints) <= MAX_JOINTS and {rate for _, rate in joints} == set(structure.learned)
        self._may_be_mechanical = has_joints and learner.lists_terms
        self._mechanisms: list[Found] = []

    def run(self) -> Model:
        rounds = self._learner.rounds(is_dynamics=True)
        calibrator = Calibrator(self._data, self._exclusions, self._weak.probes, self._vocabulary, self._learner)
        for round_number in range(rounds):
            log.info("Searching for terms, round %d", round_number + 1)
            formulas = self._search(round_number)
            misses = self._revise_exclusions(formulas, is_strict=round_number > 0)
            log.info("Calibrating through the integrator")
            stages = self._calibrate(calibrator, formulas, misses, is_last=round_number == rounds - 1)
            if explained := [stage for stage in stages if stage.verdict != "approximate"]:
                return self._model(calibrator, calibrator.better(explained))
        log.info("Fitting for prediction from logged states")
        return self._approximation(calibrator, formulas, stages)

    def _revise_exclusions(self, formulas: list[Formula], *, is_strict: bool) -> list[float]:
        """The closest formula decides what is left out. Gives each one's miss.

        Lesser terms can absorb a slow push. So while the data stays unexplained, it is also held to the core terms.
        """
        usable = self._exclusions.usable
        views = [self._weak.suited_to(formula, self._motion, usable) for formula in formulas]
        misses = [view.miss(formula, usable) for view, formula in zip(views, formulas)]
        closest = int(np.argmin(misses))
        pushed = np.zeros_like(usable)
        for study in self._studies if is_strict and misses[closest] > self._weak.close else ():
            pushed |= self._weak.pushes(study.core, usable)
        self._exclusions.revise(views[closest].outliers(formulas[closest], usable), pushed)
        return misses

    def _calibrate(
        self, calibrator: Calibrator, formulas: list[Formula], misses: list[float], *, is_last: bool
    ) -> list[Calibration]:
        """Those formulas that may yet win. The mechanical one goes first, since it may spare a long explicit one."""
        stages: list[Calibration] = []
        close = self._weak.close
        for formula, miss in reversed(list(zip(formulas, misses))):
            is_matched = any(stage.verdict == "exact" or misses[-1] < 1.2 * miss + close / 2 for stage in stages)
            if (is_matched and not is_short(formula, slack=1.75)) or miss > max(2 * min(misses), close):
                continue
            if stage := calibrator.denoised(formula, self._motion):
                # While a unit is missing, a finer search would only collect terms that stand in for it.
                is_ripe = miss < close or stage.verdict != "approximate" or is_last
                stages.insert(0, calibrator.polished(stage) if is_ripe else stage)
        return stages

    def _approximation(self, calibrator: Calibrator, formulas: list[Formula], stages: list[Calibration]) -> Model:
        """The best predictor from logged states, unless a denoised formula predicts about as well."""
        predictors = list(filter(None, (calibrator.predictive(formula, self._motion) for formula in formulas)))
        if not predictors:
            raise EqlctlError("no equation could be fitted: every candidate diverges on this data")
        best = calibrator.better(predictors)
        for stage in stages:
            if calibrator.predicts_as_well(stage, best):
                return self._model(calibrator, stage)
        return self._model(*self._with_best_delay(calibrator, best))

    def _search(self, round_number: int) -> list[Formula]:
        """The explicit form, and then the mechanical one unless the explicit one is short and all but exact."""
        training = self._exclusions.training
        problems = [self._weak.problem([study.output], training) for study in self._studies]
        for study, problem in zip(self._studies, problems):
            study.improve(problem, study.ask(problem, round_number, self._rng, is_dynamics=True))
        # A unit that shows clearly in one rate often hides inside a product in another.
        for study, problem in zip(self._studies, problems):
            if (shared := shared_waves(self._studies, study)).units.sums:
                study.improve(problem, shared)
        explicit = self._merged()
        is_done = is_short(explicit) and self._weak.miss(explicit, training) < self._weak.close / 5
        if self._may_be_mechanical and (round_number or not is_done):
            self._search_mechanisms(explicit)
        return [explicit, *(found.fit.formula for found in self._mechanisms[:1])]

    def _search_mechanisms(self, explicit: Formula) -> None:
        """Many terms of a Lagrangian are near twins. On clean data, correcting the quotients tells them apart."""
        blank, weak = blank_mechanism(self._motion.known, self._vocabulary), self._weak
        units = shared_waves(self._studies, None).units.joined(self._vocabulary.blank)
        for passes in range(3 if self._motion.stepping.rule == "rk4" else 1):
            known = [found.fit.formula for found in self._mechanisms[:1]]
            if passes:
                guide = known[0] if known else explicit
                if weak.miss(guide, self._exclusions.training) > weak.close / 5 ** (passes - 1):
                    break
                weak = weak.corrected(guide, self._motion)
            problem = weak.problem(blank.outputs, self._exclusions.training)
            starts = [*known, *first_mechanisms(blank, problem, self._vocabulary)]
            starts = [units.joined(start.restricted(start.outer_slots)) for start in starts]
            self._mechanisms = search(problem, starts, propose_mechanical, self._vocabulary, MECHANICAL_EFFORT)

    def _merged(self) -> Formula:
        """Every rate's best formula in one. A sinusoid that two rates have tuned differently is kept for each."""
        merged = self._vocabulary.blank
        for study in self._studies:
            own = study.best.restricted(study.best.outer_slots)
            for unit in own.live_units:
                if unit in merged.live_units and self._vocabulary.is_wave(unit):
                    own = own.renamed(unit, self._vocabulary.new_unit())
            merged = merged.joined(own)
        return merged

    def _with_best_delay(self, calibrator: Calibrator, stage: Calibration) -> tuple[Calibrator, Calibration]:
        """A logged rate may lag, so the delay that predicts best need not be the one that the rates showed."""
        others: Sequence[float] = self._delay * np.array([0.25, 0.5, 0.75, 1.25]) if self._delay > 0 else []
        best = self._delay
        for delay in others:
            rival = replace(calibrator, data=self._data.delayed(delay - self._delay))
            refitted = rival.refitted(stage)
            if refitted and refitted.fit.misfit < stage.fit.misfit - 0.02:
                best, calibrator, stage = float(delay), rival, refitted
        if best != self._delay:
            self._delay, stage = best, calibrator.refined(stage)
        return calibrator, stage

    def _model(self, calibrator: Calibrator, stage: Calibration) -> Model:
        names, held_out = self._data.signals.variables, self._exclusions.held_out
        fronts = [(f"{names[study.output]}'", study.front) for study in self._studies]
        candidates = [
            candidate
            for output, front in ([("mechanism", self._mechanisms)] if stage.formula.joints else fronts)
            for candidate in front_of(output, front, self._weak.problem(front[0].fit.formula.outputs, held_out), names)
        ]
        model = to_model(calibrator, stage, self._learner.name, self._exclusions.notes, candidates)
        stepping = model.stepping.replace(substeps=-(-model.stepping.substeps // self._stride))
        return replace(model, delay=float(f"{self._delay:.6g}"), stepping=stepping)
