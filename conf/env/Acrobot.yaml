# @package _global_
total_steps: 100_000
batch_steps: 1024
