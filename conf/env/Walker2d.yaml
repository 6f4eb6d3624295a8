# @package _global_
gae_lambda: 0.9
algo:
  max_kl: 0.06
  cg_iters: 20
  fisher_fraction: 0.5
policy:
  std: 0.55
  final_std: 0.22
