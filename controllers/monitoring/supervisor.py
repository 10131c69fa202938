"""The last word on each step: its status, whether the controller has stopped, and the input that is sent."""

from collections.abc import Sequence

import casadi as ca
import numpy as np

from eqlctl.controllers.monitoring.fallback import OnFault, fallback
from eqlctl.controllers.problem.quantities import Quantities
from eqlctl.controllers.problem.scales import Scales
from eqlctl.controllers.status import STATUSES, Status, code_of
from eqlctl.controllers.symbolic.algebra import clamp, either
from eqlctl.controllers.symbolic.layout import Layout
from eqlctl.data.signals import float32_bounds
from eqlctl.model.buffered import dense_function
from eqlctl.model.model import Model

DIVERGING_RADIANS, DIVERGING_STEPS = 2.0, 10  # for which plans may diverge before the machine has run away
PLANNER_ALARMS: tuple[Status, ...] = ("diverged", "replanning", "unreachable", "not_converged", "bad_observation")


class Supervisor:
    """Attributes:
    function: (memory, belief, the planned input, flags for `PLANNER_ALARMS`, a steady state, its input, the values of
        the `named`) → (memory, the input to send, the status's code).
    memory: its layout; it starts as zeros. `stop` is the code of the status with which the controller stopped, or 0.
    bounds: the inputs' lowest and highest, as float32.
    """

    def __init__(
        self,
        model: Model,
        scales: Scales,
        quantities: Quantities,
        belief: Layout,
        named: Sequence[str],
        on_fault: OnFault,
    ) -> None:
        count = len(model.states)
        self._values = model.signals.action_values
        self.bounds = float32_bounds(scales.low[count:], scales.high[count:])
        self.memory = Layout(stop=1, diverging=1, safe_input=len(model.inputs))
        safe = fallback(model, scales, quantities, named, on_fault)
        patience = max(DIVERGING_STEPS, DIVERGING_RADIANS / (scales.pace * model.dt))
        judge = self._judge(belief, patience, may_stop=on_fault != "continue")

        memory, believed, alarms = judge.mx_in()
        planned = ca.MX.sym("planned", len(model.inputs))
        state, holding, _, _, values = safe.mx_in()
        later, code, has_just_stopped = judge(memory, believed, alarms)
        # The input to stop with takes a simulation, so it is worked out only in the step that stops.
        given = [later, believed, state, holding, values]
        symbols = [ca.MX.sym("given", each.sparsity()) for each in given]
        known = belief.split(symbols[1])
        chosen = safe(*symbols[2:4], known.neutral, known.trusted_offset, symbols[4])
        stopped = self.memory.join(self.memory.split(symbols[0]), safe_input=chosen)
        later = either("stop", symbols, [stopped], symbols[:1])(has_just_stopped, *given)
        inputs = self._sender(belief)(later, believed, planned)
        arguments = [memory, believed, planned, alarms, state, holding, values]
        self.function = ca.Function("supervisor", arguments, [later, inputs, code])

    def _judge(self, belief: Layout, patience: float, may_stop: bool) -> ca.Function:
        """(memory, belief, alarms) → (memory, the status's code, whether this step stops the controller)"""
        sizes = {"memory": self.memory.size, "belief": belief.size, "alarms": len(PLANNER_ALARMS)}
        given = [ca.SX.sym(name, size) for name, size in sizes.items()]
        old = self.memory.split(given[0])
        known = belief.split(given[1])
        applies = {name: flag * (1 - known.is_blind) for name, flag in zip(PLANNER_ALARMS, ca.vertsplit(given[2]))}
        applies["bad_observation"] = ca.logic_or(applies["bad_observation"], known.is_bad)
        applies["mismatch"] = ca.logic_or(known.is_mismatch, known.is_lost)
        applies["outside_limits"] = known.is_outside
        diverging = applies["diverged"] * (old.diverging + 1)
        stop = ca.if_else(
            known.is_lost, STATUSES.index("mismatch"), (diverging > patience) * STATUSES.index("diverged")
        )
        stop = ca.if_else(old.stop, old.stop, stop * may_stop)
        later = self.memory.join(old, stop=stop, diverging=diverging)
        return dense_function("judge", given, [later, ca.if_else(stop, stop, code_of(applies)), stop != old.stop])

    def _sender(self, belief: Layout) -> ca.Function:
        """(memory, belief, the planned input) → the input. For a discrete env it is the nearest within the limits."""
        low, high = (each.astype(float) for each in self.bounds)
        sizes = {"memory": self.memory.size, "belief": belief.size, "planned": len(low)}
        given = [ca.SX.sym(name, size) for name, size in sizes.items()]
        own = self.memory.split(given[0])
        known = belief.split(given[1])
        inputs = clamp(
            ca.if_else(own.stop, own.safe_input, ca.if_else(known.is_blind, known.neutral, given[2])), low, high
        )
        within = [value for value in self._values if np.isclose(value, np.clip(value, low[0], high[0]))]
        nearest, *others = within or self._values or [inputs]
        for value in others:
            nearest = ca.if_else(ca.fabs(inputs - value) < ca.fabs(inputs - nearest), value, nearest)
        return dense_function("sender", given, [ca.SX(nearest)])
