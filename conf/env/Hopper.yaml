# @package _global_
gamma: 0.993
algo:
  fisher_fraction: 0.5
