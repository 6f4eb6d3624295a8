# @package _global_
total_steps: 50_000
batch_steps: 1024
num_envs: 4
noise_hold: 20  # without it, the policy learns to stand still before it sees the goal
policy:
  std: 1.0
