"""The LSTM as a source of terms and units for the sparse fit."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from eqlctl.arrays import Array
from eqlctl.errors import require_whole
from eqlctl.learn.fitting import Fit
from eqlctl.learn.formula import Formula, Monomial, Slot, Term, argument, variable
from eqlctl.learn.learner import Lesson, Suggestions
from eqlctl.learn.lstm.constants import Curve
from eqlctl.learn.lstm.expressions import decode_curves
from eqlctl.learn.lstm.grammar import ARITY, Tree, evaluate, tree_of
from eqlctl.learn.lstm.matching import Matcher
from eqlctl.learn.lstm.terms import TermDecoder
from eqlctl.learn.lstm.training import pretrained
from eqlctl.learn.rewrites import distinct_waves
from eqlctl.learn.values import Columns
from eqlctl.learn.vocabulary import Vocabulary

_BINS = 20
_PROFILES = 3  # read in each round


@dataclass(frozen=True)
class LSTM:
    """The LSTM identifier. Pass one as `method=` to change its effort.

    Args:
        proposals: terms decoded for each output at each step of the search.
    """

    proposals: int = 16
    name = "lstm"
    lists_terms = False

    def __post_init__(self) -> None:
        require_whole(1, proposals=self.proposals)

    @property
    def decoder(self) -> TermDecoder:
        return pretrained("terms")

    def rounds(self, is_dynamics: bool) -> int:
        return 4 if is_dynamics else 8

    def propose(self, fit: Fit, vocabulary: Vocabulary) -> Mapping[Slot, Sequence[Monomial]]:
        proposals: dict[Slot, list[Monomial]] = {}
        for output in fit.formula.outputs if vocabulary.factors else ():
            above, below = Slot("numerator", output), Slot("denominator", output)
            chances: dict[Term, float] = {}
            for slot in (above, below) if fit.formula.sums[above] else (above,):
                chances |= self.decode(Matcher(fit, slot, vocabulary))
            for slot, monomial in sorted(chances, key=lambda term: -chances[term])[: self.proposals]:
                proposals.setdefault(slot, []).append(monomial)
        return proposals

    def decode(self, matcher: Matcher) -> dict[Term, float]:
        return self.decoder.decode(matcher, max(4, self.proposals))

    def suggest(self, lesson: Lesson, round_number: int, rng: np.random.Generator) -> Suggestions:
        """Units from the curve decoder, which reads what is left of the target against one variable at a time."""
        if not lesson.best.terms and not round_number:
            return Suggestions()
        vocabulary, order = lesson.vocabulary, rng.permutation(len(lesson.target))[:3000]
        points = lesson.points[:, order]
        offer, units = Formula(), []
        for column, profile in _profiles(lesson, order, round_number):
            curves = decode_curves(pretrained("curves"), *_binned(points[column], profile), 6, rng, rescaled=True)
            for curve in sorted(curves, key=lambda curve: curve.error * 1.1 ** len(curve.constants))[:3]:
                for frequency, phase in _sinusoids(curve):
                    units.append(vocabulary.new_unit())
                    angle = {(variable(column),): frequency, (): phase}
                    offer = offer.with_unit(units[-1], angle, f"LSTM curve decoder, round {round_number + 1}")
        kept = distinct_waves(units, offer, lesson.best, vocabulary, points[:, :256])
        return Suggestions(offer.restricted(map(argument, kept)))


def _profiles(lesson: Lesson, order: Array, round_number: int) -> list[tuple[int, Array]]:
    """The (variable, residual × factor) pairs in which the variable alone explains the most.

    The core's own terms in that variable are added back first, since they may be part of a sinusoid.
    """
    core, points = lesson.core, lesson.points[:, order]
    columns, above = Columns(core, points), Slot("numerator", core.outputs[0])
    cofactors = columns.stacked([(), *((factor,) for factor in lesson.vocabulary.factors)])
    scored = []
    for column in lesson.vocabulary.plain:
        own = [(above, m) for m in core.sums[above] if variable(column) in m and (len(set(m)) == 1 or round_number % 2)]
        restored = columns.predictions[0] - Columns(core.changed({}, own), points).predictions[0]
        bins = np.argsort(np.argsort(points[column])) * _BINS // len(order)
        for residual in (lesson.residual[order], lesson.residual[order] + restored)[: 1 + bool(own)]:
            for profile in residual * cofactors:
                means = np.bincount(bins, profile, _BINS) / np.bincount(bins, minlength=_BINS).clip(1)
                bends = means - np.polyval(np.polyfit(np.arange(_BINS), means, 1), np.arange(_BINS))
                scored.append((bends.var() / (profile.var() + 1e-300), column, profile))
    scored.sort(key=lambda entry: -entry[0])
    taken: list[tuple[int, Array]] = []
    for _, column, profile in scored:
        if sum(column == other for other, _ in taken) < 2:
            taken.append((column, profile))
    return taken[: _PROFILES + round_number]


def _binned(x: Array, y: Array) -> tuple[Array, Array]:
    """Means over groups of neighbours in x, so that the other variables' effects average out."""
    groups = np.array_split(np.argsort(x), min(len(x), 60))
    return np.array([x[group].mean() for group in groups]), np.array([y[group].mean() for group in groups])


def _sinusoids(curve: Curve) -> Iterator[tuple[float, float]]:
    """(frequency, phase) of each sin or cos in the curve whose argument is linear in x."""

    def walk(tree: Tree) -> Iterator[Tree]:
        if tree[0] in ("sin", "cos"):
            yield tree[1]
        for child in tree[1:] if ARITY[tree[0]] else ():
            yield from walk(child)

    stretch, shift = curve.frame[:2]
    t = np.array([-1.3, 0.0, 0.4, 1.0])
    for inner in walk(tree_of(curve.skeleton, curve.constants)):
        values = evaluate(inner, t) + 0 * t
        slope = values[3] - values[1]
        if np.allclose(values, values[1] + slope * t):
            yield float(slope * stretch), float(values[1] + slope * shift)
