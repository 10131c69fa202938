"""A whole model as text and as LaTeX."""

import math
from collections import Counter
from collections.abc import Callable, Mapping

import sympy

from eqlctl.model.mechanics import Mechanics
from eqlctl.model.printing import latex, latex_name, show, show_name
from eqlctl.model.record import VERDICTS, Record

Equations = Mapping[str, sympy.Expr]
Bounds = Mapping[str, tuple[float, float]]


def as_text(
    equations: Equations,
    mechanics: Mechanics | None,
    bounds: Bounds,
    delay: float,
    record: Record | None,
    found: Equations,
) -> str:
    rows = _rows(equations, mechanics, lambda name: f"{show_name(name)}'", show, "({})*{}")
    lines = [f"{left} = {right}" for left, right in rows]
    if mechanics:
        lines.insert(len(lines) - len(mechanics.joints), "M(q) q̈ = forces, row by row:")
    named = [each for each in record.constants if each.source == "known"] if record else []
    lines += ["with"] * bool(found or named) + [f"  {show_name(name)} = {show(terms)}" for name, terms in found.items()]
    lines += [f"  {show_name(each.name)} = {each.value:.6g} ± {each.standard_error:.2g}" for each in named]
    for name, ends in bounds.items():
        stops = (f"{side} {end:.6g}" for side, end in zip(("below", "above"), ends) if math.isfinite(end))
        lines.append(f"{show_name(name)} never goes {' or '.join(stops)}.")
    if delay:
        lines.append(f"Inputs {'act' if delay > 0 else 'were logged'} {abs(delay):.3g} s late.")
    if record:
        covered = (f"{name} {low:.3g} to {high:.3g}" for name, (low, high) in record.ranges.items())
        lines += ["", VERDICTS[record.verdict], f"Held-out {record.held_out}"]
        sources = (f"{source} {count}" for source, count in Counter(record.sources.values()).most_common())
        lines += [f"Terms by source: {', '.join(sources)}."] * bool(record.sources)
        lines += [f"The data covered {', '.join(covered)}.", *record.notes]
    return "\n".join(lines)


def as_latex(equations: Equations, mechanics: Mechanics | None, bounds: Bounds) -> str:
    rows = _rows(
        equations, mechanics, lambda name: rf"\frac{{d}}{{dt}} {latex_name(name)}", latex, r"\left({}\right) {}"
    )
    lines = [f"{left} &= {right}" for left, right in rows]
    for name, ends in bounds.items():
        signs = zip((r"\ge", r"\le"), ends)
        lines += [f"{latex_name(name)} &{sign} {latex(sympy.Float(end))}" for sign, end in signs if math.isfinite(end)]
    body = " \\\\\n".join(lines)
    return f"\\begin{{aligned}}\n{body}\n\\end{{aligned}}"


def _rows(
    equations: Equations,
    mechanics: Mechanics | None,
    rate_of: Callable[[str], str],
    write: Callable[[sympy.Expr], str],
    product: str,
) -> list[tuple[str, str]]:
    """Both sides of each equation. In the mechanical form the last rows are those of M(q) q̈ = ..."""
    solved = [rate for _, rate in mechanics.joints] if mechanics else []
    rows = [(rate_of(name), write(rate)) for name, rate in equations.items() if name not in solved]
    for masses, drive in zip(mechanics.mass, mechanics.drives) if mechanics else ():
        left = [product.format(write(entry), rate_of(name)) for entry, name in zip(masses, solved) if entry != 0]
        rows.append((" + ".join(left), write(drive)))
    return rows
