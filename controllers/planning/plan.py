"""A plan over a number of stages, and the search for one that arrives."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import casadi as ca
import numpy as np

from eqlctl.arrays import Array, wrap
from eqlctl.controllers.planning.limits import FIRST_WIDTH
from eqlctl.controllers.planning.realtime import LEAST_DAMPING, MOST_DAMPING, Solver
from eqlctl.controllers.planning.stages import Stages
from eqlctl.controllers.symbolic.layout import Layout
from eqlctl.model.buffered import Buffered

GUESSES = 8  # for each horizon
GENTLE_PAIRS, GENTLE = 2, 0.15  # more of them, and their share of the others' strength
FIRST_ITERATIONS, LATER_ITERATIONS = 150, 50  # spent on one guess before the first action, and after it
CONVERGED = 1e-3  # of the cost: the later steps' iterations gain the rest
POLISH = 25  # more iterations on the first plan, in which its limits' widths narrow
PATIENCE = 8  # steps that a plan which is still improving has to arrive by itself, as after a new target


class Situation(NamedTuple):
    """What every plan is improved against: as `Stages` lays it out."""

    now: Array
    aim: Array
    course: Array


class Plan:
    """Attributes:
    vector: as `Solver.plan` lays it out. states: (stages + 1, plan states) and inputs: (stages, inputs) are in it.
    cost, saved, arrives, keeps_limits, diverges, is_early, ends_near: the last iteration's `FLAGS`.
    """

    stages: int
    layout: Layout
    solver: Buffered

    def __init__(self, layout: Layout, iteration: ca.Function) -> None:
        self.__setstate__({"stages": layout.shapes["inputs"][1], "layout": layout, "solver": Buffered(iteration)})
        self.begin(self.states, self.inputs)

    def __setstate__(self, state: dict[str, Any]) -> None:
        """A copy of a view is no view, so they are made anew."""
        vars(self).update(state)
        self.vector = self.solver.inputs[0][0]
        self.states, self.inputs = (self.layout.view(self.vector, name) for name in ("states", "inputs"))
        self._summary = self.vector[self.layout.spans["damping"].start :]

    def begin(self, states: Array, inputs: Array, damping: float = LEAST_DAMPING) -> None:
        self.vector[:] = 0
        self.vector[self.layout.spans["damping"]] = damping
        self.vector[self.layout.spans["widths"]] = FIRST_WIDTH
        self.replace(states, inputs)
        self.cost, self.saved, self.iterations = np.inf, np.inf, 0
        self.arrives = self.keeps_limits = self.diverges = self.is_early = self.ends_near = self.is_settled = False

    def replace(self, states: Array, inputs: Array) -> None:
        for name, values in (("states", states), ("inputs", inputs)):
            for each in (self.layout.view(self.vector, prefix + name) for prefix in ("", "draft_")):
                each[:] = values[: len(each)]

    def continue_from(self, other: "Plan") -> None:
        """With the first stages of a plan that has at least as many."""
        self.begin(other.states, other.inputs)
        for name in ("laws", "multipliers", "widths"):
            own = self.layout.view(self.vector, name)
            own[:] = other.layout.view(other.vector, name)[: len(own)]

    def improve(self, situation: Situation, shift: bool = False) -> None:
        _, now, aim, course = self.solver.inputs
        now[...], aim[...], course[...] = situation.now, situation.aim, situation.course[: self.stages + 1]
        now[0, 0] = shift
        self.solver.run()
        self.update(self.solver.outputs[0], 1)

    def update(self, vector: Array, iterations: int) -> None:
        """Take the result of that many iterations."""
        before = self._summary.item(0)
        self.vector[:] = vector
        damping, self.cost, self.saved, *flags = self._summary.tolist()
        self.arrives, self.keeps_limits, self.diverges, self.is_early, self.ends_near = flags
        # A step that saves nothing shows convergence only if it was a full one and hardly damped.
        is_free = damping <= min(before, 1.0)
        self.is_settled = self.saved < CONVERGED and (is_free or before >= MOST_DAMPING)
        self.iterations += iterations


class Planner:
    """Tries guesses over longer and longer horizons, all at once or a few iterations at a time."""

    def __init__(self, solver: Solver, horizons: Sequence[int], is_interpreted: bool) -> None:
        self._task, self.horizons = solver.task, horizons
        self._has_obstacles = bool((solver.task.quantities.limited >= solver.task.states).any())
        self._hasty = max(1, 2 * horizons[0] // 3)
        lengths = self._hasty, *horizons
        self._plans = {}
        for stages in lengths:
            built = solver.plan(stages), solver.iteration(stages, is_interpreted, stages == horizons[0])
            self._plans[stages] = Plan(*built), Plan(*built)
        self._rollouts = {stages: Buffered(_rollout(solver.stages, stages)) for stages in lengths}
        self.restart()

    @property
    def buffers(self) -> list[Buffered]:
        return [plan.solver for pair in self._plans.values() for plan in pair]

    @property
    def iterations(self) -> dict[int, ca.Function]:
        """Stages → the iteration on plans of each horizon."""
        return {stages: self._plans[stages][0].solver.function for stages in self.horizons}

    @property
    def unused(self) -> Plan:
        """For a step that will not plan."""
        return self._spare(self.horizons[0], None)

    def restart(self) -> None:
        self._queue: list[tuple[int, Array | None]] = []
        self._rounds = self._waited = 0
        self._challenger: Plan | None = None
        self.is_exhausted = False

    def _spare(self, stages: int, beside: Plan | None) -> Plan:
        first, second = self._plans[stages]
        return second if beside is first else first

    def adopted(self, plan: Plan) -> Plan:
        """A copy of another planner's plan, over the same stages."""
        own = self._spare(plan.stages, None)
        own.continue_from(plan)
        return own

    def first_plan(self, situation: Situation) -> Plan:
        """The cheapest plan that arrives, over the shortest horizon that has one; or else the cheapest of all."""
        # Too short a horizon forces haste, and so leads to fast plans that few guesses would find by themselves.
        shorter, failed = self._best_of(self._hasty, None, situation), list[Plan]()
        for stages in self.horizons:
            shorter = self._best_of(stages, shorter, situation)
            if shorter.arrives:
                for _ in range(POLISH):
                    shorter.improve(situation)
                return shorter
            failed.append(shorter)
        self.is_exhausted = True
        return min(failed, key=lambda plan: plan.cost)

    def _best_of(self, stages: int, shorter: Plan | None, situation: Situation) -> Plan:
        best: Plan | None = None
        for index, inputs in enumerate(self._guesses(stages, situation, np.random.default_rng(stages))):
            if shorter and inputs is not None and index == 1:  # carry on from where the shorter plan got to
                inputs[: shorter.stages] = shorter.inputs
            plan = self._begin(stages, inputs, situation, best)
            while plan.iterations < FIRST_ITERATIONS and not plan.is_settled:
                plan.improve(situation)
            if best is None or (not plan.arrives, plan.cost) < (not best.arrives, best.cost):
                best = plan
        assert best is not None
        return best

    def settle(self, plan: Plan, situation: Situation, shift: bool) -> Plan:
        """End any search now that `plan` arrives, and shorten it if it arrives early."""
        if self._waited or self.is_exhausted:
            self.restart()
        if not (shift and plan.is_early and plan.stages > self.horizons[0]):
            return plan
        shorter = self._spare(self.horizons[self.horizons.index(plan.stages) - 1], plan)
        shorter.continue_from(plan)
        shorter.improve(situation)
        return shorter if shorter.arrives else plan

    def challenge(self, current: Plan, situation: Situation, shift: bool, stage_budget: float) -> Plan:
        """Spend a bounded effort on other guesses. Gives one that arrives, or else `current`.

        While that is still improving, only the LQR's guess is tried, once.
        """
        self._waited += 1
        if self._waited <= PATIENCE and not current.is_settled and self._challenger is None:
            first = self._waited == 1 and self._begin(self.horizons[0], None, situation, current)
            if first:
                first.improve(situation)
            return first if first and first.arrives and first.cost < current.cost else current
        while stage_budget > 0:
            if self._challenger is None:
                self._challenger, shift = self._begin(*self._next_guess(situation), situation, current), False
            plan = self._challenger
            plan.improve(situation, shift)
            stage_budget, shift = stage_budget - plan.stages, False
            # A wild guess may happen to arrive. If it costs more than the present plan, it must be made good first.
            # An obstacle can be passed in many ways, loops among them, so there a costlier one is the last resort.
            is_done = plan.is_settled or plan.iterations >= LATER_ITERATIONS
            will_do = is_done and plan.ends_near and (self.is_exhausted or not self._has_obstacles)
            if plan.arrives and (plan.cost < current.cost or will_do):
                self.restart()
                return plan
            if is_done:
                self._challenger = None
                if current.diverges and not plan.diverges:
                    return plan
        return current

    def _begin(self, stages: int, inputs: Array | None, situation: Situation, beside: Plan | None) -> Plan:
        task, plan = self._task, self._spare(stages, beside)
        course = situation.course[: stages + 1]
        (start,), later, references = self._rollouts[stages](0 if inputs is None else inputs, *situation[:2], course)
        states = np.tile(start, (stages + 1, 1))
        if inputs is None:
            # A plan that sits on the reference makes the first run that of the LQR.
            gaps = (references - references[0])[:, : task.states]
            first = references[0, : task.states] - start[: task.states]
            is_periodic = task.quantities.is_periodic[: task.states]
            states[:, : task.states] += np.where(is_periodic, wrap(first) + np.unwrap(gaps, axis=0), first + gaps)
            plan.begin(states, references[:-1, task.states : task.states + task.inputs])
            return plan
        if (np.abs(later - start) < 100 * task.sizes[: task.size]).all():
            states[1:] = later
        plan.begin(states, inputs, damping=1.0)
        return plan

    def _guesses(self, stages: int, situation: Situation, rng: np.random.Generator) -> Iterator[Array | None]:
        """The LQR (None), no input, then waves of input near the system's own pace with their mirror images.

        Where there are obstacles, gentle waves about the reference come first: they pass on one side or the other.
        """
        task = self._task
        middle, reach = (task.high + task.low) / 2, (task.high - task.low) / 2
        angle = task.scales.pace * task.seconds * np.arange(stages)[:, None]
        yield None
        yield np.tile(task.scales.neutral, (stages, 1))
        holding = situation.course[:stages, task.states : task.states + task.inputs]
        gentle = [(holding, GENTLE)] * GENTLE_PAIRS * self._has_obstacles
        for centre, strength in [*gentle, *[(middle, 1.0)] * (GUESSES // 2 - 1)]:
            frequency, phase = rng.uniform(0.3, 1.1, task.inputs), rng.uniform(0, np.pi, task.inputs)
            wave = strength * rng.uniform(0.4, 1) * reach * np.cos(frequency * angle + phase)
            yield from (np.clip(centre + side * wave, task.low, task.high) for side in (1, -1))

    def _next_guess(self, situation: Situation) -> tuple[int, Array | None]:
        """Each horizon in turn, and then each again with other waves."""
        if not self._queue:
            stages, rng = self.horizons[self._rounds % len(self.horizons)], np.random.default_rng(self._rounds)
            self._queue = [(stages, inputs) for inputs in self._guesses(stages, situation, rng)]
            self.is_exhausted |= self._rounds >= len(self.horizons)
            self._rounds += 1
        return self._queue.pop(0)


def _rollout(layouts: Stages, stages: int) -> ca.Function:
    """(inputs, now, aim, course) → the first state, the later ones under these inputs, and the references."""
    task, situation, inputs = layouts.task, layouts.situation(stages), ca.MX.sym("inputs", layouts.task.inputs, stages)
    start, data = layouts.data(situation)
    later = task.advance.mapaccum(stages)(start, inputs, data[:, :-1])
    return ca.Function("rollout", [inputs, *situation], [start, later, data[task.stage.spans["reference"], :]])
