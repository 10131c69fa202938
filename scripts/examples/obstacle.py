"""A car that follows a straight path, and drives round an obstacle that stands on it."""

import casadi as ca
import numpy as np

import eqlctl

rates = {"x": "v*cos(heading)", "y": "v*sin(heading)", "heading": "2*v*steer", "v": "drive"}
car = eqlctl.Model.from_equations(rates, inputs={"steer": (-0.6, 0.6), "drive": (-2, 2)}, dt=0.05, angles=["heading"])

# The obstacle is a disc of radius 1 at (6, 0). The gap to it is an output, which must not be negative.
policy = eqlctl.MPC(
    car,
    target={"x": lambda t: 1.5 * t, "y": 0},
    outputs={"gap": lambda v: ca.hypot(v["x"] - 6, v["y"]) - 1},
    limits={"gap": (0, None)},
)

path = [np.zeros(4)]
for _ in range(200):
    path.append(car.step(path[-1], policy(path[-1])))
gap = min(np.hypot(state[0] - 6, state[1]) - 1 for state in path)
print(f"It passed at {1000 * gap:.0f} mm, and ended {1000 * abs(path[-1][1]):.0f} mm off its path.")
assert gap > 0 and abs(path[-1][1]) < 0.01
