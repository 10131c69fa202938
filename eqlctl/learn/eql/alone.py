"""The network alone, as in the paper: a sweep over depth and λ, and one of its members chosen."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import sympy

from eqlctl.errors import EqlctlError
from eqlctl.learn.eql.ensemble import Ensemble, Member
from eqlctl.learn.eql.network import forward, with_ones
from eqlctl.learn.eql.readout import to_sympy
from eqlctl.learn.eql.training import Recipe, Sample
from eqlctl.learn.tables import Equation, Split, Table, select
from eqlctl.model.printing import show
from eqlctl.model.record import Candidate

FINAL_ROWS = 5000
MAX_WRITTEN = 20_000  # operations in a network's equations, written out


class _Entry(NamedTuple):
    ensemble: Ensemble
    member: Member
    units: int
    error: float


def network_alone(
    data: Split,
    names: Sequence[str],
    outputs: Sequence[str],
    depths: Sequence[int],
    budget: float,
    rng: np.random.Generator,
) -> list[Equation]:
    entries = []
    for depth in depths:
        recipe = Recipe(
            depth=depth,
            members=32,
            steps=max(1, round(1500 * depth * budget)),
            batch=64,
            strengths=(3e-4, 1e-2),
            sharpened=8,
            sharpening_steps=max(8, round(100 * min(budget, 1))),
        )
        ensemble = Ensemble(recipe, data.training.points, data.training.targets, rng)
        entries += [
            _entry(ensemble, member, data)
            for member in ensemble.members
            if _written_size(ensemble, member) < MAX_WRITTEN
        ]
    if not entries:
        raise EqlctlError("no network became sparse enough to write down; raise the budget")
    second = [_rms(*entry[:2], data.extrapolation) if data.extrapolation else entry.units for entry in entries]
    chosen = entries.pop(select([entry.error for entry in entries], second))
    ensemble = chosen.ensemble
    more = Sample(ensemble.data.x[:, :FINAL_ROWS], ensemble.data.y[:, :FINAL_ROWS])
    chosen = _entry(ensemble, next(iter(ensemble.sharpen([chosen.member], more, 20)), chosen.member), data)

    front: list[_Entry] = []
    for entry in sorted([chosen, *entries], key=lambda entry: (entry.units, entry.error)):
        if entry is chosen or not front or entry.error < front[-1].error:
            front.append(entry)
    written = [_expressions(entry, names) for entry in front]
    return [
        Equation(
            expression,
            [
                Candidate(
                    output=output, size=entry.units, error=entry.error, equation=show(each[row]), chosen=entry is chosen
                )
                for entry, each in zip(front, written)
            ],
            (),
            {},
        )
        for row, (output, expression) in enumerate(zip(outputs, _expressions(chosen, names)))
    ]


def _entry(ensemble: Ensemble, member: Member, data: Split) -> _Entry:
    units = ensemble.shape.units
    connected = sum(int((influence[: 4 * units] > 1e-3).sum()) for influence in ensemble.influences(member))
    return _Entry(ensemble, member, connected, _rms(ensemble, member, data.validation))


def _rms(ensemble: Ensemble, member: Member, table: Table) -> float:
    run = forward(ensemble.shape.split(member.weights[None]), with_ones(ensemble.inputs(table.points)))
    miss = (run.output[0].numpy() - ensemble.outputs(table.targets)) * ensemble.outputs.spread[:, None]
    return float(np.sqrt(np.mean(miss**2)))


def _written_size(ensemble: Ensemble, member: Member) -> float:
    sizes = np.ones(ensemble.shape.inputs)
    for layer in ensemble.layers(member):
        sums = (layer != 0) @ np.append(sizes + 1, 1)
        units = ensemble.shape.units
        sizes = (
            np.append(sums[: 3 * units], sums[3 * units : 4 * units] + sums[4 * units : 5 * units])
            if len(sums) == 5 * units
            else sums
        )
    return float(sums.sum())


def _expressions(entry: _Entry, names: Sequence[str]) -> list[sympy.Expr]:
    inputs, outputs = entry.ensemble.inputs, entry.ensemble.outputs
    scaled = [
        (sympy.Symbol(name) - (middle or 0)) / spread
        for name, middle, spread in zip(names, inputs.middle, inputs.spread)
    ]
    plain = to_sympy(entry.ensemble.layers(entry.member), scaled)
    return [spread * each + (middle or 0) for each, middle, spread in zip(plain, outputs.middle, outputs.spread)]
