"""Crocoddyl as a policy for any of the package's arms."""

from functools import partial
from time import perf_counter
from typing import Any

import numpy as np
from scipy.spatial.transform import Rotation

from eqlctl.arrays import Array
from eqlctl.controllers.episode import Step


class Crocoddyl:
    """One warm BoxFDDP iteration a step on the true links, without friction, with RK4 and one thread.

    Only `solve` is timed.
    """

    def __init__(self, env: Any, weights: Array, stages: int, stride: int, final: float) -> None:
        import crocoddyl
        import pinocchio

        robot, joints, self._stride = _robot_of(env), env.model.nv, stride
        self._gains = env.model.actuator_gear[:, 0]
        robot.effortLimit = self._gains * env.action_space.high
        weights = weights / np.append(np.ones(2 * joints), self._gains**2)
        state, data = crocoddyl.StateMultibody(robot), robot.createData()
        self._holding = partial(pinocchio.computeGeneralizedGravity, robot, data)
        self._residuals = crocoddyl.ResidualModelState(state, joints), crocoddyl.ResidualModelControl(state, joints)
        seconds, models = stride * env.dt, []
        for factor, step in ((1, seconds), (final * seconds, 0.0)):
            costs = crocoddyl.CostModelSum(state, joints)
            for name, residual, each in zip("xu", self._residuals, np.split(weights, [2 * joints])):
                activation = crocoddyl.ActivationModelWeightedQuad(each)
                costs.addCost(name, crocoddyl.CostModelResidual(state, activation, residual), factor)
            flow = crocoddyl.DifferentialActionModelFreeFwdDynamics(state, crocoddyl.ActuationModelFull(state), costs)
            if env.model.dof_armature.any():
                flow.armature = env.model.dof_armature
            models.append(crocoddyl.IntegratedActionModelRK(flow, crocoddyl.RKType.four, step))
        self._problem = crocoddyl.ShootingProblem(state.zero(), [models[0]] * stages, models[1])
        self._problem.nthreads = 1
        self._solver, self._steps = crocoddyl.SolverBoxFDDP(self._problem), 0

    def set_target(self, angles: Array) -> None:
        self._residuals[0].reference = np.append(angles, 0 * angles)
        self._residuals[1].reference = self._holding(angles).copy()

    def __call__(self, state: Array) -> Array:
        solver, self._problem.x0 = self._solver, state
        if not self._steps:
            solver.solve([state] * (self._problem.T + 1), [], 100)
        states, inputs = solver.xs, solver.us
        if self._steps and self._steps % self._stride == 0:
            states, inputs = (type(old)([*list(old)[1:], old[len(old) - 1]]) for old in (states, inputs))
        began = perf_counter()
        solver.solve(states, inputs, 1)
        self.last, self._steps = Step("ok", np.empty(0), np.empty(0), perf_counter() - began, 1), self._steps + 1
        return solver.us[0] / self._gains


def _robot_of(env: Any) -> Any:
    """Each of MuJoCo's bodies with a turning joint. Pinocchio is quicker about an axis of the body's own."""
    import pinocchio

    robot, about = pinocchio.Model(), [pinocchio.JointModelRX, pinocchio.JointModelRY, pinocchio.JointModelRZ]
    for joint, axis in enumerate(env.model.jnt_axis):
        body = env.model.body(env.model.jnt_bodyid[joint])
        turn, axes = (Rotation.from_quat(np.roll(each, -1)).as_matrix() for each in (body.quat, body.iquat))
        kind = about[axis.argmax()]() if axis.max() == 1 else pinocchio.JointModelRevoluteUnaligned(axis)
        added = robot.addJoint(joint, kind, pinocchio.SE3(turn, body.pos), f"joint{joint}")
        inertia = pinocchio.Inertia(body.mass.item(), body.ipos, axes * body.inertia @ axes.T)
        robot.appendBodyToJoint(added, inertia, pinocchio.SE3.Identity())
    return robot
