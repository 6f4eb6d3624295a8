# @package _global_
num_envs: 16
gae_lambda: 0.8
algo:
  max_kl: 0.05
  cg_iters: 20
  fisher_fraction: 0.5
policy:
  std: 0.3
  final_std: 0.12
critic:
  gae_lambda: 0.9
  epochs: 8
