# @package _global_
total_steps: 200_000
num_envs: 8
gamma: 0.998
gae_lambda: 0.8
past_batches: 200  # many batches in a row can show nothing but hovering
algo:
  max_kl: 0.02
  cg_damping: 0.25
policy:
  std: 0.7
critic:
  gae_lambda: 0.97
  weight_decay: 0.03
