# @package _global_
algo:
  fisher_fraction: 0.5
