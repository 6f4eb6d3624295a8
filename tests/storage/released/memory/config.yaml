seed: 0
total_steps: 256
batch_steps: 128
num_envs: 4
gamma: 0.98
gae_lambda: 0.85
limits:
  cost: 1.0
sequence_steps: 16
past_batches: 20
noise_hold: 1.0
adapt_noise: true
stagger: true
normaliser_steps: null
normaliser_min_std: 0.0
workers: 1
threads: 1
device: cpu
learner_memory_mb: 1024
run_dir: memory
like: null
init_from: null
on_update: null
checkpoint_seconds: 60.0
progress: false
env:
  id: tests.toys:Effortful
  kwargs: {}
  wrappers: []
  max_episode_steps: null
  info_keys: []
  backend: gymnasium
algo:
  name: trpo
  max_kl: 0.06
  final_kl_fraction: 0.1
  cg_iters: 10
  cg_damping: 0.05
  fisher_fraction: 0.5
  backtracks: 10
  backtrack_ratio: 0.8
  entropy_bonus: 0.0
  lr: null
  momentum: 0.7
  clip: 0.2
  epochs: 10
  minibatch: 64
  max_grad_norm: 0.5
  kwargs: {}
policy:
  observations: null
  hidden:
  - 4
  activation: tanh
  convolutions: null
  pad_images: true
  network: null
  kwargs: {}
  std: 0.6
  final_std: 0.15
  action_scale: null
  memory: 4
  previous_action: true
critic:
  observations: null
  hidden:
  - 4
  activation: relu
  convolutions: null
  pad_images: true
  network: null
  kwargs: {}
  gae_lambda: 0.95
  lr: 0.004
  weight_decay: 0.1
  epochs: 4
  minibatch: 512
eval:
  episodes: 2
  every: null
  max_steps: null
  deterministic: true
  env_kwargs: {}
  video: false
