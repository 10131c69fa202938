"""MuJoCo plants. Importing this package registers their ids."""

import gymnasium as gym

gym.register("eqlctl/CartPendulum-v0", "eqlctl.envs.cart_pendulum:CartPendulum", max_episode_steps=1000)
gym.register("eqlctl/CartDoublePendulum-v0", "eqlctl.envs.chains:CartDoublePendulum", max_episode_steps=1000)
gym.register("eqlctl/Acrobot-v0", "eqlctl.envs.chains:Acrobot", max_episode_steps=1000)
gym.register("eqlctl/Furuta-v0", "eqlctl.envs.furuta:Furuta", max_episode_steps=1000)
gym.register("eqlctl/LabCartPendulum-v0", "eqlctl.envs.lab_cart_pendulum:LabCartPendulum", max_episode_steps=3000)
gym.register("eqlctl/Arm-v0", "eqlctl.envs.arm:Arm", max_episode_steps=3000)
gym.register("eqlctl/Quadrotor-v0", "eqlctl.envs.quadrotor:Quadrotor", max_episode_steps=3000)
