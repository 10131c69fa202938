"""Learning in a body's own axes from an angular velocity that was logged in the world's.

A body's inertia and torques are constant in its own axes. With ω = R ω_body, the rates are ω' = R ω_body'.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import sympy

from eqlctl.data.rotations import matrix
from eqlctl.data.trial import Trial
from eqlctl.learn.prepare.dataset import Dataset
from eqlctl.learn.prepare.turns import Turn
from eqlctl.model.form import Form
from eqlctl.model.model import Model
from eqlctl.model.trees import symbols_of


def world_turns(dataset: Dataset) -> list[Turn]:
    """Those whose angular velocity is three states in the world's axes."""
    return [turn for turn in dataset.motion.turns if not turn.in_body and max(turn.spin) < dataset.data.states.shape[1]]


def in_body_axes(trial: Trial, turns: Sequence[Turn]) -> Trial:
    states = trial.unwrapped_states()
    for turn in turns:
        states[:, turn.spin] = np.transpose(_turned(turn, states.T, states.T, is_back=True))
    return replace(trial, states=states, signals=trial.signals.replace(observation_space=(), observes=None))


def in_world_axes(model: Model, turns: Sequence[Turn], original: Model) -> Model:
    """The equations and parameters of `model`, which is in the body's axes, on the signals of `original`."""
    symbols = symbols_of([*model.signals.variables, *model.parameters])
    variables, equations = list(symbols.values()), model.form.in_sympy(symbols)[0]
    rates = [equations[name] for name in model.states]
    for turn in turns:
        spin = dict(zip((variables[column] for column in turn.spin), _turned(turn, variables, variables, is_back=True)))
        rates = [rate.xreplace(spin) for rate in rates]
        for column, rate in [*zip(turn.spin, _turned(turn, variables, rates)), *turn.rates(variables).items()]:
            rates[column] = sympy.sympify(rate)
    form = Form.of(dict(zip(model.states, rates))).replace(bounds=model.form.bounds)
    return replace(model, signals=original.signals, form=form)


def _turned(turn: Turn, states: Any, vectors: Any, is_back: bool = False) -> list[Any]:
    """The entries of `vectors` at the angular velocity's columns, from the body's axes to the world's or back."""
    rows = matrix([states[column] for column in turn.quaternion])
    return [
        sum(entry * (gain / own) * vectors[column] for entry, gain, column in zip(row, turn.gains, turn.spin))
        for row, own in zip(zip(*rows) if is_back else rows, turn.gains)
    ]
