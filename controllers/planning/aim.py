"""From a target to the steady state nearest it and the LQR that holds it, in CasADi, for Python and C alike."""

from functools import cached_property
from types import SimpleNamespace
from typing import Any

import casadi as ca
import numpy as np

from eqlctl.controllers.planning.task import Task
from eqlctl.controllers.symbolic.algebra import clamp, either, least_squares, repeated, solve_definite, symmetric
from eqlctl.controllers.symbolic.layout import Layout
from eqlctl.model.buffered import dense_function

STEADY = 1e-3  # sizes per radian of the fastest motion
EXACT, HOLDABLE = 0.003, 0.1  # sizes by which the steady state differs from the target; an output must be exact
# Weights of the search's residuals, each of which gives way only to those before it.
DRIFT, LIMIT, OUTPUT, STATE, STAYING, OTHER = 1e4, 1e3, 1e2, 1.0, 0.3, 0.01
ROOM = 0.1  # sizes from a limit
SETTLING_STEPS, STILL = 4, 1e-5  # in a round; and the sizes under which a step ends the search
ROUNDS, ROUNDS_FOR_OUTPUTS = 4, 12  # from a start that may be far
INPUT_STARTS = (0.5, 0.8, 0.2)  # shares of the range: an input that enters as its square has no slope at zero
POSES, POSES_FOR_OUTPUTS = 4, 16  # further starts, since the first may be singular or lead to a limit
ROUGH = 1e3  # ranks a result that is only just exact after any other, and one that drifts last
LQR_STAGES, RENEWED_STAGES = 200, 8


