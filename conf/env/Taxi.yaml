# @package _global_
total_steps: 200_000
batch_steps: 1024
eval:
  episodes: 200  # the start decides much of the return
