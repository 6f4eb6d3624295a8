# @package _global_
total_steps: 200_000
gamma: 0.995
gae_lambda: 0.97
algo:
  cg_damping: 0.01
