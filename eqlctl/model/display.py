"""A whole model as text and as LaTeX."""

from collections.abc import Callable
from typing import TYPE_CHECKING

import sympy

from eqlctl.model.printing import latex, latex_name, show, show_name
from eqlctl.model.record import VERDICTS

if TYPE_CHECKING:
    from eqlctl.model.model import Model


def as_text(model: "Model") -> str:
    lines = [f"{left} = {right}" for left, right in _rows(model, lambda name: f"{show_name(name)}'", show, "({})*{}")]
    if model.mechanics:
        lines.insert(len(lines) - len(model.solved), "M(q) q̈ = forces, row by row:")
    if model.delay:
        lines.append(f"Inputs {'act' if model.delay > 0 else 'were logged'} {abs(model.delay):.3g} s late.")
    if record := model.record:
        covered = (f"{name} {low:.3g} to {high:.3g}" for name, (low, high) in record.ranges.items())
        lines += ["", VERDICTS[record.verdict], f"Held-out {record.held_out}"]
        lines += [f"The data covered {', '.join(covered)}.", *record.notes]
    return "\n".join(lines)


def as_latex(model: "Model") -> str:
    rows = _rows(model, lambda name: rf"\frac{{d}}{{dt}} {latex_name(name)}", latex, r"\left({}\right) {}")
    body = " \\\\\n".join(f"{left} &= {right}" for left, right in rows)
    return f"\\begin{{aligned}}\n{body}\n\\end{{aligned}}"


def _rows(
    model: "Model", rate_of: Callable[[str], str], write: Callable[[sympy.Expr], str], product: str
) -> list[tuple[str, str]]:
    """Both sides of each equation. In the mechanical form the last rows are those of M(q) q̈ = ..."""
    rows = [(rate_of(name), write(rate)) for name, rate in model.equations.items() if name not in model.solved]
    for masses, drive in zip(model.mechanics.mass, model.mechanics.drives) if model.mechanics else ():
        left = [product.format(write(entry), rate_of(name)) for entry, name in zip(masses, model.solved) if entry != 0]
        rows.append((" + ".join(left), write(drive)))
    return rows
