"""The same problem as the real-time solver's, solved to convergence by IPOPT with multiple shooting."""

import casadi as ca
import numpy as np

from eqlctl.controllers.planning import limits
from eqlctl.controllers.planning.plan import Plan, Situation
from eqlctl.controllers.planning.stages import Stages

OPTIONS = {
    "expand": True,
    "calc_lam_p": False,
    "print_time": False,
    "show_eval_warnings": False,
    "ipopt": {"print_level": 0, "sb": "yes", "max_iter": 50, "max_wall_time": 1.0, "mu_init": 1e-4, "tol": 1e-6},
}


class Ipopt:
    """Limits are constraints, eased by as much as the real-time solver's plan is into their margins."""

    def __init__(self, stages: Stages) -> None:
        self._stages, self._task = stages, stages.task
        self._solvers: dict[int, tuple[ca.Function, ca.Function]] = {}

    def polish(self, plan: Plan, situation: Situation) -> bool:
        """Replace the plan by the local optimum near it, and say whether that was found. If not, the plan stays."""
        task, stages = self._task, plan.stages
        if stages not in self._solvers:
            self._solvers[stages] = self._build(stages)
        (solver, depths), free = self._solvers[stages], np.full(stages * task.size, np.inf)
        guess = np.append(plan.states[1:], plan.inputs)
        given = np.concatenate([situation.now, situation.aim, situation.course[: stages + 1].ravel()])
        allowed = np.fmax(depths(guess, given).full().ravel(), 0)
        result = solver(
            x0=guess,
            p=given,
            lbx=np.append(-free, np.tile(task.low, stages)),
            ubx=np.append(free, np.tile(task.high, stages)),
            lbg=np.append(np.zeros(len(free)), np.full(len(allowed), -np.inf)),
            ubg=np.append(np.zeros(len(free)), allowed),
        )
        if solver.stats()["return_status"] == "NonIpopt_Exception_Thrown":
            raise KeyboardInterrupt  # IPOPT swallows Ctrl-C and reports it so
        solution = result["x"].full().ravel()
        if converged := bool(solver.stats()["success"] and np.isfinite(solution).all()):
            later, inputs = (part.reshape(stages, -1) for part in np.split(solution, [len(free)]))
            plan.replace(np.vstack([plan.states[:1], later]), inputs)
            plan.cost = float(result["f"])
        return converged

    def _build(self, stages: int) -> tuple[ca.Function, ca.Function]:
        """The solver, and (variables, parameters) → how far they are into each margin."""
        task, (z, u, column), situation = self._task, self._task.symbols, self._stages.situation(stages)
        later, inputs = ca.MX.sym("z", task.size, stages), ca.MX.sym("u", task.inputs, stages)
        start, data = self._stages.data(situation)
        value, after = ca.SX.sym("value", task.size, task.size), ca.SX.sym("after", task.size)
        final = ca.Function("final", [z, column, value], task.final_cost(z, task.stage.split(column).reference, value))
        excess = limits.excesses(task, z, after, limits.tangents_of(task, z, u, after, column), column)
        depth = excess + ca.repmat(limits.margins(task, z, column), 1, excess.size2())
        each = ca.horzcat(start, later[:, :-1]), inputs, data[:, :-1]
        cost = ca.sum2(task.running_cost.map(stages)(*each))
        cost += final(later[:, -1], data[:, -1], self._stages.aim.split(situation[1]).value)[0]
        depths = ca.vec(ca.Function("depth", [z, u, column, after], [depth]).map(stages)(*each, later))
        problem = {"x": ca.veccat(later, inputs), "p": ca.veccat(*situation), "f": cost}
        problem["g"] = ca.veccat(later - task.advance.map(stages)(*each), depths)
        return ca.nlpsol("ipopt", "ipopt", problem, OPTIONS), ca.Function(
            "depths", [problem["x"], problem["p"]], [depths]
        )
