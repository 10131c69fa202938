"""Equations that you know: fit their constants by name, and have the friction found."""

import gymnasium as gym

import eqlctl

trials = eqlctl.collect(gym.make("eqlctl/CartPendulum-v0", sensor_noise=0.01))

# A cart of mass M carries a uniform pole of mass m, whose centre is l from the hinge.
push = "(force - friction + m*l*theta_dot**2*sin(theta))"
torque = "(m*9.81*l*sin(theta) - b*theta_dot)"
inertia, coupling = "(4/3*m*l**2)", "(m*l*cos(theta))"
determinant = f"((M + m)*{inertia} - {coupling}**2)"
known = {
    "x_dot": f"({inertia}*{push} - {coupling}*{torque})/{determinant}",
    "theta_dot": f"((M + m)*{torque} - {coupling}*{push})/{determinant}",
}
model = eqlctl.identify(trials, known=known, find=["friction"])

for name in ("M", "m", "l"):
    print(f"{name} = {model.parameters[name]:.4f} ± {model.standard_errors[name]:.4f}")
print("friction =", model.found["friction"].evalf(3))
eqlctl.testing.assert_parameters(model, {"M": 1.0, "m": 0.3, "l": 0.3}, errors=4)
