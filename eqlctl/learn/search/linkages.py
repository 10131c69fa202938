"""Sums of terms that a Lagrangian has only together if its joints are hinges in one plane.

Its kinetic energy then stays the same when all links turn together, so it depends on differences of their
directions, and each link's potential energy depends on its own direction. This only gives the search more starts.
"""

from collections.abc import Iterator, Sequence
from itertools import combinations_with_replacement

import numpy as np

from eqlctl.arrays import Array
from eqlctl.learn.expression import Factor, Polynomial, Term
from eqlctl.learn.expression.forms import POTENTIAL, mass
from eqlctl.learn.expression.terms import combine, multiply


def planar_bases(angles: Sequence[int], terms: list[Term]) -> Iterator[Array]:
    """(sums, terms), for angles from a fixed direction and for angles between links. Inertias come first."""
    count, rest = len(angles), [{term: 1.0} for term in terms if term[0].role == "force"]
    pairs = sorted(combinations_with_replacement(range(count), 2), key=lambda pair: pair[0] != pair[1])
    for links in (np.eye(count), np.tri(count)):  # each row gives a link's direction from the angles
        sums = []
        for i, j in pairs:
            shares = np.outer(links[i], links[j]) + np.outer(links[j], links[i]) * (i != j)
            for shape in filter(None, _cos_and_sin(angles, links[j] - links[i])):
                sums.append({(mass(a, b), m): shares[a, b] * c for a, b in pairs for m, c in shape.items()})
        for shape in (each for link in links for each in _cos_and_sin(angles, link)):
            sums.append({(POTENTIAL, m): c for m, c in shape.items()})
        yield np.array([[each.get(term, 0.0) for term in terms] for each in sums + rest])


def _cos_and_sin(angles: Sequence[int], signs: Array) -> tuple[Polynomial, Polynomial]:
    """Of `signs · angles`, multiplied out."""
    cos: Polynomial = {(): 1.0}
    sin: Polynomial = {}
    for angle, sign in zip(angles, signs.tolist()):
        if sign:
            c: Polynomial = {(Factor("cos", angle),): 1.0}
            s: Polynomial = {(Factor("sin", angle),): sign}
            cos, sin = (
                combine([(1, multiply(cos, c)), (-1, multiply(sin, s))]),
                combine([(1, multiply(sin, c)), (1, multiply(cos, s))]),
            )
    return cos, sin
