# @package _global_
gae_lambda: 0.9
algo:
  max_kl: 0.06
  cg_damping: 0.3
policy:
  std: 0.37
  final_std: 0.12
