# @package _global_
algo:
  name: npg
