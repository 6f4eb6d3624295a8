# envpool preprocesses the frames itself. These make its games those of ale.yaml.
env:
  kwargs: {repeat_action_probability: 0.25, use_fire_reset: false, reward_clip: true}
