# @package _global_
total_steps: 25_000
batch_steps: 1024
num_envs: 16
algo:
  cg_damping: 0.01
critic:
  lr: 3e-3
  epochs: 5
