# @package _global_
total_steps: 100_000
# Each batch holds whole episodes. One that missed the swing-up would let the policy unlearn it.
batch_steps: 2000
num_envs: 10
gamma: 0.95
