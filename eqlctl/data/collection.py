"""Random trials from a Gymnasium env."""

import tempfile
import uuid
from collections.abc import Callable, Sequence
from functools import partial
from itertools import count
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np

from eqlctl.arrays import Array
from eqlctl.data.description import describe
from eqlctl.data.exploring.declared import joined_limits
from eqlctl.data.exploring.excitation import Explorer, Stabilised, Unguarded
from eqlctl.data.exploring.guard import Guard, View
from eqlctl.data.exploring.steering import Steering
from eqlctl.data.inference import with_inferred_names
from eqlctl.data.limits import Limits, narrowed
from eqlctl.data.neutral import Rest, after_the_end
from eqlctl.data.rates import with_rates
from eqlctl.data.rotations import Rotations, is_rotation
from eqlctl.data.signals import Neutral, Signals, as_names, float32_bounds, rate_names
from eqlctl.data.storage import save_trials
from eqlctl.data.trial import Trial
from eqlctl.data.wrappers import Tap
from eqlctl.errors import EqlctlError, listing, require_positive, require_whole

MAX_STEPS = 10_000_000


def collect(
    env: gym.Env,
    *,
    trials: int = 2,
    seconds: float = 10.0,
    seed: int = 0,
    observes: Sequence[str | None] | None = None,
    angles: Sequence[str] = (),
    rotations: Rotations = (),
    disturbances: Sequence[str] = (),
    dt: float | None = None,
    action_values: Sequence[float] | None = None,
    order: int | None = None,
    limits: Limits | None = None,
    policy: Callable[[Any], Any] | None = None,
    neutral: Neutral | None = None,
    excitation: float = 1.0,
) -> list[Trial]:
    """Drive `env` with random actions: over their whole range, or from small ones upward if it has limits to keep.

    Each trial ends on a neutral input. So does a limit that is about to break, an error or Ctrl-C: the exception then
    has what was recorded as `.trials`, and a note that names a file with a copy.

    Args:
        trials: how many to record. An episode that ends early is followed by another, until the time is used.
        seconds: the length of each.
        observes: names each observation entry: "x", "cos(theta)", "sin(theta)", or None to skip it.
            Without it, what is unambiguous is inferred and printed.
        angles: the directly observed states that are periodic.
        rotations: each four states (w, x, y, z) that are a unit quaternion, body to world.
        disturbances: the observed entries that act on the machine from outside.
        dt: seconds per step, wrappers included, if the env has no `dt`.
        action_values: for Discrete actions, the input that each stands for.
        order: 2 if the env observes positions alone; `<name>_dot` states then follow them. By default the env's, or 1.
        limits: state or input name → (low, high); None leaves a side open. The env's own are kept too, except
            those that are named here.
        policy: observation → action, a stabiliser to which the excitation is added.
        neutral: input name → its safe value, or the name of the state for which it is a set-point. Trials explore about
            it and end on it. By default it is the env's own, or else the value nearest to zero.
        excitation: a cap on the random part of each input, as a share of its half-range, and on the random moves.

    Examples:
        >>> env = gym.make("Pendulum-v1")
        >>> (trial,) = eqlctl.collect(env, trials=1, seconds=2, observes=["cos(theta)", "sin(theta)", "omega"])
        >>> trial.signals.states, trial.states.shape, trial.inputs.shape
        (('theta', 'omega'), (41, 2), (40, 1))
    """
    require_whole(1, trials=trials)
    require_whole(0, seed=seed)
    require_positive(seconds=seconds, excitation=excitation)
    if excitation > 1:
        raise EqlctlError(f"excitation is a share of each input's half-range, so at most 1, not {excitation!r}")
    if not (policy is None or callable(policy)):
        raise EqlctlError(f"policy must be a function from an observation to an action, not {policy!r}")
    described = partial(describe, env, observes, angles, action_values, rotations=rotations)
    signals = described(order).with_neutral({} if neutral is None else neutral)
    tap = Tap(env, dt)
    if not 1 <= (steps := trials * round(seconds / tap.dt)) <= MAX_STEPS:
        raise EqlctlError(
            f"{trials} trials of {seconds:g} s are {steps} steps of {tap.dt:g} s; collect takes from 1 to {MAX_STEPS}"
        )
    disturbances = tuple(dict.fromkeys(as_names(disturbances)))
    # A wrong name is refused before anything moves.
    described(1).with_disturbances(dict.fromkeys(disturbances, (0, 0)))
    recorder = _Recorder(tap, signals, {} if limits is None else limits, excitation)

    def recorded() -> list[Trial]:
        named = described(1, tap)
        # Wrappers may have cost a signal its name since.
        names = dict(zip(signals.sensors.states + signals.inputs, named.variables))
        safe_inputs = [(names[name], names.get(str(value), value)) for name, value in signals.safe_inputs]
        found = recorder.trials(named.replace(input_bounds=recorder.signals.input_bounds, safe_inputs=safe_inputs))
        return _with_disturbances(found, disturbances) if disturbances else found

    try:
        with tap, recorder.rest.on_failure():
            recorder.run(policy, trials, seconds, np.random.default_rng(seed))
        collected = recorded()
        if collected and collected[0].signals.observes is None:
            collected = with_inferred_names(collected)
        return _differenced(collected) if signals.derived else collected
    except BaseException as error:
        del tap.inner[-1:], tap.outer[-1:]  # the last observation may be the cause
        _rescue(_differenced(recorded()) if signals.derived else recorded(), error)
        raise


