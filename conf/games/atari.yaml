# For every Atari game, with ale.yaml or envpool.yaml. The Fisher's share and the critic's passes follow the network.
total_steps: 1e7
gae_lambda: 0.95
algo:
  max_kl: 0.01
  entropy_bonus: 0.01
policy:
  convolutions: [[16, 8, 4], [32, 4, 2]]
  hidden: [256]
  activation: relu
critic:
  convolutions: [[16, 8, 4], [32, 4, 2]]
  hidden: [256]
  lr: 5e-4
eval:
  episodes: 16
  max_steps: 27_000     # half an hour of play
  deterministic: false  # the likeliest action alone may never serve the ball
