# @package _global_
total_steps: 100_000
batch_steps: 1024
gae_lambda: 0.97
noise_hold: 10  # fresh noise at every step never rocks the car out of the valley
algo:
  cg_damping: 0.01
critic:
  gae_lambda: 0.98
