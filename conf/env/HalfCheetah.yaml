# @package _global_
num_envs: 16
gamma: 0.98
gae_lambda: 0.85
past_batches: 0  # every batch shows the whole gait
algo:
  max_kl: 0.04
  cg_iters: 15
  fisher_fraction: 0.5
policy:
  std: 0.4
critic:
  epochs: 8
