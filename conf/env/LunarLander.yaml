# @package _global_
total_steps: 200_000
batch_steps: 1024
num_envs: 16
gamma: 0.999
gae_lambda: 0.98
critic:
  lr: 3e-3
