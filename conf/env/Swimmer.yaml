# @package _global_
batch_steps: 4000  # a whole episode of each env
num_envs: 4
gamma: 0.9995  # with a short horizon, one kick beats swimming
gae_lambda: 0.97
past_batches: 0
noise_hold: 8
adapt_noise: false
algo:
  fisher_fraction: 0.25
policy:
  final_std: 0.3
critic:
  gae_lambda: 0.99
  epochs: 4
