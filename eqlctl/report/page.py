"""The run report: one HTML page with everything inside it."""

from base64 import b64encode
from collections.abc import Sequence
from contextlib import suppress
from importlib.resources import files
from pathlib import Path

import jinja2

from eqlctl.data.trial import Trial
from eqlctl.errors import EqlctlError
from eqlctl.experiments.control import Outcome
from eqlctl.files import PathLike, write_bytes
from eqlctl.model.chain import Chain
from eqlctl.model.display import chain_heading, link_table
from eqlctl.model.model import Model
from eqlctl.model.record import VERDICTS
from eqlctl.model.score import Score
from eqlctl.report import mathml, plots
from eqlctl.report.animation import to_gif


def write_report(
    path: PathLike, model: Model, trials: Sequence[Trial], *, score: Score | None = None, outcome: Outcome | None = None
) -> dict[str, bytes]:
    """Write the page, and give its pictures by name. Without `score` it shows the model's held-out one."""
    record = model.record
    shown = score or (record.held_out if record else None)
    figures = {"coverage": plots.coverage(model, trials, outcome)}
    if record and record.front:
        figures["front"] = plots.front(record.front)
    if shown and shown.examples:
        figures["predictions"] = plots.predictions(shown)
    if record and trials:
        with suppress(EqlctlError):  # the run may diverge, and an old file may lack a covariance
            figures["simulation"] = plots.simulation(model, trials[0])
    if outcome:
        figures |= {"closed_loop": plots.closed_loop(outcome), "step_times": plots.step_times(outcome.episode)}
    pictures = {name: plots.to_png(figure) for name, figure in figures.items()}
    if outcome:
        pictures["animation"] = to_gif(outcome.episode, outcome.picture)
    template = jinja2.Template((files("eqlctl.report") / "page.html").read_text("utf-8"), autoescape=True)
    page = template.render(
        model=model,
        record=record,
        verdict=record and VERDICTS[record.verdict],
        equations=mathml.equations(model),
        chain=(chain_heading(chain), link_table(chain)) if isinstance(chain := model.mechanics, Chain) else None,
        score=shown,
        is_held_out=score is None,
        outcome=outcome,
        images={
            name: f"data:image/{'gif' if name == 'animation' else 'png'};base64,{b64encode(content).decode()}"
            for name, content in pictures.items()
        },
    )
    write_bytes(path, page.encode())
    return pictures


def write_run(folder: Path, model: Model, trials: Sequence[Trial], outcome: Outcome) -> None:
    """The report, with its plot and animation beside it."""
    pictures = write_report(folder / "report.html", model, trials, outcome=outcome)
    write_bytes(folder / "run.png", pictures["closed_loop"])
    write_bytes(folder / "run.gif", pictures["animation"])