class _Recorder:
    """Attributes:
    signals: with the inputs' bounds narrowed to their limits.
    rest: the neutral input.
    """

    def __init__(self, tap: Tap, signals: Signals, limits: Limits, excitation: float) -> None:
        own, outer = joined_limits(tap.env, signals, limits)
        self.signals = narrowed(signals, outer)
        self.rest = Rest(tap.env, self.signals)
        self._tap = tap
        self._excitation = excitation
        self._episodes: list[tuple[list[Array], list[Array]]] = []
        self._has_own = bool(own.limits)
        self._guard = Guard([own] * self._has_own + [View(signals, outer)])
        self._explorer: Explorer | None = None

    def run(self, policy: Callable[[Any], Any] | None, trials: int, seconds: float, rng: np.random.Generator) -> None:
        """The length of a step is only known after the first."""
        spent = 0

        def allowed() -> int:
            steps = max(1, round(seconds / self._tap.dt))
            return min(steps, trials * steps - spent)

        while allowed() > 0:
            observation = self._reset(int(rng.integers(2**31)))
            self._explorer = self._explorer or self._explorer_for(policy, trials * allowed(), rng)
            spent += self._episode(self._explorer, observation, allowed)

    def _reset(self, seed: int) -> Any:
        """The first observation that holds a reading."""
        tap = self._tap
        observation = tap.reset(seed)
        self.rest.note(tap.first_reading(observation))
        for _ in range(tap.empty_observations):
            observation = tap.step(self.rest.action)[0]
        return observation

    def _episode(self, explorer: Explorer, observation: Any, allowed: Callable[[], int]) -> int:
        """Record one, and give the steps that it took."""
        tap, signals = self._tap, self.signals
        bounds = float32_bounds(*np.transpose(signals.input_bounds))
        time_limit = getattr(tap.env.spec, "max_episode_steps", None)
        entries = [_entries(signals, observation, 0)]
        inputs: list[Array] = []
        self._episodes.append((entries, inputs))
        self._guard.begin(self._views(observation))
        applied = self.rest.inputs
        explorer.begin(min(allowed(), time_limit or allowed()), applied)
        for step in count(1):
            is_last = step in (allowed(), time_limit)
            action = self.rest.action if is_last else signals.action(explorer(observation, applied), bounds)
            applied = signals.inputs_of(action)
            observation, is_cut_short = tap.step(action)
            self.rest.note(observation)
            after = _entries(signals, observation, step)
            if not is_cut_short:
                inputs.append(applied)
                entries.append(after)
            self._guard.update(self._views(observation), tap.dt)
            if tap.has_ended or step >= allowed():
                break
        if not is_last:
            after_the_end(self.rest.send)
        return step

    def _views(self, observation: Any) -> list[Any]:
        return [self._tap.innermost] * self._has_own + [observation]

    def _explorer_for(self, policy: Callable[[Any], Any] | None, budget: int, rng: np.random.Generator) -> Explorer:
        if policy is not None:
            return Stabilised(policy, self.signals, self._guard, self._tap, rng, budget, self._excitation)
        if self._guard.is_limited.any():
            return Steering(self.signals, self._guard, self._tap, rng, budget, self._excitation)
        return Unguarded(self.signals, self._tap, rng, self._excitation)

    def trials(self, signals: Signals) -> list[Trial]:
        return [
            Trial(
                np.arange(len(entries)) * self._tap.dt,
                signals.sensors.read(np.array(entries)),
                np.array(inputs[: len(entries) - 1]),
                signals,
            )
            for entries, inputs in self._episodes
            if len(entries) > 1
        ]


def _entries(signals: Signals, observation: Any, step: int) -> Array:
    entries, labels = signals.flatten(observation), signals.sensors.observes
    if len(entries) != len(labels):
        raise EqlctlError(f"the env gave an observation of {len(entries)} entries, not {len(labels)}")
    for label, value in zip(labels, entries):
        if label is not None and not np.isfinite(value):
            raise EqlctlError(f"the env's observation is not finite: {label!r} is {value} at step {step}")
    for names in signals.rotations:
        if not is_rotation(entries[[labels.index(name) for name in names]]):
            raise EqlctlError(f"{listing(names)} is no unit quaternion at step {step}")
    return entries


def _with_disturbances(trials: list[Trial], names: Sequence[str]) -> list[Trial]:
    """With these states as the last inputs."""
    found = []
    for trial in trials:
        columns = [trial.signals.states.index(name) for name in names]
        values = trial.states[:-1, columns]
        signals = trial.signals.with_disturbances(dict(zip(names, zip(values.min(0), values.max(0)))))
        found.append(Trial(trial.time, np.delete(trial.states, columns, 1), np.hstack([trial.inputs, values]), signals))
    return found


def _differenced(trials: list[Trial]) -> list[Trial]:
    """With the rate of each state after them. A rate needs three samples."""
    found = []
    for trial in (each for each in trials if len(each.time) > 2):
        own, rates = trial.signals, rate_names(trial.signals.states, 2)
        signals = own.replace(states=own.states + rates, derived=rates, observes=own.sensors.observes)
        found.append(
            Trial(trial.time, with_rates(trial.time, trial.states, own.is_angle), trial.inputs, signals, trial.notes)
        )
    return found


def _rescue(trials: list[Trial], error: BaseException) -> None:
    """A script that does not catch the exception would otherwise take its trials with it."""
    vars(error)["trials"] = trials
    if trials:
        path = Path(tempfile.gettempdir()) / f"eqlctl-trials-{uuid.uuid4().hex[:8]}.npz"
        try:
            save_trials(trials, path)
            error.add_note(f"The {sum(trial.seconds for trial in trials):.3g} s recorded so far are saved in {path}.")
        except EqlctlError as failure:
            error.add_note(f"The trials so far are only in this exception's `trials`: {failure}.")
