# @package _global_
algo:
  name: momentum
  lr: 0.2
