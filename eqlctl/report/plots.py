"""Plots of a closed-loop run."""

import io

import numpy as np
from matplotlib.figure import Figure

from eqlctl.arrays import Array, wrap
from eqlctl.experiments.control import Outcome

BLUE, ORANGE, GREY, RED = "#2966ad", "#e67321", "#777777", "#c0392b"


def as_text(name: str) -> str:
    """Matplotlib reads text between dollar signs as mathematics."""
    return name.replace("$", r"\$")


def to_png(figure: Figure) -> bytes:
    stream = io.BytesIO()
    figure.savefig(stream, format="png", dpi=100)
    return stream.getvalue()


def closed_loop(outcome: Outcome) -> Figure:
    """Each state and input against time, with targets dashed and limits dotted."""
    episode, signals = outcome.episode, outcome.episode.signals
    figure = Figure(figsize=(8, 0.5 + 1.25 * len(signals.variables)), layout="constrained")
    axes = figure.subplots(len(signals.variables), sharex=True, squeeze=False)[:, 0]
    bounds = {**dict(zip(signals.inputs, signals.input_bounds)), **outcome.limits}
    for axis, name, values in zip(axes, signals.variables, [*episode.states.T, *episode.inputs.T]):
        if name in signals.inputs:
            axis.stairs(values, episode.time, baseline=None, color=ORANGE, linewidth=1.3)
        else:
            axis.plot(
                episode.time,
                _continuous(values, outcome.target.get(name, 0.0)) if name in signals.angles else values,
                color=BLUE,
            )
        if name in outcome.target:
            axis.axhline(outcome.target[name], color=GREY, linestyle="--", linewidth=0.8)
        for limit in bounds.get(name, ()):
            if limit is not None:
                axis.axhline(limit, color=RED, linestyle=":", linewidth=0.8)
        axis.set_ylabel(as_text(name))
        axis.spines[["top", "right"]].set_visible(False)
    axes[-1].set_xlabel("time (s)")
    figure.align_ylabels()
    return figure


def _continuous(angles: Array, centre: float) -> Array:
    """Unwrapped angles that end within π of `centre`."""
    unwrapped = np.unwrap(angles)
    return unwrapped - unwrapped[-1] + centre + wrap(unwrapped[-1] - centre)
