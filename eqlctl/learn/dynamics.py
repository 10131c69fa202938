"""`identify`: from trials to a `Model`."""

import logging
from collections.abc import Iterable

import numpy as np
from threadpoolctl import threadpool_limits

from eqlctl.data.trial import Trial, as_trials
from eqlctl.errors import EqlctlError, require_whole
from eqlctl.learn.calibration import Calibrator
from eqlctl.learn.formula import Formula, Vocabulary
from eqlctl.learn.kinematics import collocation, find_pairs, guess_stepping
from eqlctl.learn.learner import Learner, Study, shared_waves
from eqlctl.learn.methods import learner_for
from eqlctl.learn.prepare import Transitions, join
from eqlctl.learn.search import Effort
from eqlctl.learn.shooting import Motion
from eqlctl.learn.summary import to_model
from eqlctl.learn.weak import WeakForm
from eqlctl.model.model import Model

log = logging.getLogger("eqlctl")

WEAK_EFFORT = Effort(expansions=20, patience=3, max_terms=20)


def identify(trials: Trial | Iterable[Trial], *, method: str | Learner = "eql", seed: int = 0) -> Model:
    """Learn the equations of motion behind `trials`.

    Finds which state is the rate of which and by what rule the data was stepped, leaves out end stops and
    outliers, searches for a short equation for each other rate, and calibrates it through the integrator.

    Args:
        method: "eql", "lstm", or a configured learner such as `EQL(training=2)`.
    """
    require_whole(0, seed=seed)
    data, learner = join(as_trials(trials)), learner_for(method)
    # The matrices are small: threads only slow them, and would make results depend on the machine.
    with threadpool_limits(1), np.errstate(all="ignore"):
        return _Identification(data, learner, np.random.default_rng(seed)).run()


class _Identification:
    def __init__(self, data: Transitions, learner: Learner, rng: np.random.Generator) -> None:
        self.data, self.learner, self.rng = data, learner, rng
        pairs = find_pairs(data)
        known = {pair.position: pair.rate for pair in pairs if abs(pair.gain - 1) < 0.15}
        self.motion = Motion(guess_stepping(data, pairs), tuple(known.items()), tuple(p.position for p in pairs))
        angles = [column for column in np.flatnonzero(data.signals.is_angle).tolist() if column in data.varying]
        plain = [column for column in data.varying if column not in angles]
        self.vocabulary = Vocabulary(len(data.signals.variables), plain, angles)
        self.weak = WeakForm(data, collocation(self.motion.stepping), self.vocabulary)
        self.held_out = data.held_out()
        self.edges = {
            (pair.position, side): edge
            for pair in pairs
            for side, edge in enumerate(data.edges(pair.position))
            if pair.position not in angles
        }
        self.usable = data.valid & ~np.any([*self.edges.values(), np.zeros_like(data.valid)], axis=0)
        if self.usable.sum() < 0.3 * data.valid.sum():
            self.usable = data.valid
        self.studies = [
            Study(state, learner, self.vocabulary, WEAK_EFFORT) for state in data.moving if state not in known
        ]

    def run(self) -> Model:
        rounds = self.learner.rounds(is_dynamics=True)
        for round_number in range(rounds):
            log.info("Searching for terms, round %d", round_number + 1)
            formula = self._search_all(round_number)
            notes = self._revise_usable(formula)
            log.info("Calibrating through the integrator")
            calibrator = Calibrator(
                self.data, self.usable, self.held_out, self.weak.probes, self.vocabulary, self.learner
            )
            stage = calibrator.denoised(formula, self.motion)
            # While a unit is missing, a finer search would only collect terms that stand in for it.
            is_close = all(self.weak.is_close(study.output, study.front[0].fit) for study in self.studies)
            if stage and (is_close or stage.verdict != "approximate" or round_number == rounds - 1):
                stage = calibrator.polished(stage)
                if stage.verdict != "approximate":
                    break
        else:
            stage = calibrator.predictive(formula, stage.motion if stage else self.motion)
        if stage is None:
            raise EqlctlError("no equation could be fitted: every candidate diverges on this data")
        return to_model(self.data, calibrator, stage, self.learner.name, notes)

    def _search_all(self, round_number: int) -> Formula:
        problems = [self.weak.problem(study.output, self.usable & ~self.held_out) for study in self.studies]
        for study, problem in zip(self.studies, problems):
            study.improve(problem, study.ask(problem, round_number, self.rng, is_dynamics=True))
        # A unit that shows clearly in one rate often hides inside a product in another.
        for study, problem in zip(self.studies, problems):
            if (shared := shared_waves(self.studies, study)).units.sums:
                study.improve(problem, shared)
        return self._merged()

    def _merged(self) -> Formula:
        """Every rate's best formula in one. A unit that two rates have tuned differently is kept for each."""
        merged = self.vocabulary.blank
        for study in self.studies:
            own = study.best
            for unit in own.live_units:
                if unit in merged.live_units and unit >= self.vocabulary.width:
                    own = own.renamed(unit, self.vocabulary.new_unit())
            merged = merged.joined(own)
        return merged

    def _revise_usable(self, formula: Formula) -> list[str]:
        """Take back every edge that the formula explains, and leave out gross outliers."""
        data = self.data
        gross = self.weak.outliers(formula, self.usable)
        usable, notes = data.valid & ~gross, []
        stopped = np.zeros_like(usable)
        for (position, side), edge in self.edges.items():
            if (gross & edge).sum() > max(2, 2 * edge.sum() * (gross & self.usable).sum() / self.usable.sum()):
                stopped |= edge
                name, end = data.signals.states[position], ("lowest", "highest")[side]
                notes.append(f"Left out {edge.sum()} steps near the {end} {name}, where something stops it.")
        if count := int((gross & ~stopped).sum()):
            notes.append(f"Left out {count} steps that the equations miss by far, as after a push or a glitch.")
        if (usable & ~stopped).sum() < 0.3 * data.valid.sum():
            return []
        self.usable = usable & ~stopped
        return notes
