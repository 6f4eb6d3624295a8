# @package _global_
total_steps: 200_000
batch_steps: 1024
past_batches: 50  # many batches in a row can show nothing but hovering
algo:
  max_kl: 0.015
  cg_damping: 0.03
policy:
  final_std: 0.12
critic:
  gae_lambda: 0.97
  weight_decay: 0.03
