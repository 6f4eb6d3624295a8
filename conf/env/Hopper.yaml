# @package _global_
algo:
  max_kl: 0.02
policy:
  final_std: 0.25
