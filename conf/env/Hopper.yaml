# @package _global_
num_envs: 16
gamma: 0.995
algo:
  fisher_fraction: 0.5
policy:
  final_std: 0.25
critic:
  epochs: 8
