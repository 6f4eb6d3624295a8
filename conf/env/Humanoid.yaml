# @package _global_
num_envs: 32
gae_lambda: 0.87
adapt_noise: false  # it learns to stay up sooner under strong noise
algo:
  max_kl: 0.16
  cg_iters: 15
  cg_damping: 0.6
  fisher_fraction: 0.5
policy:
  std: 0.8
critic:
  lr: 1e-3
  epochs: 5
