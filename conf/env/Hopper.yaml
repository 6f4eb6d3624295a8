# @package _global_
num_envs: 16
gamma: 0.993
gae_lambda: 0.945  # at 0.9 it learns sooner, but settles on a slower hop
algo:
  max_kl: 0.028
  fisher_fraction: 0.5
policy:
  final_std: 0.25
critic:
  epochs: 8
