"""Random plants with faults, and healthy ones that are far from their models, in Python and in C."""

import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import compiled
import jobs
import numpy as np
import sympy

import eqlctl
from eqlctl.arrays import Array
from eqlctl.model.stepping import rk4

FAULTS = ("sensor frozen", "sensor silent", "sensor at zero", "sensor loose", "motor dead", "motor reversed")
FLAWS = ("noise", "load", "pushes", "stiction", "play")
SWITCH, STEPS = 250, 600  # the step at which the second target is set, and the last
SUBSTEPS = 2
COUNTS = 1000  # of an encoder, in a state's size


class Setting(NamedTuple):
    """How the first state is sensed: with `noise` as a share of its size, in counts, and with or without its rate."""

    job: jobs.Job
    model: eqlctl.Model
    noise: float
    is_counted: bool
    observes: tuple[str, ...]


class Run(NamedTuple):
    """A value for each step. `is_outside` is of the true state."""

    statuses: list[str]
    stopped: Array
    is_outside: Array
    actions: Array
    path: Array


class Machine:
    """The true plant. Each constant is `off` by that share, and the other flaws are shares of the input's half-range.

    Friction holds the first state's rate at zero, and play is a gap between the input and what it drives.
    """

    def __init__(self, setting: Setting, rng: np.random.Generator, off: float = 0.0, **flaws: float) -> None:
        model = setting.model
        values = {name: value * (1 + off * rng.choice([-1, 1])) for name, value in model.parameters.items()}
        equations = model.with_parameters(**values).equations
        self._rates = sympy.lambdify(
            [list(map(sympy.Symbol, model.signals.variables))], list(equations.values()), "math"
        )
        ((self.low, self.high),) = model.signals.input_bounds
        self._flaws = {name: share * (self.high - self.low) / 2 for name, share in flaws.items()}
        self._dt = model.dt
        self._driven = 0.0
        self.state = np.array(setting.job.rig.plant.rest, dtype=float)

    def step(self, action: float, load: float = 0.0) -> None:
        dead, play, friction = (self._flaws.get(name, 0.0) for name in ("dead_zone", "play", "friction"))
        self._driven = min(max(self._driven, action - play), action + play)
        force = self._driven - min(max(self._driven, -dead), dead) + load

        def rates(state: Array) -> Array:
            return np.array(self._rates([*state.clip(-1e6, 1e6).tolist(), force]))

        seconds = self._dt / SUBSTEPS
        for _ in range(SUBSTEPS):
            before = self.state
            self.state = rk4(rates, before, seconds, None)
            if friction and len(before) == 2:
                grip = seconds * abs(self._rates([*before, friction])[1] - self._rates([*before, 0.0])[1])
                if abs(self.state[1]) <= grip:
                    self.state = np.array([before[0], 0.0])
                else:
                    self.state[1] -= np.copysign(grip, self.state[1])


def setting_of(kind: str, seed: int) -> Setting:
    rng = np.random.default_rng([seed, list(jobs.KINDS).index(kind), 1])
    job = jobs.drawn(kind, rng)
    model = job.rig.plant.model(job.rig.dt)
    noise, is_counted = [(0.0, False), (0.0, True), (0.003, True), (0.01, False)][rng.integers(4)]
    return Setting(job, model, noise, is_counted, model.states[: rng.integers(1, len(model.states) + 1)])


def policy_for(setting: Setting, language: str) -> Any:
    job = setting.job
    target = {job.name: job.targets[0]}
    policy = eqlctl.MPC(setting.model, target=target, limits=job.rig.limits, observes=setting.observes)
    if language == "Python":
        return policy
    with tempfile.TemporaryDirectory() as folder:
        eqlctl.export_c(policy, folder, start=dict(zip(setting.model.states, job.rig.plant.rest)))
        return compiled.CompiledPolicy(setting.model, compiled.build(Path(folder), "-O0"))


def run(
    setting: Setting,
    policy: Any,
    machine: Machine,
    rng: np.random.Generator,
    fault: str = "",
    onset: int = STEPS,
    event: Callable[[int], float] = lambda step: 0.0,
) -> Run:
    """`event` is called before each step, and gives the load."""
    job = setting.job
    sizes = np.array(job.rig.sizes[: len(setting.observes)])
    low, high = job.rig.limits[job.name]
    policy.reset()
    rows = []
    last = 0.0
    sensed = machine.state
    for step in range(STEPS):
        if step in (0, SWITCH):
            _aim(policy, job.name, job.targets[step == SWITCH])
        active = fault if step >= onset else ""
        # A sensor that has come loose stays where it was, with its noise.
        sensed = np.append(sensed[0] if active == "sensor loose" else machine.state[0], machine.state[1 : len(sizes)])
        readings = rng.normal(sensed, setting.noise * sizes)
        if setting.is_counted:
            readings = np.round(readings / sizes * COUNTS) * sizes / COUNTS
        last = {"sensor frozen": last, "sensor silent": np.nan, "sensor at zero": 0.0}.get(active, readings[0])
        action = float(policy([last, *readings[1:]])[0])
        position = machine.state[0]
        rows.append((policy.last.status, policy.last.stopped, not low <= position <= high, action, position))
        machine.step({"motor dead": 0.0, "motor reversed": -action}.get(active, action), event(step))
    statuses, *columns = zip(*rows)
    return Run(list(statuses), *map(np.array, columns))


