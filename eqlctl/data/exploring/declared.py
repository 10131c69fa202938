"""The limits that an env declares, joined with the user's."""

from collections.abc import Mapping
from itertools import compress

import gymnasium as gym
import numpy as np

from eqlctl.data.actions import outer_inputs
from eqlctl.data.description import observed
from eqlctl.data.exploring.guard import View
from eqlctl.data.limits import Limits, checked_limits
from eqlctl.data.signals import Signals, rate_names
from eqlctl.data.wrappers import is_plain, wrappers
from eqlctl.errors import EqlctlError

Ranges = dict[str, tuple[float, float]]


def _ranges_of(layer: gym.Env) -> Limits:
    """The pairs in its attribute `limits`. Other people's envs use that name for other things too."""
    limits = getattr(layer, "limits", None)
    entries = limits.items() if isinstance(limits, Mapping) else ()
    is_pair = (isinstance(ends, tuple | list | np.ndarray) and np.shape(ends)[:1] == (2,) for _, ends in entries)
    return dict(compress(entries, is_pair))


def declared_limits(env: gym.Env, signals: Signals) -> tuple[View, Ranges]:
    """The `limits` of an env and its wrappers: those on states that the innermost one names, and those on `signals`.

    The former are in that env's own units, whatever its wrappers make of them.
    """
    core, own, outer = env.unwrapped, Ranges(), Ranges()
    is_named = hasattr(core, "observes") and bool(_ranges_of(core))
    inner = observed(core, None, (), 1) if is_named else signals
    if is_named and set(rate_names(inner.states, 2)).difference(inner.states).intersection(_ranges_of(core)):
        inner = observed(core, None, (), 2)  # a rate may have limits without a sensor
    for layer in (core, *reversed(wrappers(env))):
        if limits := _ranges_of(layer):
            names = inner.states * (is_named and layer is core)
            try:
                found = checked_limits(limits, tuple(dict.fromkeys(names + signals.variables)))
            except EqlctlError as error:
                raise EqlctlError(f"in the attribute `limits` of {type(layer).__name__}: {error}") from error
            for name, ends in found.items():
                if name in signals.inputs and layer is core:
                    column = signals.inputs.index(name)
                    low, high = sorted(outer_inputs(env, signals, end)[column] for end in ends)
                    ends = float(low), float(high)
                (own if name in names else outer)[name] = ends
    return View(inner, own), outer


def joined_limits(env: gym.Env, signals: Signals, limits: Limits) -> tuple[View, Ranges]:
    """The same with the user's. One that is named replaces the env's, unless a wrapper may have changed its units."""
    (inner, declared, _), outer = declared_limits(env, signals)
    own = dict(declared)
    for name, ends in checked_limits(limits, tuple(dict.fromkeys([*signals.variables, *own]))).items():
        if is_plain(env) or not np.isfinite(ends).any():
            own.pop(name, None)
        (outer if name in signals.variables else own)[name] = ends
    for name, state in signals.safe_inputs:
        if isinstance(state, str):  # a set-point and its state keep each other's range
            bounds = outer.get(name, signals.input_bounds[signals.inputs.index(name)])
            ends = outer.get(state, own.get(state, (-np.inf, np.inf)))
            outer[name] = max(bounds[0], ends[0]), min(bounds[1], ends[1])
            if state not in own:
                outer.setdefault(state, bounds)
    own, outer = ({name: ends for name, ends in each.items() if np.isfinite(ends).any()} for each in (own, outer))
    # A second, unlimited copy of a limited angle would pass for one that spins freely, and its motion be ignored.
    places = [signals.sensors.entries.get(name) for name in outer if is_plain(env)]
    copies = [name for name, entries in inner.sensors.entries.items() if name in outer or entries in places]
    return View(inner, own, copies), outer
