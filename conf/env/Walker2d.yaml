# @package _global_
num_envs: 32
algo:
  max_kl: 0.06
  cg_damping: 0.5
  fisher_fraction: 0.5
policy:
  std: 1.0
  final_std: 0.25
critic:
  epochs: 5
