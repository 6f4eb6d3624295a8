# @package _global_
num_envs: 32
algo:
  max_kl: 0.15
  cg_damping: 1.0
  fisher_fraction: 0.5
policy:
  std: 1.0
  final_std: 0.3
critic:
  gae_lambda: null
  lr: 3e-4
  epochs: 5
