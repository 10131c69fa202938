"""The plan for a controller's first step. The one that it was given may be for another start."""

from types import SimpleNamespace

import casadi as ca

from eqlctl.controllers.planning.limits import FIRST_WIDTH
from eqlctl.controllers.planning.realtime import FLAGS, HUGE_COST, LEAST_DAMPING, Solver
from eqlctl.controllers.symbolic.algebra import either, repeated

ITERATIONS = 8  # on each candidate


def opening(solver: Solver, iteration: ca.Function) -> ca.Function:
    """(whether it is the first step, plan, now, aim, course) → the plan to go on with.

    The candidates are the given plan, the LQR's, and staying where the machine is. One that arrives beats one that
    does not, and otherwise the cheaper wins.
    """
    task = solver.task
    plan, *situation = given = iteration.mx_in()
    layout = solver.plan(situation[2].size2() - 1)
    start, data = solver.stages.data(situation)
    reference = data[task.stage.spans["reference"], 0]
    gain = solver.stages.aim.split(situation[1]).gain
    z = task.symbols[0]
    wanted = ca.SX.sym("reference", reference.numel())
    # The reference in the nearest turn: a plan that sits there makes the first run that of the LQR.
    nearest = ca.Function("nearest", [z, wanted], [z - task.miss(z, wanted)])(start, reference)

    def resting(state: ca.MX) -> ca.MX:
        holding = task.at_rest(reference)[1]
        columns = {"states": state, "inputs": holding, "draft_states": state, "draft_inputs": holding}
        columns["laws"] = ca.vertcat(ca.vec(gain), ca.DM.zeros(task.inputs))
        columns["widths"] = FIRST_WIDTH * ca.DM.ones(task.limits)
        blocks = {name: ca.MX.zeros(*shape) for name, shape in layout.shapes.items()}
        for name, column in columns.items():
            if blocks[name].numel():
                blocks[name] = repeated(ca.MX(column), layout.shapes[name][1])
        blocks["states"] = ca.horzcat(start, blocks["states"][:, 1:])
        return layout.join(SimpleNamespace(**blocks), damping=LEAST_DAMPING)

    def rank(candidate: ca.MX) -> tuple[ca.MX, ca.MX]:
        flags = dict(zip(FLAGS, ca.vertsplit(candidate[layout.spans["flags"]])))
        return flags["arrives"], ca.fmin(flags["cost"], HUGE_COST)

    improved = plan
    for _ in range(ITERATIONS):
        improved = iteration(improved, *situation)
    improve = ca.Function("improve", given, [improved])
    best = improve(*given)
    for state in (nearest, start):
        other = improve(resting(state), *situation)
        (arrives, cost), (best_arrives, best_cost) = rank(other), rank(best)
        best = ca.if_else(ca.if_else(arrives == best_arrives, cost < best_cost, arrives), other, best)
    return either("opening", given, [best], [plan])
