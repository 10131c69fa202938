"""From trials to the table that is fitted, and all that is read from it without a model."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from scipy.ndimage import maximum_filter1d, minimum_filter1d

from eqlctl.arrays import Array
from eqlctl.data.trial import MAX_DELAY_STEPS, Trial
from eqlctl.errors import EqlctlError, listing
from eqlctl.learn.expression import Vocabulary
from eqlctl.learn.expression.prior import Prior
from eqlctl.learn.prepare.bounds import logged_bounds
from eqlctl.learn.prepare.delay import guess_delay
from eqlctl.learn.prepare.excitation import Follower, followers
from eqlctl.learn.prepare.kinematics import Motion, Pair, find_pairs, motion_of
from eqlctl.learn.prepare.plain import MOST_ROWS, generic_library, regression, tamed, vocabulary_of
from eqlctl.learn.prepare.scales import is_resolved, sensor_noise, thinned, time_scale, window_width
from eqlctl.learn.prepare.screening import Clip, screened
from eqlctl.learn.prepare.stops import find_stops
from eqlctl.learn.prepare.transitions import Transitions
from eqlctl.learn.prepare.turns import find_turns
from eqlctl.model.stepping import Stepping

MIN_STEPS, MAX_STEPS = 40, 100_000
UNIT_NORM = 0.002  # by which the norm of a quaternion that is logged to three places may miss 1
LARGEST = 1e100  # squares of larger values overflow
PIECE = 2000  # steps kept together when a log is too long to use whole
STEPS_PER_SCALE, LEAST_COARSE_STEPS = 8, 250  # finer steps than that only repeat each other
CLEAN = 1e-5  # of each state's deviation: with less noise, averaging would only blur
HORIZON_SCALES, HORIZON_STEPS = 1.6, (8, 100)  # long enough for a wrong force to show; the steps bound the work
STILL, STILL_NOISE = 0.02, 6.0  # of a state's deviation and of its noise: how far it gets in a horizon at rest
MOST_REST = 0.25  # steps at rest that are fitted, for each in motion
FOLDS, LEAST_BLOCKS = 5, 20  # every fifth block is held out


@dataclass(frozen=True, eq=False)
class Dataset:
    """Attributes:
    scale: the plant's time scale, in seconds. noise: (states,) that of each sensor, in `data`.
    stairs: (states,) the resolution of each sensor that is logged faster than its reading changes, or else 0.
    logged_bounds: (inputs, 2) a mask of the bounds that are only the extremes of a log.
    stops: a mask of the steps near each end stop. missed: one of those left out for their residual alone.
    reserved: one of the blocks that choose no term. It stays as it is when the data is read anew.
        fine: the data before any averaging. clips: where its readings were clipped. is_clipped: a mask of
            those steps, if they are valid in `data`.
    """

    data: Transitions
    scale: float
    noise: Array
    stairs: Array
    pairs: list[Pair]
    motion: Motion
    vocabulary: Vocabulary
    followers: tuple[Follower, ...]
    may_be_smooth: bool
    logged_bounds: Array
    stops: dict[str, Array]
    missed: Array
    reserved: Array
    fine: Transitions
    clips: tuple[Clip, ...]
    notes: tuple[str, ...]
    is_clipped: Array | bool = False

    @property
    def learned(self) -> list[int]:
        """The states whose rates are not known. If all are, one is still fitted, so that there is a fit to judge."""
        known = [*dict(self.motion.known), *self.data.signals.rotation_columns.ravel()]
        return [state for state in self.data.moving if state not in known] or self.data.moving[-1:]

    def is_all_joints(self, most: int) -> bool:
        """Whether every state is the position or the rate of a joint, and there are from two to `most` of them."""
        joints = self.motion.known
        return 2 <= len(joints) <= most and {rate for _, rate in joints} == set(self.learned) and not self.motion.turns

    @property
    def has_inputs(self) -> bool:
        return max(self.vocabulary.plain, default=0) >= self.data.states.shape[1]

    @property
    def is_too_coarse(self) -> bool:
        """Whether a state turns within a step or two, which cannot be told from an impact."""
        return self.scale < self.data.dt

    @cached_property
    def horizon(self) -> int:
        """The steps over which predictions are judged. The seconds are a round number, unless the steps bound it."""
        choices = np.outer(10.0 ** np.arange(-12, 13), [1, 2, 3, 5]).ravel()
        seconds = choices[np.abs(np.log(choices / (HORIZON_SCALES * self.scale))).argmin()]
        steps = np.clip(round(seconds / self.data.dt), *HORIZON_STEPS)
        return int(min(steps, self.data.usual_length, self.data.valid.sum() // FOLDS))

    @cached_property
    def widths(self) -> dict[int, int]:
        """The window that each state's difference quotient needs. A computed rate is blurred, which takes one too."""
        data, widths = self.data, {}
        for state in data.moving:
            least = 1 if state in data.measured else self.horizon // 3
            widths[state] = max(
                least, window_width(self.noise[state], data.quotients[data.valid, state], data.dt, self.horizon)
            )
        return widths

    @cached_property
    def believed(self) -> Array:
        """A mask of the steps that no check without a model has faulted."""
        return self.data.driven & ~np.any([*self.stops.values()], axis=0) & np.logical_not(self.is_clipped)

    @property
    def usable(self) -> Array:
        return self.believed & ~self.missed

    @property
    def held_out(self) -> Array:
        return self.believed & self.reserved

    @property
    def training(self) -> Array:
        return self.fitted & ~self.held_out

    @cached_property
    def fitted(self) -> Array:
        """The usable steps, with so few of those at rest that they cannot outvote the motion."""
        data, size = self.data, self.horizon + 1
        reach = maximum_filter1d(data.states, size, axis=0) - minimum_filter1d(data.states, size, axis=0)
        is_still = (reach <= STILL_NOISE * self.noise + STILL * data.spread)[:-1, data.measured].all(
            axis=1
        ) & self.usable
        moves = self.usable & ~is_still
        return moves | thinned(is_still, 2 * self.horizon, max(MIN_STEPS, int(MOST_REST * moves.sum())))

    @cached_property
    def prior(self) -> Prior:
        points = self.data.points()[:, self.believed]
        states, logged = len(self.data.signals.states), len(self.data.signals.logged)
        return Prior.of(
            points, self.vocabulary.angles, range(states, len(points)), range(logged, states), self.vocabulary.rotations
        )

    def reading(self, **changes: Any) -> "Dataset":
        """With fields of `data` changed, such as the inputs' `delay`."""
        return replace(self, data=replace(self.data, **changes))

    def stepped(self, stepping: Stepping) -> "Dataset":
        return replace(self, motion=replace(self.motion, stepping=stepping))

    def across_clips(self) -> "Dataset":
        """With the clipped steps valid, though still not believed, and with none left out for its residual."""
        old, fine = self.data, self.fine
        is_clipped = np.any([np.zeros_like(fine.valid), *(clip.steps for clip in self.clips)], axis=0)
        data = replace(fine, valid=fine.valid | is_clipped, delay=old.delay, is_smooth=old.is_smooth)
        data = data.coarsened(old.dt) if old.groups else data
        steps = (np.searchsorted(old.time, (data.time[1:] + data.time[:-1]) / 2) - 1).clip(0, len(old.valid) - 1)
        stops = {place: near[steps] for place, near in self.stops.items()}
        clipped = np.diff(np.interp(data.time, fine.time, np.cumsum(np.append(0, is_clipped)))) > 0
        missed, reserved = np.zeros_like(data.valid), self.reserved[steps]
        return replace(self, data=data, stops=stops, missed=missed, reserved=reserved, is_clipped=clipped)

    def without_stops(self, misses: dict[int, Array]) -> "Dataset":
        """Given what a fit cannot explain of some rates."""
        found, width = self, max(1, self.horizon // FOLDS)
        for pair in (each for each in self.pairs if each.rate in misses and not self.is_too_coarse):
            for place, near in find_stops(self.data, pair, misses[pair.rate], self.noise[pair.position], width):
                if (found.believed & ~near).sum() >= MIN_STEPS and (found.held_out & ~near).any():
                    found = replace(found, stops=found.stops | {place: near | found.stops.get(place, False)})
        return found


def prepare(trials: list[Trial], delay: float | None = None) -> Dataset:
    """Without a `delay`, the likeliest is taken."""
    notes = list(dict.fromkeys(note for trial in trials for note in trial.notes))
    clips: list[Clip] = []
    data = fine = _believed(trials, notes, clips)
    noise, lasting, stairs = sensor_noise(data)
    scale, following = time_scale(data, noise), tuple(followers(data, noise))

    # Coarse steps must resolve the motion, and leave enough of them in each stretch and in all.
    span = min(scale / data.dt, data.usual_length / FOLDS)
    stride = min(span / STEPS_PER_SCALE, data.valid.sum() / LEAST_COARSE_STEPS)
    while stride >= 3 and not data.groups and (noise > CLEAN * data.spread)[data.measured].any():
        coarse, stride = data.coarsened(stride * data.dt), stride / 2
        if is_resolved(coarse, less := noise / np.sqrt(np.maximum(coarse.stride / lasting, 1))):
            data, noise = coarse, less
            notes.append(f"Averaged the samples in groups of {data.stride}, which still resolves the motion.")

    width = int(np.clip(scale / data.dt, 1, min(data.usual_length, HORIZON_STEPS[1])))
    pairs, turns = find_pairs(data, width, noise), find_turns(data, width)
    redundant = [each.column for each in following if each.is_wholly and each.column > max(each.leaders, default=0)]
    rates = [*(pair.rate for pair in pairs), *(column for turn in turns for column in turn.spin)]
    vocabulary, motion = vocabulary_of(data, rates, redundant), motion_of(data, pairs, turns)
    # Along a trajectory, a unit within a unit is nearly always a stand-in for something else.
    vocabulary.nests, vocabulary.inputs = False, set(range(data.states.shape[1], vocabulary.width))
    vocabulary.wrapped = {a for a in vocabulary.angles for t in trials if np.abs(np.diff(t.states[:, a])).max() > np.pi}
    # A curve through the samples needs several of them.
    is_smooth = bool(data.usual_length > FOLDS and data.inputs.may_be_smooth.any())
    masks = np.zeros_like(data.valid), data.valid
    dataset = Dataset(
        data,
        scale,
        noise,
        stairs,
        pairs,
        motion,
        vocabulary,
        following,
        is_smooth,
        logged_bounds(trials),
        {},
        *masks,
        fine,
        tuple(clips),
        tuple(notes),
    )
    if delay is None and dataset.has_inputs:
        delay = guess_delay(data, dataset.learned, vocabulary, max(dataset.widths[state] for state in dataset.learned))
    if delay and delay > MAX_DELAY_STEPS * data.logged_dt * (1 + 1e-6):
        raise EqlctlError(f"a delay of {delay:g} s is over {MAX_DELAY_STEPS} steps of these trials; log more slowly")
    dataset = dataset.reading(delay=delay or 0.0)
    _require_enough(int(dataset.believed.sum()), MIN_STEPS // 2)
    dataset = dataset.without_stops(_plain_misses(dataset)) if pairs else dataset
    count = int(dataset.believed.sum())
    block = min(max(count // LEAST_BLOCKS, dataset.horizon), 4 * dataset.horizon, count // FOLDS)
    return replace(dataset, reserved=(np.cumsum(dataset.believed) - 1) // block % FOLDS == FOLDS // 2)


def _believed(trials: list[Trial], notes: list[str], clips: list[Clip]) -> Transitions:
    _require_enough(sum(len(trial.inputs) for trial in trials))
    data = Transitions.of(_within_limit(trials, notes))
    if not np.abs(np.append(data.states, data.inputs.values)).max() < LARGEST:
        raise EqlctlError("the data's values are too large to fit; rescale them")
    data = screened(data, notes, clips)
    _require_enough(int(data.valid.sum()))
    if not data.measured:
        raise EqlctlError(f"nothing moves: {listing(data.signals.states)} never change within a trial")
    idle = [name for column, name in enumerate(data.signals.variables) if column not in data.varying]
    notes += [f"{name} never varies, so its effect could not be learned." for name in idle]
    for first in range(len(data.signals.states) - 3):
        four = slice(first, first + 4)
        is_unit = np.abs(np.linalg.norm(data.states[:, four], axis=1) - 1).max() < UNIT_NORM
        if is_unit and not data.signals.is_rotation[four].any() and set(range(first, first + 4)) <= set(data.moving):
            notes.append(f"{listing(data.signals.states[four])} may be a quaternion. If so, declare them in rotations.")
    return data


def _plain_misses(dataset: Dataset) -> dict[int, Array]:
    """What a generic library cannot explain of each rate, whether it tries for the largest changes or not."""
    data, rates = dataset.data, [pair.rate for pair in dataset.pairs]
    rows = np.flatnonzero(data.driven)[:: 1 + data.driven.sum() // MOST_ROWS]
    library = generic_library(dataset.vocabulary, data.points(), len(rows), dataset.vocabulary.width)
    targets = data.quotients.T[rates]
    plain, robust = (
        targets - regression(library[:, rows], each) @ library for each in (targets[:, rows], tamed(targets[:, rows]))
    )
    return dict(zip(rates, np.where(np.abs(plain) < np.abs(robust), plain, robust)))


def _within_limit(trials: list[Trial], notes: list[str]) -> list[Trial]:
    """All of the trials, or evenly spread pieces of them."""
    total = sum(len(trial.inputs) for trial in trials)
    if total <= MAX_STEPS:
        return trials
    pieces = [(trial, start) for trial in trials for start in range(0, len(trial.inputs), PIECE)]
    chosen = (
        pieces[index] for index in np.linspace(0, len(pieces) - 1, len(pieces) * MAX_STEPS // total + 1, dtype=int)
    )
    used = [
        Trial(t.time[a:][: PIECE + 1], t.states[a:][: PIECE + 1], t.inputs[a:][:PIECE], t.signals) for t, a in chosen
    ]
    notes.append(f"Used {sum(len(trial.time) for trial in used)} of {total + len(trials)} rows, evenly spread.")
    return used


def _require_enough(steps: int, least: int = MIN_STEPS) -> None:
    if steps < least:
        raise EqlctlError(f"too little data: {steps} usable steps, and at least {least} are needed; record for longer")