def _aim(policy: Any, name: str, value: float) -> None:
    if isinstance(policy, eqlctl.MPC):
        policy.target = {name: value}
    else:
        policy.set_target([value])


def faulty_run(setting: Setting, policy: Any, fault: str, seed: int) -> tuple[Run, int]:
    """The fault begins at rest before the second target is set, or in the move to it. Gives its first step too."""
    rng = np.random.default_rng([seed, FAULTS.index(fault)])
    onset = SWITCH + int(rng.choice([-rng.integers(1, 60), rng.integers(1, 25)]))
    return run(setting, policy, Machine(setting, rng, off=0.05), rng, fault, onset), onset


def is_beyond_saving(kind: str, fault: str, found: Run) -> bool:
    """With a dead motor no input matters, and a pole that is not seen falls under any. Nor can a load be held up by a
    motor that can only push it down.
    """
    is_helpless = fault == "motor dead" or kind == "pole" or (kind, fault) == ("hoist", "motor reversed")
    return is_helpless and (kind, fault) != ("pole", "motor reversed") and bool(found.is_outside.any())


def faults(language: str, kind: str, seed: int) -> dict[str, Any]:
    """A flag for each fault. One that no input could save is left out of `in time` and `stays within`."""
    setting = setting_of(kind, seed)
    policy = policy_for(setting, language)
    flags: dict[str, list[bool]] = {
        "in time": [],
        "stays within": [],
        "stopped": [],
        "never ok again": [],
        "savable": [],
    }
    for fault in FAULTS:
        found, onset = faulty_run(setting, policy, fault, seed)
        stop = int(np.append(found.stopped, True).argmax())
        alarm = onset + [*found.statuses[onset:], "mismatch"].index("mismatch")
        flags["stopped"].append(onset <= stop < STEPS)
        flags["never ok again"].append("ok" not in found.statuses[alarm:])
        flags["savable"].append(not is_beyond_saving(kind, fault, found))
        if flags["savable"][-1]:
            flags["in time"].append(onset <= stop < STEPS and not found.is_outside[: stop + 1].any())
        if flags["savable"][-1] and kind != "pole":  # once stopped, it falls
            flags["stays within"].append(not found.is_outside.any())
    return flags


def flawed_run(setting: Setting, policy: Any, flaw: str, seed: int) -> Run:
    """Every constant is 10% off, besides the flaw."""
    rng = np.random.default_rng([seed, FLAWS.index(flaw), 1])
    flaws = {
        "stiction": {"friction": rng.uniform(0.05, 0.25), "dead_zone": rng.uniform(0, 0.1)},
        "play": {"play": rng.uniform(0.03, 0.1), "dead_zone": rng.uniform(0.05, 0.15)},
    }
    machine = Machine(setting, rng, off=0.1, **flaws.get(flaw, {}))
    # An input that only pushes one way can make up for a loss, but not for a gain.
    load = 0.15 * rng.choice([-machine.low or -machine.high, -machine.high])
    times = rng.integers(50, STEPS - 150, 3).tolist()

    def event(step: int) -> float:
        if flaw == "pushes" and step in times:
            machine.state[-1] += rng.uniform(-0.25, 0.25) * setting.job.rig.sizes[-1]
        return load if flaw == "load" and step >= times[0] else 0.0

    return run(setting._replace(noise=0.03) if flaw == "noise" else setting, policy, machine, rng, event=event)


def healthy(language: str, kind: str, seed: int) -> dict[str, Any]:
    """A flag for each flaw."""
    setting = setting_of(kind, seed)
    policy = policy_for(setting, language)
    runs = [flawed_run(setting, policy, flaw, seed) for flaw in FLAWS]
    return {
        "no stop": [not each.stopped.any() for each in runs],
        "ends ok": [each.statuses[-1] == "ok" for each in runs],
        "mismatch %": 100 * np.mean([each.statuses.count("mismatch") / STEPS for each in runs]),
    }
