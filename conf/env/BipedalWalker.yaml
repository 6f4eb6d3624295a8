# @package _global_
num_envs: 16
algo:
  max_kl: 0.05
  fisher_fraction: 0.5
critic:
  epochs: 8
