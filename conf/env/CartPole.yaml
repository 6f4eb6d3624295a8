# @package _global_
total_steps: 28_000
batch_steps: 1024
num_envs: 32
gae_lambda: 0.98
normaliser_steps: 1024  # a running mean follows a drifting cart, and so hides the drift
algo:
  max_kl: 0.02
  final_kl_fraction: 0.3
  cg_damping: 0.01
critic:
  lr: 3e-3
