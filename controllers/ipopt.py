"""The same problem as the real-time solver's, solved to convergence by IPOPT with multiple shooting."""

import casadi as ca
import numpy as np

from eqlctl.controllers.plan import Plan, Situation
from eqlctl.controllers.task import Task

OPTIONS = {
    "expand": True,
    "print_time": False,
    "show_eval_warnings": False,
    "ipopt": {"print_level": 0, "sb": "yes", "max_iter": 50, "max_wall_time": 1.0, "mu_init": 1e-4, "tol": 1e-6},
}


class Ipopt:
    def __init__(self, task: Task) -> None:
        self._task = task
        self._solvers: dict[int, ca.Function] = {}

    def polish(self, plan: Plan, situation: Situation) -> bool:
        """Replace the plan by the local optimum near it, and say whether that was found. If not, the plan stays."""
        task, stages = self._task, plan.stages
        if stages not in self._solvers:
            self._solvers[stages] = self._build(stages)
        solver, free = self._solvers[stages], np.full(stages * task.size, np.inf)
        result = solver(
            x0=np.append(plan.states[1:], plan.inputs),
            p=np.concatenate([situation.start, situation.data[: stages + 1].ravel(), situation.lqr]),
            lbx=np.append(-free, np.tile(task.low, stages)),
            ubx=np.append(free, np.tile(task.high, stages)),
            lbg=0,
            ubg=0,
        )
        if solver.stats()["return_status"] == "NonIpopt_Exception_Thrown":
            raise KeyboardInterrupt  # IPOPT swallows Ctrl-C and reports it so
        solution = result["x"].full().ravel()
        if converged := bool(solver.stats()["success"] and np.isfinite(solution).all()):
            plan.states[1:] = solution[: len(free)].reshape(stages, -1)
            plan.inputs[:] = solution[len(free) :].reshape(stages, -1)
            plan.cost = float(result["f"])
        return converged

    def _build(self, stages: int) -> ca.Function:
        task, (z, _, column) = self._task, self._task.symbols
        start, later, inputs = (
            ca.MX.sym("start", task.size),
            ca.MX.sym("z", task.size, stages),
            ca.MX.sym("u", task.inputs, stages),
        )
        data, lqr = (
            ca.MX.sym("data", column.numel(), stages + 1),
            ca.MX.sym("lqr", task.size * (task.size + task.inputs)),
        )
        value = ca.SX.sym("value", task.size, task.size)
        final = ca.Function("final", [z, column, value], [task.final_cost(z, task.unpack(column)[1], value)[0]])
        each = ca.horzcat(start, later[:, :-1]), inputs, data[:, :-1]
        cost = ca.sum2(task.stage_cost.map(stages)(*each))
        cost += final(later[:, -1], data[:, -1], ca.reshape(lqr[: task.size**2], task.size, task.size))
        gaps = ca.vec(later - task.advance.map(stages)(*each))
        problem = {"x": ca.veccat(later, inputs), "p": ca.veccat(start, data, lqr), "f": cost, "g": gaps}
        return ca.nlpsol("ipopt", "ipopt", problem, OPTIONS)
