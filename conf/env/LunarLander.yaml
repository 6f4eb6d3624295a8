# @package _global_
total_steps: 200_000
batch_steps: 1024
num_envs: 8
gamma: 0.996
gae_lambda: 0.95
past_batches: 200  # many batches in a row can show nothing but hovering
algo:
  max_kl: 0.025
critic:
  gae_lambda: 0.97
  weight_decay: 0.03
