"""Whether a state stopped where its readings were clipped, or only its sensor did."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from eqlctl.arrays import stretches
from eqlctl.data.trial import Trial
from eqlctl.learn.prepare.dataset import Dataset
from eqlctl.learn.prepare.screening import Clip
from eqlctl.learn.search.stores import BAND_NOISE, dwellers
from eqlctl.model.model import Model

AFTER = 3  # samples after a clip, over which the two accounts are compared
MOST_CLIPS, LONGEST = 20, 500  # that are simulated, and their steps
CLEARLY = 2.0  # times the miss


def with_bound(model: Model, state: int, side: int, level: float) -> Model:
    """One that was read off the data, and not fitted."""
    form, name = model.form.bounded(model.states[state], side, [*model.parameters, *model.signals.variables])
    return replace(model, form=form, estimates=model.estimates.with_exact(name, level))


def for_refit(model: Model, dataset: Dataset) -> tuple[Model, list[tuple[int, int, float]]]:
    """The model with only those bounds on measured states that a fit could move, and the others that still hold.

    Those are the ones that these trials do not reach. Where they are clipped, a bound is read off anew.
    """
    dwells, data, kept = {(state, side): level for state, side, level in dwellers(dataset)}, dataset.data, []
    for state, side in np.argwhere(np.isfinite(model.bound_rows.T[: len(model.signals.logged)])).tolist():
        name, level = model.states[state], float(model.bound_rows[side, state])
        key = model.form.bounds[name][side]
        assert key
        if (state, side) in dwells:
            model = replace(model, estimates=model.estimates.changed({key: dwells[state, side]}))
            continue
        ends = tuple(None if each == key else each for each in model.form.bounds[name])
        bounds = {each: names for each, names in (model.form.bounds | {name: ends}).items() if any(names)}
        model = replace(model, form=model.form.replace(bounds=bounds), estimates=model.estimates.without(key))
        beyond = ((data.states[:, state] - level) * (2 * side - 1)).max() - BAND_NOISE * dataset.noise[state]
        if beyond <= 0 and not any(clip[:2] == (state, side) for clip in dataset.clips):
            kept.append((state, side, level))
    return model, kept


def with_clips_as_bounds(model: Model, trials: Sequence[Trial], clips: Sequence[Clip]) -> Model:
    """Behind a clipped sensor a state goes on, and so comes back later than one that was stopped.

    Unless the trials clearly show that, it is a bound. A position's would be an end stop, which also stops its rate.
    """
    for state, side, level, _ in (clip for clip in clips if not model.is_position[clip.state]):
        if np.isinf(model.bound_rows[side, state]):
            stopped = with_bound(model, state, side, level)
            misses = np.reshape(_misses([stopped, model], model.with_all_states(trials), state, level), (-1, 2))
            if misses.size and np.median(misses[:, 0]) <= CLEARLY * np.median(misses[:, 1]):
                model = stopped
    return model


def _misses(models: list[Model], trials: Sequence[Trial], state: int, level: float) -> list[float]:
    """For each clip and each model, by how much a simulation through it misses the samples that follow."""
    found: list[float] = []
    for trial in trials:
        inputs, seconds, readings = trial.acting_inputs(models[0].delay), np.diff(trial.time), trial.states[:, state]
        for start, stop in stretches(readings == level):
            if start and stop + AFTER <= len(readings) and stop - start < LONGEST and len(found) < 2 * MOST_CLIPS:
                for model in models:
                    path = [trial.states[start - 1]]
                    for step in range(start - 1, stop + AFTER - 1):
                        path.append(model.step(path[-1], inputs[step], seconds[step]))
                    misses = np.array(path)[-AFTER:, state] - readings[stop : stop + AFTER]
                    found.append(float(np.nan_to_num(np.abs(misses).mean(), nan=np.inf)))
    return found
