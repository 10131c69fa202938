"""The LSTM as a source of terms and units for the sparse fit."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from eqlctl.arrays import Array
from eqlctl.errors import require_whole
from eqlctl.learn.expression import Columns, Formula, Monomial, Polynomial, Slot, Term, Vocabulary, argument, variable
from eqlctl.learn.fit.problem import Fit
from eqlctl.learn.propose.library import distinct_units
from eqlctl.learn.propose.lstm.constants import Curve
from eqlctl.learn.propose.lstm.decoding import decode_curves
from eqlctl.learn.propose.lstm.matching import Matcher
from eqlctl.learn.propose.lstm.terms import TermDecoder
from eqlctl.learn.propose.lstm.training import pretrained
from eqlctl.learn.propose.protocol import Proposal, Request, Terms
from eqlctl.learn.propose.shapes import nearest_start
from eqlctl.model.factors import KINDS

_ROWS, _BINS, _CURVE_POINTS = 3000, 20, 60
_PROFILES, _BEAM, _CURVES = 3, 6, 3  # read in the first round; decoded for each; kept of those
_CONSTANT_COST = 1.1  # times the error, when curves are ranked
_AS_GOOD = 3.0  # times the least error: a further kind is offered only if it competes with the sinusoids
_CURVE_WORK = 1e8


@dataclass(frozen=True)
class LSTM:
    """The LSTM identifier. Pass one as `method=` to change its effort.

    Args:
        proposals: terms decoded for each output at each step of the search.

    Examples:
        >>> eqlctl.identify(trials, method=eqlctl.LSTM(proposals=32)).record.method
        'lstm'
    """

    proposals: int = 16
    name, source = "lstm", "LSTM"
    lists_terms = False

    def __post_init__(self) -> None:
        require_whole(1, proposals=self.proposals)

    @property
    def decoder(self) -> TermDecoder:
        return pretrained("terms")

    def rounds(self, is_dynamics: bool) -> int:
        return 4 if is_dynamics else 8

    def propose_terms(self, fit: Fit, vocabulary: Vocabulary) -> Terms:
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

    def propose_units(self, request: Request, round_number: int, rng: np.random.Generator) -> Proposal:
        """Units from the curve decoder, which reads what is left of the target against one variable at a time."""
        vocabulary, order = request.vocabulary, rng.permutation(len(request.target))[:_ROWS]
        points, found = request.points[:, order], Formula()
        for column, profile in _profiles(request, order, round_number):
            request.budget.spend(_CURVE_WORK)
            x, y = _binned(points[column], profile)
            smooth, shaped = (_ranked(name, x, y, rng) for name in ("curves", "shapes"))
            least = min(curve.error for curve in (*smooth, *shaped))
            for curve in [*(each for each in shaped if each.error <= _AS_GOOD * least), *smooth]:
                for kind, inner, held in _units(curve.formula, x, column):
                    unit = vocabulary.new_unit(KINDS[kind].family)
                    found = found.with_unit(unit, inner, f"LSTM curve decoder, round {round_number + 1}")
                    found = found.pinned({(argument(unit), monomial): inner[monomial] for monomial in held})
        return Proposal(distinct_units(found.units, found, request.best, vocabulary, points))


def _ranked(decoder: str, x: Array, y: Array, rng: np.random.Generator) -> list[Curve]:
    curves = decode_curves(pretrained(decoder), x, y, _BEAM, rng, rescaled=True)
    return sorted(curves, key=lambda each: each.error * _CONSTANT_COST ** len(each.formula.terms))[:_CURVES]


def _profiles(request: Request, order: Array, round_number: int) -> list[tuple[int, Array]]:
    """The (variable, residual × factor) pairs in which the variable alone explains the most.

    The sparse formula's own terms in that variable are added back first, since they may be part of a sinusoid.
    """
    sparse, points = request.sparse, request.points[:, order]
    columns, above = Columns(sparse, points), Slot("numerator", sparse.outputs[0])
    cofactors = columns.stacked([(), *((factor,) for factor in request.vocabulary.factors)])
    scored = []
    for column in request.vocabulary.plain:
        own = [
            (above, m) for m in sparse.sums[above] if variable(column) in m and (len(set(m)) == 1 or round_number % 2)
        ]
        restored = columns.predictions[0] - Columns(sparse.changed({}, own), points).predictions[0]
        bins = np.argsort(np.argsort(points[column])) * _BINS // len(order)
        for residual in (request.residual[order], request.residual[order] + restored)[: 1 + bool(own)]:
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
    groups = np.array_split(np.argsort(x), min(len(x), _CURVE_POINTS))
    return np.array([x[group].mean() for group in groups]), np.array([y[group].mean() for group in groups])


def _units(curve: Formula, x: Array, column: int) -> Iterator[tuple[str, Polynomial, frozenset[Monomial]]]:
    """The kind, argument and held terms of each function in the curve whose argument is linear in x."""
    columns, factors = Columns(curve, x[None]), [f for terms in curve.sums.values() for m in terms for f in m]
    for factor in (each for each in dict.fromkeys(factors) if each.is_of_unit and each.kind != "bracket"):
        z, own = columns.total(argument(factor.key)), (variable(column),)
        gain, offset = np.linalg.lstsq(np.vander(x, 2), np.nan_to_num(z))[0].tolist()
        if not (gain and np.allclose(gain * x + offset, z)):
            continue
        kind, shapes = KINDS[factor.kind], columns.shapes(factor)
        if not kind.is_lone:
            yield factor.kind, {own: gain, (): offset}, frozenset()
            continue
        # The curve's frame has more freedom than the kind needs, so the unit is written as the table would start it.
        if start := nearest_start(factor.kind, x, kind.value(columns.table, z, *shapes), column):
            yield factor.kind, *start
