# @package _global_
gamma: 0.985
gae_lambda: 0.82
adapt_noise: false
normaliser_min_std: 1  # standardised, the rare and noisy contact forces drown out the joints
algo:
  max_kl: 0.06
  final_kl_fraction: 0.2
  cg_iters: 20
policy:
  std: 0.42
  final_std: 0.13
critic:
  gae_lambda: 0.9
