# @package _global_
total_steps: 28_000
batch_steps: 1024
gae_lambda: 0.98
normaliser_steps: 1024  # a spread that grows with the cart's drift would hide the drift
algo:
  max_kl: 0.02
  final_kl_fraction: 0.3
  cg_damping: 0.003
critic:
  gae_lambda: null
  lr: 3e-3
