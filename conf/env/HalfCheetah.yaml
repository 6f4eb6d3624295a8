# @package _global_
batch_steps: 1024
num_envs: 16
gamma: 0.98
gae_lambda: 0.9
