"""Your own Gymnasium env: declare what it observes, identify it, and control it."""

from typing import Any

import gymnasium as gym
import numpy as np

import eqlctl


class HardeningSpring(gym.Env):
    """A mass on a spring that stiffens as it stretches. Put your own simulator in `step`."""

    dt = 0.02
    observes, input_names = ("x", "v"), ("force",)
    observation_space = gym.spaces.Box(-np.inf, np.inf, (2,), np.float64)
    action_space = gym.spaces.Box(-10, 10, (1,))

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[np.ndarray, dict]:
        super().reset(seed=seed)
        self.x = self.v = 0.0
        return np.array([self.x, self.v]), {}

    def step(self, action: Any) -> tuple[np.ndarray, float, bool, bool, dict]:
        self.v += self.dt * (float(action[0]) - 4 * self.x - 6 * self.x**3 - 0.5 * self.v)
        self.x += self.dt * self.v
        return np.array([self.x, self.v]), 0.0, False, False, {}


env = HardeningSpring()
model = eqlctl.identify(eqlctl.collect(env))
print(model)

policy = eqlctl.MPC(model, target={"x": 0.8})
observation = env.reset()[0]
for _ in range(200):
    observation = env.step(policy(observation))[0]
print(f"After 4 s, x is {observation[0]:.3f}.")
assert abs(observation[0] - 0.8) < 0.01
