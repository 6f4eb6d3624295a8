# @package _global_
num_envs: 32
gae_lambda: 0.9
algo:
  max_kl: 0.06
  cg_damping: 0.3
  fisher_fraction: 0.5
policy:
  std: 0.37
  final_std: 0.12
critic:
  epochs: 5
