# @package _global_
total_steps: 200_000
num_envs: 32
algo:
  max_kl: 0.05
  cg_damping: 0.001
  final_kl_fraction: 0.5
critic:
  epochs: 4
  lr: 3e-3
eval:
  episodes: 200  # the start decides much of the return
