# For every MinAtar game.
batch_steps: 4096
num_envs: 64
gae_lambda: 0.8
past_batches: 0
algo:
  final_kl_fraction: 0.5
  cg_iters: 6
  fisher_fraction: 0.1
  entropy_bonus: 0.06  # with less, Breakout's policy soon stops exploring
policy:
  convolutions: [[16, 3, 1]]
  hidden: [64]
  activation: relu
critic:
  convolutions: [[16, 3, 1]]
  hidden: [64]
  epochs: 2
eval:
  episodes: 100
