"""The real-time solver: one damped Gauss–Newton iteration, as one CasADi function whose work is bounded.

A Riccati sweep along the old plan, within the input bounds, gives a step and feedback gains. The model is then run
from the present state under that feedback, so a plan is always one that the model can follow. While the plan that is
being improved breaks a limit, the last one that did not is followed.
"""

from functools import cached_property
from typing import Any, NamedTuple

import casadi as ca
import numpy as np

from eqlctl.controllers.planning import limits, sweeps
from eqlctl.controllers.planning.stages import Stages
from eqlctl.controllers.problem.scales import FAR
from eqlctl.controllers.symbolic.algebra import clamp, either
from eqlctl.controllers.symbolic.layout import Layout
from eqlctl.controllers.symbolic.vectorising import at_all, vectorised

SHORT_STEP = 0.3
SMALL_SAVING = 1e-3  # of the cost: a step that promises less is taken without a search for its length
ENOUGH = 0.5  # of its promise: so is one that saves more
LEAST_DAMPING, MOST_DAMPING = 1e-3, 1e5
AFTER_FULL, AFTER_SHORT, AFTER_NONE = 0.25, 1.5, 10.0  # factors on the damping, by the step that was taken
URGENCY, CLEARLY = 0.9, 0.5  # the weight of a breach for each stage that it is away, and the share that is less
JUMP = 1.5  # sizes in one step: what a plan has learned of the limits no longer holds after that
MOST_UNROLLED = 100_000  # operations; more take longer to build than they save
LEAST_VECTORISED = 1500  # operations in a stage's expansion: fewer save less than passing on their results costs
HUGE_COST = 1e30
FLAGS = ("cost", "saved", "arrives", "keeps_limits", "diverges", "is_early", "ends_near")


class Run(NamedTuple):
    """The model's path under a law. All but `cost` have a column for each stage. See also `limits.penalty`."""

    later: Any
    inputs: Any
    cost: Any
    pressures: Any
    breaches: Any


