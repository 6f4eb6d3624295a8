# @package _global_
gae_lambda: 0.95
algo:
  name: ppo
  lr: 3e-4
policy:
  final_std: null
