"""What an identifier contributes to the shared search: units, starting points and terms."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Protocol, runtime_checkable

import numpy as np

from eqlctl.arrays import Array
from eqlctl.learn.budget import Budget
from eqlctl.learn.expression import Formula, Monomial, Slot, Vocabulary
from eqlctl.learn.fit.problem import Fit

Terms = Mapping[Slot, Sequence[Monomial]]


@dataclass(frozen=True)
class Request:
    """What a proposer is shown of one output, while the data stays unexplained.

    Attributes:
        points: (variables, n). target: (n,).
        best: the best formula so far.
        sparse: the one whose every term is beyond doubt. residual: (n,) what that leaves unexplained.
    """

    vocabulary: Vocabulary
    points: Array
    target: Array
    best: Formula
    sparse: Formula
    residual: Array
    is_dynamics: bool
    budget: Budget


@dataclass(frozen=True)
class Proposal:
    """Units to try as factors, and whole formulas to start from."""

    units: Formula = field(default_factory=Formula)
    starts: Sequence[Formula] = ()


@runtime_checkable
class Proposer(Protocol):
    """A source of candidates, for `identify(method=...)`. The search decides which of them stay.

    "How it identifies" in the manual writes a whole one.

    Examples:
        >>> isinstance(eqlctl.EQL(), eqlctl.Proposer)
        True
    """

    @property
    def name(self) -> str:
        """For `model.record.method`, and for `record.sources` unless it also has an attribute `source`."""

    @property
    def lists_terms(self) -> bool:
        """Whether terms may also come from a list, as those of a Lagrangian and of a rigid chain do."""

    def rounds(self, is_dynamics: bool) -> int:
        """How many times `propose_units` may be asked for each output."""

    def propose_units(self, request: Request, round_number: int, rng: np.random.Generator) -> Proposal: ...

    def propose_terms(self, fit: Fit, vocabulary: Vocabulary) -> Terms:
        """Products to try adding to each sum of the fitted formula."""


@dataclass(frozen=True)
class Credited:
    """A proposer whose own terms are noted in the vocabulary, so that the record can say where each came from."""

    proposer: Proposer

    @property
    def name(self) -> str:
        """The source as the record names it."""
        return getattr(self.proposer, "source", self.proposer.name)

    @property
    def lists_terms(self) -> bool:
        return self.proposer.lists_terms

    def rounds(self, is_dynamics: bool) -> int:
        return self.proposer.rounds(is_dynamics)

    def propose_units(self, request: Request, round_number: int, rng: np.random.Generator) -> Proposal:
        proposal = self.proposer.propose_units(request, round_number, rng)
        for formula in (proposal.units, *proposal.starts):
            new = (
                formula.origins[unit]
                for unit in formula.units
                if unit not in (*request.best.units, *request.sparse.units)
            )
            request.vocabulary.sources |= dict.fromkeys(new, self.name)
        return proposal

    def propose_terms(self, fit: Fit, vocabulary: Vocabulary) -> Terms:
        terms = self.proposer.propose_terms(fit, vocabulary)
        if not self.lists_terms:
            vocabulary.sources |= {(slot, monomial): self.name for slot in terms for monomial in terms[slot]}
        return terms
