# The usual preprocessing, on ale-py. With wrappers of your own, or one of these arguments, none of it applies.
env:
  kwargs: {frameskip: 1, obs_type: grayscale}  # the first wrapper skips the frames
  wrappers: [AtariPreprocessing, {name: FrameStackObservation, stack_size: 4}, {name: ClipReward, min_reward: -1, max_reward: 1}]
