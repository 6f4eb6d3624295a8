# With limits, these replace the defaults of config.yaml. Noise costs too, so more of it would use up the budget.
noise_hold: 1
policy:
  std: 0.6
  final_std: 0.15
