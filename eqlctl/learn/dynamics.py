"""`identify`: from trials to a `Model`."""

from collections.abc import Iterable, Iterator
from dataclasses import replace

import numpy as np

from eqlctl.data.trial import Trial, as_trials
from eqlctl.errors import require_whole
from eqlctl.learn.identification import Identification
from eqlctl.learn.kinematics import Structure, structure_of
from eqlctl.learn.learner import Learner
from eqlctl.learn.methods import learner_for
from eqlctl.learn.prepare import join
from eqlctl.learn.threads import one_quiet_thread
from eqlctl.learn.timing import guess_delay, resampled, stride_for, within_budget
from eqlctl.model.model import Model
from eqlctl.model.record import Record
from eqlctl.model.stepping import Stepping

CLEARLY_BETTER = 0.03  # in the mean logarithm of the held-out errors


def identify(trials: Trial | Iterable[Trial], *, method: str | Learner = "eql", seed: int = 0) -> Model:
    """Learn the equations of motion behind `trials`.

    Finds which state is the rate of which, the step rule and any input delay, leaves out end stops and outliers,
    searches for short equations or a short Lagrangian, and calibrates them through the integrator.

    Args:
        method: "eql", "lstm", or a configured learner such as `EQL(training=2)`.
    """
    require_whole(0, seed=seed)
    given, learner = as_trials(trials), learner_for(method)
    with one_quiet_thread():
        used = within_budget(given)
        raw = join(used)
        stride = stride_for(raw)
        notes = list(dict.fromkeys(note for trial in given for note in trial.notes))
        if used is not given:
            notes.append(f"Used {len(raw.valid) + 1} of {sum(len(trial.time) for trial in given)} rows, evenly spread.")
        if stride > 1:
            notes.append(
                f"Averaged the samples in groups of {stride}, since noise hides the change between neighbours."
            )
        models = [
            replace(model, dt=raw.dt, record=_record(model).replace(notes=(*notes, *_record(model).notes)))
            for model in _candidates(used, stride, learner, seed)
        ]
    return min(models, key=_rank)


def _candidates(trials: list[Trial], stride: int, learner: Learner, seed: int) -> Iterator[Model]:
    """A model for each reading of the data that the data leaves open."""
    data = join(resampled(trials, 0.0, stride))
    structure = structure_of(data)

    def run(delay: float, reading: Structure) -> Model:
        return Identification(trials, delay, stride, reading, learner, np.random.default_rng(seed)).run()

    delay = guess_delay(data, structure.learned, structure.vocabulary(data))
    yield (first := run(delay, structure))
    if delay and _record(first).verdict in ("approximate", "poor"):
        yield run(0.0, structure)
    if not structure.motion.positions and data.is_uniform and stride == 1 and _record(first).verdict != "noise":
        # With no position and its rate to compare, only the equations tell a map from a flow.
        yield run(delay, structure._replace(motion=replace(structure.motion, stepping=Stepping(rule="euler"))))


def _record(model: Model) -> Record:
    assert model.record is not None
    return model.record


def _rank(model: Model) -> tuple[bool, float]:
    """Exact models by their size, others by held-out error. A delay or a map must clearly pay."""
    record = _record(model)
    if record.verdict == "exact":
        return False, len(record.constants)
    judged = [model.states[position] for position in model.rates] or model.states
    errors = np.log([record.held_out.errors[name] + 1e-300 for name in judged])
    return True, float(errors.mean()) + CLEARLY_BETTER * bool(model.delay) + 0.3 * (model.stepping.rule == "euler")
