"""Crocoddyl as a policy, for any of the package's arms and for the cart-pendulum."""

from functools import partial
from itertools import product
from time import perf_counter
from typing import Any

import numpy as np
from robots import accelerations
from scipy.spatial.transform import Rotation

from eqlctl.arrays import Array
from eqlctl.controllers.status import Step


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
        activations = map(crocoddyl.ActivationModelWeightedQuad, np.split(weights, [2 * joints]))
        terms, seconds = list(zip(activations, self._residuals, (1.0, 1.0))), stride * env.dt
        running = _stage(state, terms, 1.0, seconds, env.model.dof_armature)
        last = _stage(state, terms, final * seconds, 0.0, env.model.dof_armature)
        pose, found = np.repeat([0.4, 0.0], joints), running.differential.createData()
        running.differential.calc(found, pose, np.zeros(joints))
        assert np.allclose(found.xout, accelerations(env.model, pose[None], np.zeros((1, joints)))), "a wrong model"
        self._problem = crocoddyl.ShootingProblem(state.zero(), [running] * stages, last)
        self._problem.nthreads = 1
        self._solver, self._steps = crocoddyl.SolverBoxFDDP(self._problem), 0

    def set_target(self, angles: Array) -> None:
        self._residuals[0].reference = np.append(angles, 0 * angles)
        self._residuals[1].reference = self._holding(angles).copy()

    def __call__(self, state: Array) -> Array:
        solver, self._problem.x0 = self._solver, state
        if not self._steps:
            solver.solve([state] * (self._problem.T + 1), [], 100)
        states, inputs = _shifted(solver, self._steps > 0 and self._steps % self._stride == 0)
        began = perf_counter()
        solver.solve(states, inputs, 1)
        self.last, self._steps = Step("ok", np.empty(0), np.empty(0), perf_counter() - began, 1), self._steps + 1
        return solver.us[0] / self._gains


class CrocoddylCart:
    """Warm BoxFDDP iterations on the cart-pendulum's true masses, without friction, over 40 RK4 stages of 0.04 s.

    All of it is Crocoddyl's C++. So the hinge has a motor that is bounded to nothing, the rail's limit is a barrier,
    and 5θ² stands for 10(1 - cos θ). The first plan is the cheapest from several guesses.
    """

    def __init__(self, env: Any, model: Any, iterations: int) -> None:
        import crocoddyl
        import pinocchio

        self.model, self._iterations, robot = model, iterations, pinocchio.Model()
        for joint, kind in enumerate([pinocchio.JointModelPX(), pinocchio.JointModelRUBY()]):
            added = robot.addJoint(joint, kind, pinocchio.SE3.Identity(), f"joint{joint}")
            robot.appendBodyToJoint(
                added, _inertia_of(env.model.body(env.model.jnt_bodyid[joint])), pinocchio.SE3.Identity()
            )
        robot.effortLimit = np.array([10, 1e-9])
        state, ends = crocoddyl.StateMultibody(robot), np.array([2.2, np.inf, np.inf, np.inf])
        distance, quadratic = crocoddyl.ResidualModelState(state, 2), crocoddyl.ActivationModelWeightedQuad
        terms = [
            (quadratic(2 * np.array([2, 5, 0.1, 0.05])), distance, 1.0),
            (quadratic(2 * np.array([0.01, 1e6])), crocoddyl.ResidualModelControl(state, 2), 1.0),
            (crocoddyl.ActivationModelQuadraticBarrier(crocoddyl.ActivationBounds(-ends, ends)), distance, 1e3),
        ]
        running, final = (_stage(state, terms, factor, step, np.zeros(2)) for factor, step in ((1.0, 0.04), (0.4, 0.0)))
        self._problem = crocoddyl.ShootingProblem(state.zero(), [running] * 40, final)
        self._problem.nthreads = 1
        self._solver = crocoddyl.SolverBoxFDDP(self._problem)
        self.reset()

    def reset(self) -> None:
        self._steps = 0

    def __call__(self, observation: Array) -> Array:
        x, theta, *rates = observation
        solver, self._problem.x0 = self._solver, np.array([x, np.cos(theta), np.sin(theta), *rates])
        states, inputs = _shifted(solver, self._steps % 2 == 0) if self._steps else self._first_plan()
        began = perf_counter()
        solver.solve(states, inputs, self._iterations)
        self.last, self._steps = Step("ok", np.empty(0), np.empty(0), perf_counter() - began, 1), self._steps + 1
        return solver.us[0][:1].astype(np.float32)

    def _first_plan(self) -> tuple[list[Array], list[Array]]:
        solver, plans = self._solver, []
        for push, pace in product((-8, -3, 3, 8), (3, 5)):
            guess = [np.array([push * np.cos(pace * 0.04 * stage), 0]) for stage in range(self._problem.T)]
            solver.solve(self._problem.rollout(guess), guess, 300)
            plans.append((solver.cost, [each.copy() for each in solver.xs], [each.copy() for each in solver.us]))
        return min(plans, key=lambda plan: plan[0])[1:]


def _stage(state: Any, terms: list[tuple[Any, Any, float]], factor: float, seconds: float, armature: Array) -> Any:
    """Each term is an activation, a residual and a weight."""
    import crocoddyl

    costs = crocoddyl.CostModelSum(state, state.nv)
    for number, (activation, residual, weight) in enumerate(terms):
        costs.addCost(str(number), crocoddyl.CostModelResidual(state, activation, residual), factor * weight)
    flow = crocoddyl.DifferentialActionModelFreeFwdDynamics(state, crocoddyl.ActuationModelFull(state), costs)
    flow.armature = armature  # even of 0: until it is set, Crocoddyl 3.2.1 on Pinocchio 4.1 leaves out gravity
    return crocoddyl.IntegratedActionModelRK(flow, crocoddyl.RKType.four, seconds)


def _shifted(solver: Any, is_due: bool) -> tuple[Any, ...]:
    return tuple(type(old)([*list(old)[1:], old[len(old) - 1]]) if is_due else old for old in (solver.xs, solver.us))


def _inertia_of(body: Any) -> Any:
    import pinocchio

    axes = Rotation.from_quat(np.roll(body.iquat, -1)).as_matrix()
    return pinocchio.Inertia(body.mass.item(), body.ipos, axes * body.inertia @ axes.T)


def _robot_of(env: Any) -> Any:
    """Each of MuJoCo's bodies with a turning joint. Pinocchio is quicker about an axis of the body's own."""
    import pinocchio

    robot, about = pinocchio.Model(), [pinocchio.JointModelRX, pinocchio.JointModelRY, pinocchio.JointModelRZ]
    for joint, axis in enumerate(env.model.jnt_axis):
        body = env.model.body(env.model.jnt_bodyid[joint])
        turn = Rotation.from_quat(np.roll(body.quat, -1)).as_matrix()
        kind = about[axis.argmax()]() if axis.max() == 1 else pinocchio.JointModelRevoluteUnaligned(axis)
        added = robot.addJoint(joint, kind, pinocchio.SE3(turn, body.pos), f"joint{joint}")
        robot.appendBodyToJoint(added, _inertia_of(body), pinocchio.SE3.Identity())
    return robot