class Solver:
    """`operations` is about how many an iteration takes for each stage."""

    def __init__(self, stages: Stages) -> None:
        self.stages, task = stages, stages.task
        self.task = task
        self._backward, self._forward = sweeps.backward(task), sweeps.forward(task)
        self._ending, self._reach, self._extension = sweeps.ending(task), sweeps.reach(task), sweeps.extension(task)
        self.operations = self._backward.whole.n_instructions() + 2 * self._forward.n_instructions()

    @cached_property
    def _wide(self) -> ca.Function:
        return vectorised(self._backward.expansion)

    def plan(self, stages: int) -> Layout:
        """What is kept between iterations. Without limits the draft is the plan."""
        task, spare = self.task, stages * bool(self.task.limits)
        return Layout(
            states=(task.size, stages + 1),
            inputs=(task.inputs, stages),
            laws=(task.inputs * (task.size + 1), spare),
            draft_states=(task.size, spare + bool(spare)),
            draft_inputs=(task.inputs, spare),
            multipliers=(task.limits, stages + 1),
            widths=(task.limits, stages + 1),
            draft_cost=1,
            damping=1,
            flags=len(FLAGS),
        )

    def iteration(self, stages: int, is_interpreted: bool = False, is_usual: bool = False) -> ca.Function:
        """(plan, now, aim, course) → the next plan.

        CasADi's interpreter runs small stages a quarter faster unrolled, which the usual horizon is worth, and large
        ones vectorised. A compiler would only suffer from either.
        """
        unrolled = is_interpreted and is_usual and stages * self.operations < MOST_UNROLLED
        is_wide = is_interpreted and self._backward.expansion.n_instructions() > LEAST_VECTORISED
        task, layout, situation = self.task, self.plan(stages), self.stages.situation(stages)
        memory, now, aim = ca.MX.sym("plan", layout.size), self.stages.now.split(situation[0]), situation[1]
        old, new, aim = layout.split(memory), layout.split(memory), self.stages.aim.split(aim)
        present = task.aligned(task.quantities.lifted(now.belief[:, 0]), old.states)
        moved = (present - old.states[: task.states, 0]) / task.sizes[: task.states]
        kept = [_shifted((ca.norm_inf(moved) <= JUMP) * each, now.shift) for each in (old.multipliers, old.widths)]
        start, data = self.stages.data(situation, *kept)
        draft = (old.draft_states, old.draft_inputs) if task.limits else (old.states, old.inputs)
        states, inputs = self._continued(*draft, start, now.shift, data, aim)

        laws, promise = self._laws(states, inputs, data, aim, old.damping, unrolled and not is_wide, is_wide)
        run, guide = self._runner(stages, unrolled), [start, states[:, :-1], inputs, data, laws, aim.value, aim.gain]
        full = Run(*run(*guide, 1))
        is_small = promise < SMALL_SAVING * (ca.fmin(ca.fabs(full.cost), ca.fabs(old.draft_cost)) + 1)
        is_small *= ca.mmax(full.breaches) == 0
        # From the same start, the last cost is that of no step at all (Armijo's rule).
        is_same = ca.norm_inf(start - old.states[:, 0]) + now.shift == 0
        is_enough = is_same * (full.cost < old.draft_cost - ENOUGH * promise)
        *found, saved, factor = _line_search(run)(1 - ca.logic_or(is_small, is_enough), *guide, *full, promise)
        best = followed = Run(*found)
        new.draft_cost, new.damping = best.cost, clamp(old.damping * factor, LEAST_DAMPING, MOST_DAMPING)

        if task.limits:
            new.draft_states, new.draft_inputs = ca.horzcat(start, best.later), best.inputs
            states, inputs = self._continued(old.states, old.inputs, start, now.shift, data, aim)
            older_laws = _shifted(old.laws, now.shift, ca.vertcat(ca.vec(aim.gain), ca.DM.zeros(task.inputs)))
            older = [start, states[:, :-1], inputs, data, older_laws, aim.value, aim.gain]
            *safer, new.laws = _fallback(run)(ca.mmax(best.breaches) > 0, *older, *best, laws)
            followed, stiffness = Run(*safer), data[task.stage.spans["stiffness"], 0]
            step = limits.Iteration(factor < 1, is_small, promise, old.damping, best.pressures, full.pressures)
            *updated, change = limits.updated(kept[0][:, :-1], kept[1][:, :-1], stiffness, step)
            new.multipliers, new.widths = (ca.horzcat(each, each[:, -1]) for each in updated)
            saved += change

        new.states, new.inputs = ca.horzcat(start, followed.later), followed.inputs
        verdict = self._verdict(new.states, followed, data, aim)
        new.flags = ca.vertcat(followed.cost, saved / (ca.fabs(best.cost) + 1), verdict)
        return ca.Function(f"iteration_{stages}", [memory, *situation], [layout.join(new)])

    def _continued(
        self, states: ca.MX, inputs: ca.MX, start: ca.MX, shift: ca.MX, data: ca.MX, aim: Any
    ) -> tuple[ca.MX, ca.MX]:
        """An old plan from the present state on, in the same turn of each angle and rotation.

        The LQR drives a new last stage.
        """
        task = self.task
        states = task.aligned(states, start)
        beyond, last = self._extension(states[:, -1], data[:, -2], aim.gain)
        states, inputs = _shifted(states, shift, beyond), _shifted(inputs, shift, last)
        is_angle = ca.DM(np.append(task.model.signals.is_angle, np.zeros(len(task.remembered))))
        turns = is_angle * 2 * np.pi * ca.floor((start - states[:, 0]) / (2 * np.pi) + 0.5)
        return ca.horzcat(start, states[:, 1:] + ca.repmat(turns, 1, inputs.size2())), inputs

    def _laws(
        self, states: ca.MX, inputs: ca.MX, data: ca.MX, aim: Any, damping: ca.MX, unrolled: bool, is_wide: bool
    ) -> tuple[ca.MX, ca.MX]:
        """Each stage's law, and the cost that their steps are expected to save."""
        task, stages = self.task, inputs.size2()
        # A plan is a run of the model, so only its first stage has a defect, unless the model has changed since.
        changed = stages if task.parameters or task.disturbances else 1
        after = task.advance.map(changed)(states[:, :changed], inputs[:, :changed], data[:, :changed])
        each = [states[:, :-1], inputs, data[:, :-1], ca.horzcat(after, states[:, changed + 1 :]), states[:, 1:]]
        end = self._ending(states[:, -1], data[:, -1], aim.value, aim.gain)[1]
        each = [at_all(self._wide, each)] if is_wide else each
        sweep = (self._backward.recursion if is_wide else self._backward.whole).mapaccum(stages)
        given, scalar = sweep.mx_in()[:-1], ca.MX.sym("damping")
        values, laws = sweep(given[0], *(table[:, ::-1] for table in given[1:]), scalar)
        sweep = ca.Function("sweep", [*given, scalar], [laws[:, ::-1], values[-1, -1]])
        return (sweep.expand() if unrolled else sweep)(end, *each, damping)

    def _runner(self, stages: int, unrolled: bool) -> ca.Function:
        """(start, an old plan's states and inputs, data, laws, the LQR's value and gain, step length) → `Run`."""
        task, run = self.task, self._forward.mapaccum(stages)
        start, states, inputs, _, laws, _ = run.mx_in()
        data, length = ca.MX.sym("data", task.stage.size, stages + 1), ca.MX.sym("length")
        lqr = self._ending.mx_in()[2:]
        found = Run(*run(start, states, inputs, data[:, :-1], laws, length))
        cost = ca.fmin(ca.sum2(found.cost) + self._ending(found.later[:, -1], data[:, -1], *lqr)[0], HUGE_COST)
        run = ca.Function("run", [start, states, inputs, data, laws, *lqr, length], found._replace(cost=cost))
        return run.expand() if unrolled else run

    def _verdict(self, states: ca.MX, run: Run, data: ca.MX, aim: Any) -> ca.MX:
        """Whether the plan arrives, keeps the limits, diverges, has arrived by half-way, and ends near the reference.

        To arrive it must keep the limits too, but one that is broken already is excused for a quarter of the plan.
        """
        task, breaches = self.task, run.breaches
        stages = breaches.size2()
        keeps_limits = ca.mmax(breaches) == 0
        is_outside = ca.mmax(ca.vertcat(0, task.quantities.excess_at(states[: task.states, 0]))) > 0
        returns = is_outside * (ca.mmax(breaches[stages // 4 :]) == 0)
        *_, arrives, ends_near = self._ending(states[:, -1], data[:, -1], aim.value, aim.gain)
        arrives *= ca.logic_or(keeps_limits, returns)
        late = np.linspace(stages // 2, stages, 4).astype(int).tolist()
        farthest = ca.mmax(self._reach.map(len(late))(states[:, late], data[:, late]))
        diverges = ca.logic_or(farthest > FAR / 2, run.cost >= HUGE_COST)
        return ca.vertcat(arrives, keeps_limits, diverges, farthest < sweeps.ARRIVED / 2, ends_near)


def _shifted(table: ca.MX, shift: ca.MX, last: ca.MX | None = None) -> ca.MX:
    return ca.if_else(shift, ca.horzcat(table[:, 1:], table[:, -1] if last is None else last), table)


def _line_search(run: ca.Function) -> ca.Function:
    """(whether to search, the run's arguments, the full step's `Run`, its promise) → the cheapest `Run`, the cost
    that it saves, and a factor on the damping."""
    guide, full, promise = run.mx_in()[:-1], Run(*run.mx_out()), ca.MX.sym("promise")
    short, still = (Run(*run(*guide, length)) for length in (SHORT_STEP, 0))
    best = full
    for other in (short, still):
        best = Run(*(ca.if_else(other.cost < best.cost, *pair) for pair in zip(other, best)))
    good = best.cost + 1e-6 * (ca.fabs(best.cost) + 1e-3)
    factor = ca.if_else(full.cost <= good, AFTER_FULL, ca.if_else(short.cost <= good, AFTER_SHORT, AFTER_NONE))
    searched = [*best, still.cost - best.cost, factor]
    return either("line_search", [*guide, *full, promise], searched, [*full, promise, ca.MX(AFTER_FULL)])


def _fallback(run: ca.Function) -> ca.Function:
    """(whether the draft breaks a limit, the run's arguments for the old plan, the draft's `Run` and laws) → the
    `Run` and laws of the old plan if that breaks the limits clearly less or later, and else the draft's."""
    older, draft = run.mx_in()[:-1], Run(*run.mx_out())
    old, laws = Run(*run(*older, 0)), ca.MX.sym("laws", older[4].sparsity())
    urgency = ca.DM(URGENCY ** np.arange(old.breaches.numel()))
    before, after = (each.breaches @ urgency for each in (old, draft))
    chosen = [ca.if_else(before < CLEARLY * after, *pair) for pair in zip([*old, older[4]], [*draft, laws])]
    return either("fallback", [*older, *draft, laws], chosen, [*draft, laws])
