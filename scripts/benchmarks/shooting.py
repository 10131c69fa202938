"""The EQL÷ paper's control experiment: random shooting on models learned from more and more random trials."""

import warnings
from dataclasses import dataclass, replace
from typing import Any

import gymnasium as gym
import measures
import numpy as np
import pandas as pd
import peers
import sympy
from sklearn.neural_network import MLPRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import eqlctl
from eqlctl.arrays import Array
from eqlctl.model.stepping import Stepping


def papers_cost(v: Any) -> Array:
    return 0.1 * v["x"] ** 2 + 0.1 * v["x_dot"] ** 2 - np.cos(v["theta"]) + 0.02 * v["theta_dot"] ** 2


@dataclass(frozen=True, eq=False, repr=False)
class BlackBox(eqlctl.Model):
    """A model whose accelerations come from a regressor."""

    regressor: Any = None

    def _derivative(self, x: Array, u: Array) -> Array:
        features = np.nan_to_num(peers.cart_factors(np.hstack([x, u]))).astype(np.float32)
        return np.hstack([x[:, 2:], self.regressor.predict(features)])


def learned(learner: str, env: gym.Env, trials: int, seed: int) -> eqlctl.Model:
    truth = measures.true_model(env)
    if learner == "true model":
        return truth
    collected = eqlctl.collect(env, trials=trials, seconds=20, seed=seed)
    if learner == "full":
        return eqlctl.identify(collected, seed=seed)
    x, y = (np.vstack(part) for part in zip(*peers.cart_stretches(collected)))
    if learner == "MLP":
        network = make_pipeline(
            StandardScaler(),
            MLPRegressor(hidden_layer_sizes=(64, 64), learning_rate_init=3e-3, max_iter=400, random_state=seed),
        )
        with warnings.catch_warnings(action="ignore"):
            network.fit(peers.cart_factors(x).astype(np.float32), y.astype(np.float32))
        # The controller's filter needs equations. Without noise it passes the readings on, so they steer nothing.
        full = eqlctl.identify(collected, seed=seed)
        return BlackBox(full.signals, full.form, full.estimates, full.dt, regressor=network)
    table = pd.DataFrame(peers.cart_factors(x), columns=["x", "x_dot", "theta_dot", "force", "s", "c"])
    theta, x_dot, theta_dot, s, c = sympy.symbols("theta x_dot theta_dot s c")
    written = eqlctl.EQLRegressor(refine=False, depths=(2,), random_state=seed).fit(table, y).sympy()
    rates = [x_dot, theta_dot, *(each.xreplace({s: sympy.sin(theta), c: sympy.cos(theta)}) for each in written)]
    bounds = dict(zip(truth.inputs, truth.signals.input_bounds))
    return eqlctl.Model.from_equations(dict(zip(truth.states, rates)), inputs=bounds, dt=truth.dt, angles=truth.angles)


def run(learner: str, trials: int, seed: int) -> dict[str, Any]:
    env = gym.make(measures.STANDARD)
    model = replace(learned(learner, env, trials, seed), stepping=Stepping())
    episode = measures.swing_up(env, eqlctl.RandomShooting(model, cost=papers_cost, seed=seed), seed + 1)
    upright = float(np.cos(episode.states[-250:, 1]).mean())
    return {
        "strict success": measures.is_upright(episode, env),
        "stays up": upright > 0.9,
        "Σ cos θ of 500": episode.reward,
    }
