# @package _global_
total_steps: 100_000
batch_steps: 1024
gamma: 0.98
gae_lambda: 0.8
algo:
  cg_damping: 0.03
policy:
  final_std: 0.1