class Aiming:
    """An aim is one vector, of `layout`. The caller writes these, each (quantities,) or (states,):

    wanted, speeds: each quantity's value and rate. is_targeted: where they count. weights: as in `Task`.
    time: when plans end.
    must_rest: the states that keep to their speeds. may_drift: those of them that need not, if they cannot.
    stays: the states that are best left where they are.

    The functions add `rest`, the steady state, with the disturbances that it was `settled_at` and its slopes
    `by_offset` and `by_disturbance`; the LQR's `value` and `gain`; and whether the target `is_holdable`.
    `point` is how far the search has come, steady or not.
    """

    def __init__(self, task: Task) -> None:
        self._task, count, states, measured = task, len(task.quantities.names), task.states, len(task.disturbances)
        self._variables, self._values = states + task.inputs, task.stage.shapes["values"][0]
        self.layout = Layout(
            wanted=count,
            speeds=count,
            is_targeted=count,
            weights=count,
            time=1,
            must_rest=states,
            may_drift=states,
            stays=states,
            point=self._variables,
            rest=count,
            settled_at=measured,
            by_offset=(count, states),
            by_disturbance=(count, measured),
            value=(task.size, task.size),
            gain=(task.inputs, task.size),
            is_holdable=1,
        )

    @cached_property
    def aim(self) -> ca.Function:
        """(aim, the present states, values) → the whole aim. Other starts are tried only if the first one fails."""
        task, vector, values = self._task, ca.MX.sym("aim", self.layout.size), ca.MX.sym("values", self._values)
        present = ca.MX.sym("present", task.states)
        aim = self.layout.split(self._staying(self.layout.split(vector), task.quantities.lifted(present)))
        aim.point = aim.wanted[: self._variables]
        aim.rest = task.quantities.of(aim.point[: task.states], aim.point[task.states :])
        aim.by_offset, aim.by_disturbance = 0 * aim.by_offset, 0 * aim.by_disturbance
        aim.settled_at = values[len(task.parameters) :, 0]
        begun = self.layout.join(aim)
        first, miss = self._search(begun, values)
        found = self._retries()(miss > EXACT / 10, begun, first, miss, values)
        aim = self.layout.split(found)
        value, gain = self._regulator(LQR_STAGES)(0 * aim.value, aim.rest, found, values)
        return ca.Function("aim", [vector, present, values], [self.layout.join(aim, value=value, gain=gain)])

    @cached_property
    def renew(self) -> ca.Function:
        """(aim, values, the reference where plans end) → the aim, following a small change of any of them."""
        vector, values = ca.MX.sym("aim", self.layout.size), ca.MX.sym("values", self._values)
        aim = self.layout.split(self._adopt(self.settle(vector, values)[0], values)[0])
        end = ca.MX.sym("end", aim.rest.numel())
        # Forgetting keeps the horizon finite, and with it the cost of a state that cannot be steered.
        older = (1 - RENEWED_STAGES / LQR_STAGES) * aim.value
        value, gain = self._regulator(RENEWED_STAGES)(older, end, self.layout.join(aim), values)
        return ca.Function("renew", [vector, values, end], [self.layout.join(aim, value=value, gain=gain)])

    @cached_property
    def settle(self) -> ca.Function:
        """(aim, values) → the aim with `point` moved on, the quantities there, their drift, the last step's length."""
        task, vector, values = self._task, ca.MX.sym("aim", self.layout.size), ca.MX.sym("values", self._values)
        aim = self.layout.split(vector)
        for _ in range(SETTLING_STEPS):
            aim.point, drift, length = self._step(aim.point, vector, values)
        reached = task.quantities.of(aim.point[: task.states], aim.point[task.states :])
        return ca.Function("settle", [vector, values], [self.layout.join(aim), ca.densify(reached), drift, length])

    @cached_property
    def _search(self) -> ca.Function:
        """(aim, values) → as `_adopt`, from afar.

        Each round asks the states to stay where the last left them. A pull from far away would fight the outputs.
        """
        vector, values = ca.MX.sym("aim", self.layout.size), ca.MX.sym("values", self._values)
        given, found = [vector, values, ca.MX.sym("length")], [vector, ca.MX(np.inf)]
        settled, _, _, length = self.settle(vector, values)
        aim = self.layout.split(settled)
        again = either("round", given, [self._staying(aim, aim.point[: self._task.states]), length], given[::2])
        for _ in range(ROUNDS_FOR_OUTPUTS if self._task.quantities.outputs.names else ROUNDS):
            found = again(found[1] > STILL, found[0], values, found[1])
        return ca.Function("search", [vector, values], self._adopt(found[0], values))

    def _staying(self, aim: SimpleNamespace, states: ca.MX) -> ca.MX:
        here, others = ca.vertsplit(aim.wanted, [0, self._task.states, aim.wanted.numel()])
        return self.layout.join(aim, wanted=ca.vertcat(ca.if_else(aim.stays, states, here), others))

    def _retries(self) -> ca.Function:
        """(a flag, the aim as begun, the first result and its miss, values) → the nearest exact one, else the first."""
        task, layout, count = self._task, self.layout, self._task.states
        lengths = {"begun": layout.size, "first": layout.size, "miss": 1, "values": self._values}
        begun, first, first_miss, values = given = [ca.MX.sym(*each) for each in lengths.items()]
        aim, sizes = layout.split(begun), task.scales.size[:count]
        x, u = aim.point[:count], aim.point[count:]
        low, high = task.scales.low[:count], task.scales.high[:count]
        is_bounded, reach = np.isfinite(high - low), np.where(task.model.signals.is_angle, np.pi, sizes)
        poses, rng = POSES_FOR_OUTPUTS if task.quantities.outputs.names else POSES, np.random.default_rng(0)
        draws = rng.permuted(np.tile((np.arange(poses)[:, None] + 0.5) / poses, count), axis=0)  # a Latin hypercube
        starts = [
            layout.join(aim, point=ca.vertcat(x, task.low + part * (task.high - task.low))) for part in INPUT_STARTS
        ]
        for draw in np.where(is_bounded, low, -reach) + draws * np.where(is_bounded, high - low, 2 * reach):
            pose = ca.if_else(aim.is_targeted[:count], x, ca.DM(1.0 * ~is_bounded) * x + draw)
            starts.append(self._staying(layout.split(layout.join(aim, point=ca.vertcat(pose, u))), pose))
        starts.append(layout.join(aim, must_rest=aim.must_rest * (1 - aim.may_drift)))
        results, misses = self._search.map(len(starts))(ca.horzcat(*starts), repeated(values, len(starts)))
        best, least = first, ca.if_else(first_miss <= EXACT, ROUGH, np.inf)
        for place, (result, miss) in enumerate(zip(ca.horzsplit(results), ca.horzsplit(misses))):
            away = aim.stays * task.miss(task.at_rest(layout.split(result).rest)[0], aim.rest)[:count] / sizes
            distance = ca.sumsqr(away) + ROUGH * ((miss > EXACT / 10) + 2 * (place == len(starts) - 1))
            is_better = (miss <= EXACT) * (distance < least)
            best, least = ca.if_else(is_better, result, best), ca.if_else(is_better, distance, least)
        return either("retry", given, [best], [first])

    @cached_property
    def _adopt(self) -> ca.Function:
        """(aim, values) → the aim with `point` as its rest if that is steady, and the sizes by which that misses."""
        task, vector, values = self._task, ca.SX.sym("aim", self.layout.size), ca.SX.sym("values", self._values)
        aim, offset, quantities = self.layout.split(vector), ca.SX.sym("offset", task.states), task.quantities
        measured, reached = values[len(task.parameters) :, 0], quantities.of(*ca.vertsplit(aim.point, self._edges))
        residual, drift, slopes = self._residual(aim.point, vector, values, offset)
        changes = -least_squares(slopes, ca.jacobian(residual, ca.vertcat(offset, measured)))
        changes = ca.jacobian(reached, aim.point) @ ca.diag(task.scales.size) @ changes
        changes, drift = ca.substitute([changes, drift], [offset], [0 * offset])
        is_steady = (drift < STEADY) * (ca.sumsqr(changes) < np.inf)
        new = {"rest": reached, "by_offset": changes[:, : task.states], "by_disturbance": changes[:, task.states :]}
        kept = {name: ca.if_else(is_steady, each, getattr(aim, name)) for name, each in new.items()}
        kept["settled_at"] = ca.if_else(is_steady, measured, aim.settled_at)
        misses = aim.is_targeted * ca.fabs(reached - aim.wanted) / quantities.size
        miss = ca.if_else(is_steady, ca.mmax(ca.vertcat(misses, quantities.excess(reached))), np.inf)
        allowed = np.where(np.arange(len(quantities.names)) < self._variables, HOLDABLE, EXACT)
        is_holdable = is_steady * ca.mmin(ca.vertcat(misses < allowed, quantities.excess(reached) < EXACT))
        return dense_function("adopt", [vector, values], [self.layout.join(aim, is_holdable=is_holdable, **kept), miss])

    @property
    def _edges(self) -> list[int]:
        return [0, self._task.states, self._variables]

    @cached_property
    def _step(self) -> ca.Function:
        """(point, aim, values) → one Gauss–Newton step within the limits, the drift before it, and its length."""
        task, scales, point = self._task, self._task.scales, ca.SX.sym("point", self._variables)
        vector, values = ca.SX.sym("aim", self.layout.size), ca.SX.sym("values", self._values)
        residual, drift, slopes = self._residual(point, vector, values, 0)
        step, signals = -least_squares(slopes, residual), task.model.signals
        longest = np.where(np.append(signals.is_angle | signals.is_rotation, np.zeros(task.inputs)), 0.5, 2.0)
        step = ca.if_else(ca.sumsqr(step) < np.inf, step / ca.fmax(1, ca.norm_inf(step / longest)), 0)
        x, u = ca.vertsplit(clamp(point + scales.size * step, scales.low, scales.high), self._edges)
        moved = ca.vertcat(task.model.casadi_unit(x), u)
        length = ca.norm_inf((moved - point) / scales.size)
        return dense_function("step", [point, vector, values], [moved, drift, length])

    def _residual(self, point: ca.SX, vector: ca.SX, values: ca.SX, offset: Any) -> tuple[ca.SX, ca.SX, ca.SX]:
        """The weighted residuals, the largest drift, and the residuals' slopes per size."""
        task, quantities, aim = self._task, self._task.quantities, self.layout.split(vector)
        (x, u), first, sizes = ca.vertsplit(point, self._edges), self._variables, task.quantities.size
        reached, rates = quantities.of(x, u), task.dynamics(x, u, values) + offset
        rates = ca.vertcat(rates, 0 * u, ca.jtimes(reached[first:, 0], x, rates))
        counts = ca.vertcat(aim.must_rest, ca.SX(task.inputs, 1), aim.is_targeted[first:, 0])
        drift = counts * (rates - aim.speeds) / (sizes * task.scales.pace)
        idle = ca.vertcat(ca.if_else(aim.stays, STAYING, OTHER), OTHER * ca.SX.ones(task.inputs))
        pulls = ca.vertcat(ca.if_else(aim.is_targeted[:first], STATE, idle), OUTPUT * aim.is_targeted[first:, 0])
        misses = pulls * (reached - aim.wanted) / sizes
        # A state that is free to choose its place keeps some way off its limits, if it can.
        is_free = ca.vertcat(aim.stays, ca.SX(len(sizes) - task.states, 1))[quantities.limited.tolist(), 0]
        excess = quantities.excess(reached)
        beyond, near = ca.fmax(excess + STILL * is_free, 0), is_free * ca.fmax(excess + ROOM, 0)
        norms = [ca.sumsqr(x[columns]) - 1 for columns in task.model.signals.rotation_columns.tolist()]
        residual = ca.vertcat(DRIFT * ca.vertcat(drift, *norms), LIMIT * beyond, STATE * near, misses)
        slopes = ca.jacobian(residual, point) @ ca.diag(sizes[:first])
        if quantities.outputs.names:  # damping by the outputs' own miss gets past a singular pose
            damping = ca.norm_2(misses[first:]) / 2 * ca.SX.eye(first)[: task.states, :]
            residual, slopes = ca.vertcat(residual, ca.SX(task.states, 1)), ca.vertcat(slopes, damping)
        return residual, ca.norm_inf(drift), slopes

    def _regulator(self, stages: int) -> ca.Function:
        """(value, reference, aim, values) → the value that many stages earlier, and the gain.

        Over a finite time it exists even where some state cannot be steered.
        """
        value, given = ca.MX.sym("value", self._task.size, self._task.size), self._linearised.mx_in()
        matrices = self._riccati.mx_in()
        # In blocks, since each stage's result takes memory in the C export.
        block = [each[:, -self._task.size :] for each in self._riccati.mapaccum(RENEWED_STAGES)(*matrices)]
        results = ca.Function("block", matrices, block).mapaccum(stages // RENEWED_STAGES)(
            value, *self._linearised(*given)
        )
        found = [each[:, -self._task.size :] for each in results]
        return ca.Function("regulator", [value, *given], [ca.if_else(ca.fabs(a) < np.inf, a, 0) for a in found])

    @cached_property
    def _linearised(self) -> ca.Function:
        task, (z, u, data) = self._task, self._task.symbols
        stage, vector = task.stage.split(data), ca.SX.sym("aim", self.layout.size)
        aim = self.layout.split(vector)
        # A trace of weight steadies what the cost ignores, but must not pull back a state that is free to drift.
        traces = 1e-9 * ca.vertcat(aim.must_rest, ca.DM.ones(len(task.sizes) - task.states)) / task.sizes**2
        terms = [task.motion(z, u, data, z).matrix, task.expansion(z, u, data)[1] / 2 + ca.diag(traces)]
        fixed = [z, u, stage.share, stage.time, stage.offset, stage.weights]
        at = [*task.at_rest(stage.reference), ca.SX(1), aim.time, 0 * stage.offset, aim.weights]
        return dense_function("linearised", [stage.reference, vector, stage.values], ca.substitute(terms, fixed, at))

    @cached_property
    def _riccati(self) -> ca.Function:
        size, both = self._task.size, self._task.size + self._task.inputs
        value, slopes, costs = ca.SX.sym("value", size, size), ca.SX.sym("A", size, both), ca.SX.sym("Q", both, both)
        total = costs + slopes.T @ (value @ slopes)
        gain = -solve_definite(total[size:, size:], total[size:, :size])
        earlier = symmetric(total[:size, :size] + total[size:, :size].T @ gain)
        return dense_function("riccati", [value, slopes, costs], [earlier, gain])
