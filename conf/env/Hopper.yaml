# @package _global_
num_envs: 16
gamma: 0.995
algo:
  max_kl: 0.02
  fisher_fraction: 0.5
policy:
  final_std: 0.25
critic:
  epochs: 5
