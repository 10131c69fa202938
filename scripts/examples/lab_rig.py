"""A lab rig with two encoders and a short rail, from its first move to balancing.

The rig here is simulated. "A real machine" in the manual shows how to wrap hardware as such an env.
"""

import gymnasium as gym

import eqlctl

with gym.make("eqlctl/LabCartPendulum-v0") as env:
    rail = env.get_wrapper_attr("limits")
    model = eqlctl.identify(eqlctl.collect(env, limits=rail))
    print(model)

    policy = eqlctl.MPC(model, target={"x": 0, "theta": 0}, limits=rail)
    observation = env.reset(seed=1)[0]
    for _ in range(1000):
        action = policy(observation)
        if policy.last and policy.last.stopped:
            raise SystemExit(f"Stopped: {policy.last.status}")
        observation = env.step(action)[0]

print(f"After 10 s, the pole is {abs(observation[1]):.3f} rad from upright.")
assert abs(observation[1]) < 0.1
