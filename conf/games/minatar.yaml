num_envs: 32
