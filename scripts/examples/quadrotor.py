"""A quadrotor: safe trials in a room, its equations, a waypoint, and then a figure of eight."""

import math

import gymnasium as gym
import numpy as np

import eqlctl

env = gym.make("eqlctl/Quadrotor-v0", max_episode_steps=2000)
room = env.get_wrapper_attr("limits")

model = eqlctl.identify(eqlctl.collect(env, limits=room, rotations=[("qw", "qx", "qy", "qz")]))
print(model)

waypoint = {"x": 1.0, "y": -0.5, "z": 0.5}
policy = eqlctl.MPC(model, target=waypoint, limits=room | {"tilt": (None, 0.5)})
observation = env.reset(seed=1)[0]
for _ in range(500):
    observation = env.step(policy(observation))[0]
miss = math.dist(observation[:3], waypoint.values())
print(f"After 5 s it is {1000 * miss:.1f} mm from the waypoint.")

# A target that moves is a function of the seconds since the policy was reset.
eight = {"x": lambda t: math.sin(t * math.pi / 4), "y": lambda t: math.sin(t * math.pi / 2) / 2, "z": lambda t: 0.5}
policy.target, gaps = eight, []
for step in range(501, 1701):
    observation = env.step(policy(observation))[0]
    gaps.append(math.dist(observation[:3], [course(step * model.dt) for course in eight.values()]))
lap = np.sqrt(np.mean(np.square(gaps[-800:])))
print(f"Over the last lap of the figure of eight it is {1000 * lap:.1f} mm off (RMS).")
assert miss < 0.01 and lap < 0.02
