# @package _global_
total_steps: 200_000
batch_steps: 1024
gamma: 0.998
gae_lambda: 0.8
past_batches: 200  # many batches in a row can show nothing but hovering
algo:
  max_kl: 0.02
  cg_damping: 0.25
policy:
  std: 0.7
  final_std: 0.2
critic:
  gae_lambda: 0.97
  weight_decay: 0.03
