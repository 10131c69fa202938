"""A plan over a number of stages, and the search for one that arrives."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from eqlctl.arrays import Array, wrap
from eqlctl.controllers.realtime import LEAST_DAMPING, MOST_DAMPING, Kernels
from eqlctl.model.buffered import Buffered

GUESSES = 8  # for each horizon
FIRST_ITERATIONS, LATER_ITERATIONS = 150, 50  # spent on one guess before the first action, and after it
CONVERGED = 1e-4


@dataclass
class Situation:
    """What every plan is improved against: the arguments of the same names in `Kernels.iteration`."""

    start: Array
    data: Array
    lqr: Array


class Plan:
    """Attributes:
    states: (stages + 1, plan states). inputs: (stages, inputs).
    """

    def __init__(self, kernels: Kernels, stages: int) -> None:
        self.stages, self._solver = stages, Buffered(kernels.iteration(stages))
        self.states, self.inputs, self._damping, self._start, self._shift, self._data, self._lqr = self._solver.inputs
        self.begin(self.states, self.inputs)

    def begin(self, states: Array, inputs: Array, damping: float = LEAST_DAMPING) -> None:
        self.states[:], self.inputs[:], self._damping[:] = states, inputs, damping
        self.cost, self.saved, self.iterations = np.inf, np.inf, 0
        self.arrives = self.diverges = self.is_early = self.is_settled = False

    def improve(self, situation: Situation, shift: bool = False) -> None:
        self._start[0], self._shift[0, 0], self._lqr[0] = situation.start, shift, situation.lqr
        self._data[:] = situation.data[: self.stages + 1]
        self._solver.run()
        damping = self._damping[0, 0]
        self.states[:], self.inputs[:], self._damping[:], summary = self._solver.outputs
        self.cost, self.saved, arrives, diverges, early = summary[0].tolist()
        self.arrives, self.diverges = arrives > 0, diverges > 0 or not self.cost < 1e300
        self.is_early = early > 0
        # A step that saves nothing shows convergence only if it was a full one and hardly damped.
        is_free = self._damping[0, 0] <= min(damping, 1.0)
        self.is_settled = self.saved < CONVERGED and (is_free or damping >= MOST_DAMPING)
        self.iterations += 1


class Planner:
    """Tries guesses over longer and longer horizons, all at once or a few iterations at a time."""

    def __init__(self, kernels: Kernels, horizons: Sequence[int]) -> None:
        self._kernels, self._task, self.horizons = kernels, kernels.task, horizons
        self._hasty = max(1, 2 * horizons[0] // 3)
        lengths = self._hasty, *horizons
        self._plans = {stages: (Plan(kernels, stages), Plan(kernels, stages)) for stages in lengths}
        self._rollouts = {stages: Buffered(kernels.task.advance.mapaccum(stages)) for stages in lengths}
        self.restart()

    def restart(self) -> None:
        self._queue: list[tuple[int, Array | None]] = []
        self._rounds = 0
        self._challenger: Plan | None = None
        self.is_exhausted = False

    def _spare(self, stages: int, beside: Plan | None) -> Plan:
        first, second = self._plans[stages]
        return second if beside is first else first

    def adopted(self, plan: Plan) -> Plan:
        """A copy of another planner's plan, over the same stages."""
        own = self._spare(plan.stages, None)
        own.begin(plan.states, plan.inputs)
        return own

    def first_plan(self, situation: Situation) -> Plan:
        """The cheapest plan that arrives, over the shortest horizon that has one; or else the cheapest of all."""
        # Too short a horizon forces haste, and so leads to fast plans that few guesses would find by themselves.
        shorter, failed = self._best_of(self._hasty, None, situation), list[Plan]()
        for stages in self.horizons:
            shorter = self._best_of(stages, shorter, situation)
            if shorter.arrives:
                return shorter
            failed.append(shorter)
        self.is_exhausted = True
        return min(failed, key=lambda plan: plan.cost)

    def _best_of(self, stages: int, shorter: Plan | None, situation: Situation) -> Plan:
        best: Plan | None = None
        for index, inputs in enumerate(self._guesses(stages, np.random.default_rng(stages))):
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
        if self._challenger or self.is_exhausted:
            self.restart()
        if not (shift and plan.is_early and plan.stages > self.horizons[0]):
            return plan
        shorter = self._spare(self.horizons[self.horizons.index(plan.stages) - 1], plan)
        shorter.begin(plan.states[: shorter.stages + 1], plan.inputs[: shorter.stages])
        shorter.improve(situation)
        return shorter if shorter.arrives else plan

    def challenge(self, current: Plan, situation: Situation, shift: bool, stage_budget: int) -> Plan:
        """Spend a bounded effort on other guesses. Gives one that arrives, or else `current`."""
        while stage_budget > 0:
            if self._challenger is None:
                self._challenger, shift = self._begin(*self._next_guess(), situation, current), False
            plan = self._challenger
            plan.improve(situation, shift)
            stage_budget, shift = stage_budget - plan.stages, False
            if plan.arrives:
                self.restart()
                return plan
            if plan.is_settled or plan.iterations >= LATER_ITERATIONS:
                self._challenger = None
                if current.diverges and not plan.diverges:
                    return plan
        return current

    def _begin(self, stages: int, inputs: Array | None, situation: Situation, beside: Plan | None) -> Plan:
        task, plan = self._task, self._spare(stages, beside)
        states = np.tile(situation.start, (stages + 1, 1))
        if inputs is None:
            # A plan that sits on the reference makes the first run that of the LQR.
            wanted, inputs = np.split(situation.data[: stages + 1, 1 : 1 + task.states + task.inputs], [task.states], 1)
            gaps = wanted - situation.start[: task.states]
            states[:, : task.states] += np.where(task.is_angle[: task.states], wrap(gaps), gaps)
            plan.begin(states, inputs[:-1])
            return plan
        (later,) = self._rollouts[stages](situation.start, inputs, situation.data[:stages])
        if (np.abs(later - situation.start) < 100 * task.sizes[: task.size]).all():
            states[1:] = later
        plan.begin(states, inputs, damping=1.0)
        return plan

    def _guesses(self, stages: int, rng: np.random.Generator) -> Iterator[Array | None]:
        """The LQR (None), no input, then waves of input near the system's own pace with their mirror images."""
        task = self._task
        middle, reach = (task.high + task.low) / 2, (task.high - task.low) / 2
        angle = task.scales.pace * task.seconds * np.arange(stages)[:, None]
        yield None
        yield np.tile(task.scales.neutral, (stages, 1))
        for _ in range(GUESSES // 2 - 1):
            frequency, phase = rng.uniform(0.3, 1.1, task.inputs), rng.uniform(0, np.pi, task.inputs)
            wave = rng.uniform(0.4, 1) * reach * np.cos(frequency * angle + phase)
            yield from (middle + wave, middle - wave)

    def _next_guess(self) -> tuple[int, Array | None]:
        """Each horizon in turn, and then each again with other waves."""
        if not self._queue:
            stages, rng = self.horizons[self._rounds % len(self.horizons)], np.random.default_rng(self._rounds)
            self._queue = [(stages, inputs) for inputs in self._guesses(stages, rng)]
            self.is_exhausted |= self._rounds >= len(self.horizons)
            self._rounds += 1
        return self._queue.pop(0)
