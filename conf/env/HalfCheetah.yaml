# @package _global_
gamma: 0.98
gae_lambda: 0.85
past_batches: 0  # every batch shows the whole gait
algo:
  cg_iters: 15
  fisher_fraction: 0.5
policy:
  std: 0.4
  final_std: 0.15
