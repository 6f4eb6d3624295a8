# @package _global_
total_steps: 100_000
batch_steps: 1024
algo:
  cg_damping: 0.01
critic:
  activation: tanh  # with relu, some seeds never find the goal
