"""Plots of models, runs and sweeps."""

import io
import warnings
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle
from matplotlib.ticker import MaxNLocator

from eqlctl.arrays import Array, wrap
from eqlctl.controllers.episode import Episode
from eqlctl.data.trial import Trial, mean_inputs
from eqlctl.experiments.control import Outcome
from eqlctl.model.model import Model
from eqlctl.model.record import Candidate
from eqlctl.model.score import Score

if TYPE_CHECKING:
    import pandas as pd

BLUE, ORANGE, GREY, RED = "#2966ad", "#e67321", "#777777", "#c0392b"
BAND, BAND_HORIZONS, MOST_BAND_STEPS = 0.95, 6, 2000


def as_text(name: str) -> str:
    """Matplotlib reads text between dollar signs as mathematics."""
    return name.replace("$", r"\$")


def to_png(figure: Figure) -> bytes:
    stream = io.BytesIO()
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph")  # a name in a script that the font lacks
        figure.savefig(stream, format="png", dpi=100)
    return stream.getvalue()


def _panels(count: int, columns: int, height: float, *, share_x: bool = False) -> tuple[Figure, list[Axes]]:
    rows = -(-count // columns)
    figure = Figure(figsize=(9, 0.5 + height * rows), layout="constrained")
    axes = figure.subplots(rows, columns, sharex=share_x, squeeze=False).ravel().tolist()
    for axis in axes:
        axis.spines[["top", "right"]].set_visible(False)
    for axis in axes[count:]:
        axis.set_visible(False)
    return figure, axes[:count]


def front(candidates: Sequence[Candidate]) -> Figure:
    outputs = list(dict.fromkeys(candidate.output for candidate in candidates))
    figure, axes = _panels(len(outputs), 2, 2.4)
    for axis, output in zip(axes, outputs):
        own = [candidate for candidate in candidates if candidate.output == output]
        axis.semilogy(
            [each.size for each in own], [max(each.error, 1e-16) for each in own], "o", color=GREY, markersize=4
        )
        for each in (candidate for candidate in own if candidate.chosen):
            axis.semilogy(each.size, max(each.error, 1e-16), "o", color=ORANGE, markersize=9)
        axis.set(title=as_text(output), xlabel="constants", ylabel="held-out error / deviation")
        axis.xaxis.set_major_locator(MaxNLocator(integer=True))
    return figure


def predictions(score: Score) -> Figure:
    """A few predictions side by side, each from the readings before it."""
    figure, axes = _panels(len(score.errors), 1, 1.15, share_x=True)
    for place, example in enumerate(score.examples):
        time = place + 0.85 * np.array(example.time) / example.time[-1]
        for axis, measured, predicted in zip(axes, np.transpose(example.measured), np.transpose(example.predicted)):
            is_sane = np.abs(predicted - measured) < 1e3 * (1 + np.abs(measured))
            axis.plot(time, measured, ".", color=GREY, markersize=5)
            axis.plot(time, np.where(is_sane, predicted, np.nan), color=BLUE)
    for axis, name in zip(axes, score.errors):
        axis.set(ylabel=as_text(name), xticks=[])
    axes[-1].set_xlabel(f"separate stretches of {score.horizon:.3g} s; dots are measured, lines predicted")
    figure.align_ylabels()
    return figure


def simulation(model: Model, trial: Trial) -> Figure:
    """A free run over the first few horizons of a trial, with the band that the covariance gives."""
    assert model.record
    (trial,), steps = model.with_all_states(trial), BAND_HORIZONS * model.record.held_out.horizon / model.dt
    time = trial.time[0] + model.dt * np.arange(max(2, int(min(steps, trial.seconds / model.dt, MOST_BAND_STEPS)) + 1))
    band = model.simulate(trial.states[0], mean_inputs(trial.time, trial.inputs, time), band=BAND)
    figure, axes = _panels(len(model.signals.logged), 1, 1.15, share_x=True)
    shown = trial.time <= time[-1]
    for axis, name, measured, path, low, high in zip(
        axes, model.states, trial.unwrapped_states().T, *map(np.transpose, band)
    ):
        axis.plot(trial.time[shown], measured[shown], ".", color=GREY, markersize=3)
        axis.plot(time, path, color=BLUE, linewidth=0.8)
        axis.set(ylabel=as_text(name), ylim=axis.get_ylim())
        axis.fill_between(time, low, high, color=BLUE, alpha=0.25, linewidth=0)
    axes[-1].set_xlabel("time (s); dots are measured")
    figure.align_ylabels()
    return figure


def coverage(model: Model, trials: Sequence[Trial], outcome: Outcome | None) -> Figure:
    """Each position against its rate, and any other state against its neighbour."""
    names = model.signals.variables
    pairs = [(position, rate) for position, (rate, _) in model.rates.items()]
    pairs += [(i, (i + 1) % len(names)) for i in range(len(model.states)) if not any(i in pair for pair in pairs)]
    figure, axes = _panels(len(pairs), 2, 2.9)
    layers: list[Any] = [(model.with_all_states(trials), ".", GREY, "data")] if trials else []
    layers += [([outcome.episode], "o", BLUE, "controller")] if outcome else []
    for axis, pair in zip(axes, pairs):
        ranges = [model.record.ranges.get(names[i], (0, 0)) if model.record else (0, 0) for i in pair]
        centres = np.mean(ranges, axis=1)
        for runs, marker, colour, label in layers:
            rows = np.vstack([np.hstack([run.states[:-1], run.inputs]) for run in runs])[:, pair]
            rows = np.where([names[i] in model.angles for i in pair], centres + wrap(rows - centres), rows)
            axis.plot(*rows[:: 1 + len(rows) // 5000].T, marker, color=colour, markersize=2, label=label)
        if model.record:
            (left, right), (bottom, top) = ranges
            axis.add_patch(
                Rectangle((left, bottom), right - left, top - bottom, fill=False, color=ORANGE, label="learned range")
            )
        axis.set(xlabel=as_text(names[pair[0]]), ylabel=as_text(names[pair[1]]))
        axis.autoscale_view()
    figure.legend(
        *axes[0].get_legend_handles_labels(), loc="outside upper center", ncols=3, frameon=False, markerscale=4
    )
    return figure


def step_times(episode: Episode) -> Figure:
    figure, (axis,) = _panels(1, 1, 2.2)
    axis.semilogy(episode.time[:-1], 1e3 * episode.step_times, ".", color=BLUE, markersize=3)
    axis.axhline(1e3 * episode.dt, color=RED, linestyle=":", label="control period")
    axis.set(xlabel="time (s); the first call makes the first plan", ylabel="call (ms)")
    axis.legend(frameon=False)
    return figure


def success(rates: "pd.DataFrame") -> Figure:
    """From the table that `success_rates` gives."""
    figure, (axis,) = _panels(1, 1, 4)
    for (method, noise), rows in rates.groupby(["method", "noise"]):
        label = as_text(f"{method}, noise {noise}")
        axis.plot(rows["interaction"], 100 * rows["successes"] / rows["runs"], "o-", alpha=0.8, label=label)
    axis.set(xlabel="seconds of interaction", ylabel="success (%)", ylim=(-4, 104), xlim=(0, None))
    axis.legend(frameon=False)
    return figure


def closed_loop(outcome: Outcome) -> Figure:
    """Each state and input against time, with targets dashed and limits dotted."""
    episode, signals = outcome.episode, outcome.episode.signals
    columns = zip(signals.variables, [*episode.states.T, *episode.inputs.T])
    known = {name: values for name, values in columns if not np.isnan(values).all()}
    figure, axes = _panels(len(known), 1, 1.25, share_x=True)
    bounds = {**dict(zip(signals.inputs, signals.input_bounds)), **outcome.limits}
    for axis, (name, values) in zip(axes, known.items()):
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
    axes[-1].set_xlabel("time (s)")
    figure.align_ylabels()
    return figure


def _continuous(angles: Array, centre: float) -> Array:
    """Unwrapped angles that end within π of `centre`."""
    unwrapped = np.unwrap(angles)
    return unwrapped - unwrapped[-1] + centre + wrap(unwrapped[-1] - centre)
