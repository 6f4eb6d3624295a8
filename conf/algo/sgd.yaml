# @package _global_
algo:
  name: sgd
  lr: 0.3
