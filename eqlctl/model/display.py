"""A whole model as text and as LaTeX."""

import math
from collections import Counter
from collections.abc import Callable, Mapping

import numpy as np
import sympy

from eqlctl.model.chain import Chain, about_centre
from eqlctl.model.links import GEOMETRY
from eqlctl.model.mechanics import Mechanics
from eqlctl.model.printing import latex, latex_name, show, show_name
from eqlctl.model.record import VERDICTS, Record

Equations = Mapping[str, sympy.Expr]
Bounds = Mapping[str, tuple[float, float]]


def as_text(
    equations: Equations,
    mechanics: Mechanics | Chain | None,
    bounds: Bounds,
    delay: float,
    record: Record | None,
    found: Equations,
) -> str:
    rows = _rows(equations, mechanics, lambda name: f"{show_name(name)}'", show, "({})*{}")
    lines = [f"{left} = {right}" for left, right in rows]
    if isinstance(mechanics, Chain):
        table = link_table(mechanics)
        widths = [max(map(len, column)) for column in zip(*table)]
        rows_of_links = ["  " + "  ".join(map(str.ljust, row, widths)).rstrip() for row in table]
        lines[-len(mechanics.joints) : -len(mechanics.joints)] = [chain_heading(mechanics), *rows_of_links]
    elif mechanics:
        lines.insert(len(lines) - len(mechanics.joints), "M(q) q̈ = forces, row by row:")
    named = record.named_constants if record else []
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


def as_latex(equations: Equations, mechanics: Mechanics | Chain | None, bounds: Bounds) -> str:
    rows = _rows(
        equations, mechanics, lambda name: rf"\frac{{d}}{{dt}} {latex_name(name)}", latex, r"\left({}\right) {}"
    )
    lines = [f"{left} &= {right}" for left, right in rows]
    for name, ends in bounds.items():
        signs = zip((r"\ge", r"\le"), ends)
        lines += [f"{latex_name(name)} &{sign} {latex(sympy.Float(end))}" for sign, end in signs if math.isfinite(end)]
    if isinstance(mechanics, Chain):
        heads, *links = link_table(mechanics)
        cells = [[rf"\text{{{head}}}" for head in heads]]
        cells += [[latex_name(q), rf"\text{{{row[1]}}}", *row[2:]] for (q, _), row in zip(mechanics.joints, links)]
        table = " \\\\\n".join(map(" & ".join, cells))
        lines += [r"Q &= M(q) \ddot{q} + C(q, \dot{q}) + g(q)"]
        lines += [f"&\\begin{{array}}{{{'l' * len(heads)}}}\n{table}\n\\end{{array}}"]
    body = " \\\\\n".join(lines)
    return f"\\begin{{aligned}}\n{body}\n\\end{{aligned}}"


def chain_heading(chain: Chain) -> str:
    return (
        f"A rigid chain, M(q) q̈ + C(q, q̇) + g(q) = Q, under gravity {float(chain.gravity):.4g}. Many sets of links "
        "move alike;\nthis is one, in modified Denavit–Hartenberg form:"
    )


def link_table(chain: Chain) -> list[list[str]]:
    """A heading and a row for each link, with its principal moments of inertia about its centre of mass."""
    table = [["joint", "kind", "alpha (deg)", "a", "theta (deg)", "d", "mass", "centre", "inertia", "armature"]]
    for (position, _), slides, link in zip(chain.joints, chain.slides, chain.links):
        (alpha, a, theta, d), (mass, centre, inertia) = map(float, link[GEOMETRY]), about_centre(link)
        place = [f"{round(each, 4) + 0.0:.5g}" for each in (math.degrees(alpha), a, math.degrees(theta), d)]
        vectors = [", ".join(f"{each:.2g}" for each in v) for v in (centre.round(3) + 0.0, np.linalg.eigvalsh(inertia))]
        kind = "slides" if slides else "turns"
        table.append([show_name(position), kind, *place, f"{mass:.3g}", *vectors, f"{float(link.armature):.3g}"])
    return table


def _rows(
    equations: Equations,
    mechanics: Mechanics | Chain | None,
    rate_of: Callable[[str], str],
    write: Callable[[sympy.Expr], str],
    product: str,
) -> list[tuple[str, str]]:
    """Both sides of each equation. The last rows are those of a Lagrangian's M(q) q̈ = ..., or a chain's forces."""
    solved = [rate for _, rate in mechanics.joints] if mechanics else []
    rows = [(rate_of(name), write(rate)) for name, rate in equations.items() if name not in solved]
    if isinstance(mechanics, Chain):
        return rows + [(write(sympy.Symbol(f"Q{k}")), write(force)) for k, force in enumerate(mechanics.forces, 1)]
    for masses, drive in zip(mechanics.mass, mechanics.drives) if mechanics else ():
        left = [product.format(write(entry), rate_of(name)) for entry, name in zip(masses, solved) if entry != 0]
        rows.append((" + ".join(left), write(drive)))
    return rows
