"""MuJoCo plants. Importing this package registers their ids."""

import gymnasium as gym

gym.register("eqlctl/CartPendulum-v0", "eqlctl.envs.cart_pendulum:CartPendulum", max_episode_steps=1000)
