"""Constants by name from equations that the user gives, and a controller that tracks them as the machine changes."""

from time import perf_counter
from typing import Any

import numpy as np
import rigs
from plants import Plant

import eqlctl
from eqlctl.arrays import wrap

_PUSH, _DETERMINANT = "(force - friction + m*l*w**2*sin(a))", "(4*(M + m)/3 - m*cos(a)**2)"
CART = {
    "v": f"(4*{_PUSH}/3 - m*9.81*sin(a)*cos(a))/{_DETERMINANT}",
    "w": f"((M + m)*9.81*sin(a) - cos(a)*{_PUSH})/(l*{_DETERMINANT})",
}
TRUTH, FRICTION = {"M": 1.0, "m": 0.3, "l": 0.3}, "0.8*v + 0.5*tanh(20*v)"
CHANGE, GRACE, JUDGED = 6.0, 3.0, 6.0  # seconds: before the machine changes, after it, and then measured


def cart(values: dict[str, float], friction: str = FRICTION) -> eqlctl.Model:
    rates = {"x": "v", "a": "w"} | {state: rate.replace("friction", f"({friction})") for state, rate in CART.items()}
    return eqlctl.Model.from_equations(rates, inputs={"force": (-10, 10)}, dt=0.02, angles=["a"], parameters=values)


def trials_of(truth: eqlctl.Model, rest: Any, limits: Any, noise: float, seed: int) -> list[eqlctl.Trial]:
    """`noise` is a share of 1 m, 1 rad, 2 m/s and 3 rad/s."""
    rates = {state: str(rate) for state, rate in truth.equations.items()}
    plant = Plant(rates, dict(zip(truth.inputs, truth.signals.input_bounds)), rest, (), truth.angles)
    return eqlctl.collect(rigs.RigEnv(rigs.Rig(plant, limits, _sizes(truth)), seed, noise), limits=limits, seed=seed)


def _sizes(model: eqlctl.Model) -> tuple[float, ...]:
    return tuple({"v": 2.0, "w": 3.0}.get(name, 1.0) for name in model.states)


def constants(method: str, seed: int) -> dict[str, Any]:
    trials, identify = trials_of(cart(TRUTH), (0, np.pi, 0, 0), {"x": (-2.2, 2.2)}, 0.01, seed), eqlctl.identify
    began = perf_counter()
    model = identify(trials, known=CART, find=["friction"], method=method, seed=seed)
    assert model.record
    found = {"s": perf_counter() - began, "noise": model.record.verdict == "noise", "model": str(model)}
    found["terms"] = sorted(model.parameters) == sorted(
        [*TRUTH, "friction__v", "friction__tanh_v", "friction__inside_tanh__v"]
    )
    for name, value in TRUTH.items():
        miss = (model.parameters[name] - value) / model.standard_errors[name]
        found |= {f"{name} held": abs(miss) < 1.96, f"{name} error %": 100 * model.standard_errors[name] / value}
    return found


def _pendulum(gain: float) -> eqlctl.Model:
    rates = {"a": "w", "w": f"{gain}*u - 9.81*sin(a) - 0.3*w"}
    return eqlctl.Model.from_equations(rates, inputs={"u": (-3, 3)}, dt=0.02, angles=["a"])


def _crane(payload: float) -> eqlctl.Model:
    return cart({"M": 1.0, "m": payload, "l": 0.6}, "0.5*v")


def _course(time: float) -> float:
    return float(0.5 * np.sin(1.3 * time) + 0.3 * np.sin(2.1 * time))


def _slow_course(time: float) -> float:
    """Slow enough for the force's bounds, with either payload."""
    return _course(0.6 * time)


# The machine before and after, where it rests, its limits, and its target, of which the first state is judged.
MACHINES: dict[str, tuple[Any, ...]] = {
    "crane": (lambda: (_crane(1.0), _crane(2.0)), (0, np.pi, 0, 0), {"x": (-2.0, 2.0)}, {"x": _slow_course}),
    "pendulum": (lambda: (_pendulum(4.5), _pendulum(3.0)), (0, 0), {}, {"a": _course}),
}
WEIGHTS = {"crane": {"x": 1000.0}}  # by default it trades the course for less swing, whatever its model


def tracked(
    policy: eqlctl.MPC, before: eqlctl.Model, after: eqlctl.Model, rest: Any, noise: float, seed: int
) -> dict[str, float]:
    """The RMS distance from the course once the grace is over, and the median step's time."""
    rng, state, misses, times, alarms = np.random.default_rng(seed), np.array(rest, dtype=float), [], [], []
    course: Any = policy.target[before.states[0]]
    for time in np.arange(0, CHANGE + GRACE + JUDGED, before.dt):
        misses.append((state[0] - course(time)) * (time >= CHANGE + GRACE))
        seen = rng.normal(state, noise * np.array(_sizes(before)))
        action = policy(np.where(before.signals.is_angle, wrap(seen), seen))
        assert policy.last
        times.append(policy.last.time)
        alarms.append(policy.last.status == "mismatch")
        for _ in range(2):
            state = (before if time < CHANGE else after).step(state, action, before.dt / 2)
    error = np.sqrt(np.sum(np.square(misses)) * before.dt / JUDGED)
    return {"error": error, "step": float(np.median(times)), "mismatch": before.dt * sum(alarms)}


def adapting(machine: str, noise: float, seed: int) -> dict[str, Any]:
    """On a model that was learned, with no equations given, before the change."""
    make, rest, limits, target = MACHINES[machine]
    before, after = make()
    model = eqlctl.identify(trials_of(before, rest, limits, noise, seed), seed=seed)
    # The controller that is given the new truth gets the same terms and weights, refitted to the new machine.
    informed = model.refit(trials_of(after, rest, limits, 0.0, seed))
    informed = model.with_parameters(**informed.parameters)

    def run(model: eqlctl.Model, first: eqlctl.Model, then: eqlctl.Model, adapt: bool) -> dict[str, float]:
        policy = eqlctl.MPC(model, target=target, limits=limits, weights=WEIGHTS.get(machine), adapt=adapt)
        return tracked(policy, first, then, rest, noise, seed)

    best, fixed, adapted = (
        run(informed, after, after, False),
        run(model, before, after, False),
        run(model, before, after, True),
    )
    plain, idle = run(model, before, before, False), run(model, before, before, True)
    return {
        "informed error": best["error"],
        "fixed / informed": fixed["error"] / best["error"],
        "adapted / informed": adapted["error"] / best["error"],
        "mismatch s": adapted["mismatch"],
        "unchanged: error": idle["error"] / plain["error"],
        "unchanged: step": idle["step"] / plain["step"],
    }
