# @package _global_
algo:
  name: nesterov
  lr: 0.2
