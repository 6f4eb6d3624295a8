# @package _global_
total_steps: 100_000
batch_steps: 1024
gamma: 0.995
algo:
  max_kl: 0.05
critic:
  activation: tanh
