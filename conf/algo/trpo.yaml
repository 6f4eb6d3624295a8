# @package _global_
algo:
  name: trpo
