"""A controller's step and its setter of targets as CasADi functions of one memory, for the C export."""

from collections.abc import Mapping
from typing import Any, get_args

import casadi as ca
import numpy as np

from eqlctl.controllers.episode import PRECEDENCE, Status
from eqlctl.controllers.estimating.estimator import ALARMS
from eqlctl.controllers.monitoring.watch import HUGE
from eqlctl.controllers.mpc import MPC
from eqlctl.controllers.planning.realtime import FLAGS
from eqlctl.controllers.planning.sweeps import ARRIVED
from eqlctl.controllers.problem.scales import ROTATION_SIZE
from eqlctl.controllers.symbolic.algebra import clamp, either, repeated
from eqlctl.controllers.symbolic.layout import Layout
from eqlctl.errors import EqlctlError, require_known


class Standalone:
    """Attributes:
    layout: of the memory. first: its values after a reset.
    told: the disturbances that the observation lacks. The caller writes them into the memory.
    """

    def __init__(self, policy: MPC, start: Mapping[str, float] | None) -> None:
        self._policy, model, task, goal = policy, policy.model, policy.task, policy.goal
        if task.parameters:
            raise EqlctlError("the C export does not adapt; export MPC(policy.model, ...), built without adapt")
        if goal.is_moving:
            raise EqlctlError("the C export needs a fixed target, not a reference trajectory; its setter can move it")
        if not model.record and not start:
            raise EqlctlError("give the state at which the first plan begins, as start={...} (or --start)")
        require_known(start or {}, model.states, "state in start")
        wanted = goal.wish(0.0)[policy.aiming.layout.spans["wanted"]][: task.states]
        usual = model.record.start if model.record else dict(zip(model.states, wanted.tolist()))
        state = np.array([{**usual, **(start or {})}[name] for name in model.states])
        self._plan = policy.first_plan(state)
        if not goal.is_holdable:
            raise EqlctlError("no steady state is near the target, so there is nothing safe to export")
        if not (self._plan.arrives and self._plan.keeps_limits):
            place = ", ".join(f"{name}={value:.3g}" for name, value in zip(model.states, state))
            raise EqlctlError(
                f"no first plan reaches the target from {place}, so there is nothing safe to export; "
                "if the machine begins elsewhere, give that as start={...} (or --start)"
            )

        self.told = [name for name in task.disturbances if name not in policy.estimator.sensors.disturbances]
        first = {
            "told": np.full(len(self.told), np.nan),
            "filter": np.zeros(policy.estimator.function.numel_in(0)),
            "last_input": task.scales.neutral,
            "phase": np.zeros(1),
            "steps": np.zeros(1),
            "state": state,
            "disturbances": goal.aim[policy.aiming.layout.spans["settled_at"]],
            "aim": goal.aim,
            "plan": self._plan.vector,
        }
        self.layout = Layout(**{name: len(values) for name, values in first.items()})
        self.first = np.concatenate(list(first.values()))

    def step(self, name: str) -> ca.Function:
        """(memory, observation) → (memory, inputs, status)"""
        policy, plan = self._policy, self._plan
        task, solver, estimator, aiming = policy.task, policy.solver, policy.estimator, policy.aiming
        memory, observation = ca.MX.sym("memory", self.layout.size), ca.MX.sym("y", len(estimator.sensors.observes))
        old, places = self.layout.split(memory), estimator.sensors.disturbances
        measured = [observation[places[n]] if n in places else old.told[self.told.index(n)] for n in task.disturbances]
        kept, belief, _ = estimator.function(
            old.filter, observation, old.last_input, ca.MX(0, 2), repeated(ca.vcat(measured), 2)
        )
        believed, vector, draft = estimator.layout.split(belief), old.aim, old.plan
        if task.model.rotations:
            vector, draft = self._begun_here()(old.phase == 0, vector, draft, believed.state, believed.disturbances)
        if task.disturbances or task.reads_time:
            aim, end = aiming.layout.split(vector), old.steps * task.model.dt + plan.stages * task.seconds
            vector = aiming.renew(aiming.layout.join(aim, time=end), believed.disturbances, aim.rest)
        aim, shift = aiming.layout.split(vector), old.phase == task.stride
        phase = old.phase * (1 - shift)
        now = policy.stages.now.join(
            shift=shift,
            share=1 - phase / task.stride,
            time=(old.steps - phase) * task.model.dt,
            belief=ca.horzcat(believed.state, believed.offset, believed.deviation),
            last_input=policy.actuators.effect(old.last_input),
            parameters=ca.MX(0, 1),
        )
        course = policy.stages.course.table(
            plan.stages + 1,
            reference=aim.rest,
            settled_at=aim.settled_at,
            disturbances=believed.disturbances,
            wander=0 * believed.disturbances,
        )
        improved = solver.iteration(plan.stages)(draft, now, vector, course)

        planned = plan.layout.split(improved)
        flags = dict(zip(FLAGS, ca.vertsplit(planned.flags)))
        applies = dict(zip(ALARMS, ca.vertsplit(believed.alarms))) | {"diverged": flags["diverges"]}
        applies |= {"replanning": 1 - flags["arrives"] * flags["keeps_limits"], "unreachable": 1 - aim.is_holdable}
        status = ca.MX(0)
        for label in (each for each in reversed(PRECEDENCE) if each in applies):
            status = ca.if_else(applies[label], get_args(Status).index(label), status)
        # While nothing is known, the plan waits and the input is neutral.
        action = self._action(ca.if_else(believed.is_blind, task.scales.neutral, planned.inputs[:, 0]))
        new = {
            "phase": phase + 1,
            "state": believed.state,
            "disturbances": believed.disturbances,
            "aim": vector,
            "plan": improved,
        }
        new = {key: ca.if_else(believed.is_blind, getattr(old, key), value) for key, value in new.items()}
        later = self.layout.join(old, filter=kept, last_input=action, steps=old.steps + 1, **new)
        return ca.Function(name, [memory, observation], [later, action, status])

    def _begun_here(self) -> ca.Function:
        """(whether no step has been made, aim, plan, state, disturbances) → the aim and the plan to go on with.

        A body may start at any heading. The aim then keeps that one, and a plan that was made for another is dropped
        for one that stays where the body is.
        """
        task, aiming, layout = self._policy.task, self._policy.aiming, self._plan.layout
        sizes = aiming.layout.size, layout.size, task.states, len(task.disturbances)
        vector, planned, state, disturbances = given = [ca.MX.sym("given", size) for size in sizes]
        aim, plan = aiming.aim(vector, state, disturbances), layout.split(planned)
        rest, holding = task.at_rest(aiming.layout.split(aim).rest)
        here, turned = (
            ca.vertcat(task.quantities.lifted(state), rest[task.states :, 0]),
            task.model.signals.rotation_columns.ravel().tolist(),
        )
        is_turned = ca.norm_inf((task.aligned(here, plan.states) - plan.states[:, 0])[turned]) > ARRIVED * ROTATION_SIZE
        still = {"states": here, "inputs": holding, "draft_states": here, "draft_inputs": holding}
        still |= {
            "laws": ca.vertcat(ca.vec(aiming.layout.split(aim).gain), ca.DM.zeros(task.inputs)),
            "multipliers": ca.DM.zeros(task.limits),
        }
        anew = layout.join(plan, **{name: repeated(column, layout.shapes[name][1]) for name, column in still.items()})
        return either("begin", given, [aim, ca.if_else(is_turned, anew, planned)], [vector, planned])

    def setter(self, name: str) -> ca.Function:
        """(memory, a value for each name in the target) → (memory, status). One that is refused changes nothing."""
        policy, layout, quantities = self._policy, self._policy.aiming.layout, self._policy.task.quantities
        places = [quantities.names.index(each) for each in policy.goal.target]
        memory, values = ca.MX.sym("memory", self.layout.size), ca.MX.sym("target", len(places))
        old, wish = self.layout.split(memory), ca.MX(ca.DM(policy.goal.wish(0.0)))
        wish[[layout.spans["wanted"].start + place for place in places]] = values
        measured = dict(zip(policy.task.disturbances, ca.vertsplit(old.disturbances)))
        for told, value in zip(self.told, ca.vertsplit(old.told)):
            measured[told] = ca.if_else(ca.fabs(value) < HUGE, value, measured[told])
        aim = policy.aiming.aim(wish, old.state, ca.vcat(list(measured.values())))
        low, high = np.fmax(quantities.low[places], -HUGE), np.fmin(quantities.high[places], HUGE)
        is_taken = ca.mmin((low <= values) * (values <= high)) * layout.split(aim).is_holdable
        later = self.layout.join(old, aim=ca.if_else(is_taken, aim, old.aim))
        return ca.Function(name, [memory, values], [later, (1 - is_taken) * get_args(Status).index("unreachable")])

    def _action(self, effects: Any) -> Any:
        """For a discrete env, the nearest of the action values that are within the limits, if any is."""
        (low, high), values = self._policy.bounds, self._policy.model.signals.action_values
        inputs = clamp(self._policy.actuators.command(effects), low.astype(float), high.astype(float))
        within = [value for value in values if np.isclose(value, np.clip(value, low[0], high[0]))]
        nearest, *others = within or values or [inputs]
        for value in others:
            nearest = ca.if_else(ca.fabs(inputs - value) < ca.fabs(inputs - nearest), value, nearest)
        return nearest
