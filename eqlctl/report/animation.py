"""A GIF of a closed-loop run."""

import io
from collections.abc import Callable

import numpy as np
from PIL import Image, ImageDraw

from eqlctl.arrays import Array
from eqlctl.controllers.episode import Episode
from eqlctl.report.plots import BLUE, GREY, ORANGE

FRAME_SECONDS, MAX_FRAMES = 0.04, 250


def to_gif(episode: Episode, picture: Callable[[Array], Array] | None = None) -> bytes:
    """`picture` draws the machine in a state. Without it, each state is shown on a gauge."""
    stride = max(1, round(FRAME_SECONDS / episode.dt), -(-len(episode.inputs) // MAX_FRAMES))
    frames: list[Image.Image] = []
    for step in range(0, len(episode.inputs), stride):
        frame = Image.fromarray(picture(episode.states[step])) if picture else _gauges(episode, step)
        inputs = (f"{name} = {value:+.1f}" for name, value in zip(episode.signals.inputs, episode.inputs[step]))
        ImageDraw.Draw(frame).text(
            (12, 8), "     ".join([f"t = {episode.time[step]:.1f} s", *inputs]), GREY, font_size=14
        )
        frames.append(frame.quantize(palette=frames[0], dither=Image.Dither.NONE) if frames else frame.quantize(48))
    stream, milliseconds = io.BytesIO(), min(100, round(1000 * stride * episode.dt))
    frames[0].save(stream, "GIF", save_all=True, append_images=frames[1:], duration=milliseconds, loop=0)
    return stream.getvalue()


def _gauges(episode: Episode, step: int) -> Image.Image:
    """A hand for each angle, with 0 straight up, and a slider over its range for every other state."""
    signals, cell = episode.signals, 150
    image = Image.new("RGB", (cell * max(3, len(signals.states)), cell + 50), "white")
    pen = ImageDraw.Draw(image)
    for index, (name, values) in enumerate(zip(signals.states, episode.states.T)):
        x, y, reach = cell * (index + 0.5), 30 + cell / 2, 0.4 * cell
        if np.isnan(values[step]):
            continue
        if name in signals.angles:
            pen.circle((x, y), reach, outline=GREY)
            pen.line([x, y, x + reach * np.sin(values[step]), y - reach * np.cos(values[step])], ORANGE, 6)
        else:
            pen.line([x - reach, y, x + reach, y], GREY, 2)
            pen.circle((x + np.interp(values[step], [values.min(), values.max()], [-reach, reach]), y), 8, BLUE)
        pen.text((x, cell + 35), name[:20].replace("\n", " "), GREY, anchor="mm", font_size=14)
    return image
