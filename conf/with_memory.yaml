# With policy.memory, these replace the defaults of config.yaml. Presets and your own settings still come first.
gamma: 0.98
gae_lambda: 0.85
batch_steps: 2048  # in short runs too, for enough sequences
noise_hold: 1      # a policy that remembers could predict held noise
algo:
  max_kl: 0.06
  cg_damping: 0.05
  fisher_fraction: 0.5
critic:  # a pass through time costs about the same for few sequences as for many, so it takes fewer, larger steps
  lr: 0.004
  epochs: 4
  minibatch: 512
