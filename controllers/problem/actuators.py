"""Planning past a dead zone or a saturation of an input, within which no slope would guide the solver."""

from dataclasses import replace
from typing import Any

import casadi as ca
import numpy as np
import sympy

from eqlctl.controllers.problem.scales import Scales
from eqlctl.model.buffered import Buffered, dense_function
from eqlctl.model.model import Model
from eqlctl.model.named import clip, deadzone
from eqlctl.model.operators import operations

IDLE = 1e-6  # of the dead zone: a smaller effect is not worth crossing it for


class Actuators:
    """Where an input acts through one such function alone, a plan holds that function's value: its effect.

    Attributes:
        model: in terms of the effects.
        effect, command: from the inputs to their effects, and back.
    """

    def __init__(self, model: Model) -> None:
        u = ca.SX.sym("u", len(model.inputs))
        effects, commands, shaped = u.elements(), u.elements(), []
        for column, name in enumerate(model.inputs):
            if call := _only_use(model, sympy.Symbol(name)):
                shapes = [float(each) for each in call.args[1:]]
                effects[column] = call.compute(operations("casadi"), u[column], *shapes)
                if isinstance(call, deadzone):
                    commands[column] += shapes[0] * ca.sign(u[column]) * (ca.fabs(u[column]) > IDLE * shapes[0])
                shaped.append(name)
        self.effect = dense_function("effect", [u], [ca.vertcat(ca.SX(0, 1), *effects)])
        self.command = dense_function("command", [u], [ca.vertcat(ca.SX(0, 1), *commands)])
        self._effect, self._command, self._is_plain = Buffered(self.effect), Buffered(self.command), not shaped

        def unshaped(tree: Any, _: str = "") -> Any:
            if not isinstance(tree, list):
                return tree
            return (
                tree[1]
                if tree[0] in ("clip", "deadzone") and tree[1] in shaped
                else [tree[0], *map(unshaped, tree[1:])]
            )

        self.model = replace(model, form=model.form.mapped(unshaped)) if shaped else model

    def effect_of(self, inputs: Any) -> Any:
        return inputs if self._is_plain else self._effect(inputs)[0][0]

    def commands_for(self, effects: Any) -> Any:
        """(stages, inputs) both."""
        return effects.copy() if self._is_plain else np.array([self._command(row)[0][0] for row in effects])

    def narrowed(self, scales: Scales) -> Scales:
        """With the bounds of the effects."""
        count = len(self.model.states)
        low, high = (np.append(each[:count], self.effect_of(each[count:])) for each in (scales.low, scales.high))
        return replace(scales, low=low, high=high, neutral=self.effect_of(scales.neutral))


def _only_use(model: Model, symbol: sympy.Symbol) -> Any:
    rates = sympy.Tuple(*model.equations.values())
    calls = [each for each in rates.atoms(clip, deadzone) if each.args[0] == symbol and each.free_symbols == {symbol}]
    return (
        calls[0] if len(calls) == 1 and symbol not in rates.xreplace({calls[0]: sympy.Dummy()}).free_symbols else None
    )
