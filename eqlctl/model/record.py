"""What is known about a learned model besides its equations."""

from collections.abc import Mapping
from typing import Literal

from pydantic import FiniteFloat

from eqlctl.model.score import Score
from eqlctl.schema import Schema

Verdict = Literal["exact", "noise", "approximate", "poor"]
VERDICTS: dict[Verdict, str] = {
    "exact": "The equations explain the data to rounding error.",
    "noise": "The equations explain the data up to sensor noise.",
    "approximate": "The equations are an approximation: do not trust them outside the data.",
    "poor": "No short equation explains this data: do not rely on this model.",
}


class Constant(Schema):
    """A fitted constant: it multiplies `term` in `place`, such as the numerator of one rate.

    `name` is its key in `model.parameters`. `source` is what offered the term: "network", "LSTM", "library", or
    the name of your own proposer.
    """

    place: str
    term: str
    value: float
    standard_error: float
    name: str = ""
    source: str = ""


class Candidate(Schema):
    """A point on the front of size against error.

    `error` is the RMS residual on held-out data; for dynamics, as a share of the rate's deviation.
    """

    output: str
    size: int
    error: float
    equation: str
    chosen: bool


class Record(Schema):
    """The evidence behind a learned model.

    Attributes:
        verdict: "exact", "noise", "approximate" or "poor"; the manual says what each promises.
        constants: each parameter with its place, term, value and standard error.
        front: the candidates of the search, by size and error.
        held_out: prediction error on data that the choice of terms never saw.
        ranges: (low, high) that the data covered, for each state and input.
        start: the first trial's first state.
        factors: where each factor of the equations came from.
        notes: what was inferred or left out, and why; and what the data cannot tell.
        smooth_inputs: whether the inputs were read as samples of a smooth signal, and not as held.
        confounded: the inputs that followed the states or each other, so that their own effect is unknown.
        logged_bounds: the inputs whose bounds are only the range that a log covered.
    """

    method: str
    verdict: Verdict
    held_out: Score
    ranges: dict[str, tuple[FiniteFloat, FiniteFloat]]
    start: dict[str, FiniteFloat]
    factors: dict[str, str]
    constants: tuple[Constant, ...]
    front: tuple[Candidate, ...]
    notes: tuple[str, ...]
    smooth_inputs: bool = False
    confounded: tuple[str, ...] = ()
    logged_bounds: tuple[str, ...] = ()

    @property
    def sources(self) -> dict[str, str]:
        """Parameter name → where its term came from, if that was recorded."""
        return {each.name: each.source for each in self.constants if each.source}

    @property
    def named_constants(self) -> list[Constant]:
        """Those of the equations that the user gave."""
        return [each for each in self.constants if each.source == "known"]

    def overridden(self, values: Mapping[str, float]) -> "Record":
        """After parameters were set or tracked. The verdict was a promise about the fitted values, so it lapses."""
        note = f"Changed since the fit: {', '.join(values)}. The held-out and standard errors are the fit's."
        return self.replace(
            verdict="poor" if self.verdict == "poor" else "approximate",
            constants=[each.replace(value=values.get(each.name, each.value)) for each in self.constants],
            notes=tuple(dict.fromkeys([*self.notes, note])),
        )
