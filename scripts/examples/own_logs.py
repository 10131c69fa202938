"""Your own logs: fit on one CSV file, and check the predictions on another."""

import numpy as np
import pandas as pd

import eqlctl

# These lines stand in for your rig. They log a pendulum's noisy encoder and its torque, with the time in milliseconds.
rates = {"angle": "speed", "speed": "2*torque - 9.81*sin(angle) - 0.3*speed"}
rig, rng = eqlctl.Model.from_equations(rates, inputs={"torque": (-2, 2)}, dt=0.01), np.random.default_rng(0)
for name in ("monday.csv", "tuesday.csv"):
    torque = np.repeat(rng.uniform(-2, 2, 100), 15)
    angle = rng.normal(rig.simulate([2.0, 0.0], torque)[:-1, 0], 0.001)
    pd.DataFrame({"time (ms)": 10 * np.arange(len(torque)), "angle": angle, "torque": torque}).to_csv(name, index=False)

# Only the position was logged, so order=2 adds its rate.
training, test = (
    eqlctl.read_logs(name, time="time (ms)", states=["angle"], inputs=["torque"], angles=["angle"], order=2)
    for name in ("monday.csv", "tuesday.csv")
)
model = eqlctl.identify(training)
print(model)
print("On the other log, the", model.score(test))
eqlctl.testing.assert_equations(model, {"angle_dot": "2*torque - 9.81*sin(angle) - 0.3*angle_dot"}, rtol=0.02)
