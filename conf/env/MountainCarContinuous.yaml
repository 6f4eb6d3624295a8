# @package _global_
total_steps: 50_000
num_envs: 4
noise_hold: 20  # without it, the policy learns to stand still before it sees the goal
