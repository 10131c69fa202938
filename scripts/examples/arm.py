"""A six-joint arm of unknown geometry: safe trials, a table of links, and a move to a new pose."""

import gymnasium as gym
import numpy as np

import eqlctl

env = gym.make("eqlctl/Arm-v0")
limits = env.get_wrapper_attr("limits")

model = eqlctl.identify(eqlctl.collect(env, limits=limits))
print(model)
model.save("arm.json")

pose = [1.0, 0.6, -0.8, 0.5, -1.2, 2.0]
policy = eqlctl.MPC(model, target=dict(zip(model.angles, pose)), limits=limits)
observation = env.reset(seed=1)[0]
for _ in range(200):
    observation = env.step(policy(observation))[0]

miss = np.abs(observation[:6] - pose).max()
print(f"After 2 s every joint is within {miss:.1e} rad of its target.")
assert miss < 0.01
