defaults:
  - _self_
  - algo: trpo
  # Gives Hopper-v4 the preset of Hopper.
  - optional env@_global_: ${trpo.task_of:${env}}
  # Optional, so that any id is a valid choice.
  - optional env: CartPole
  - commands
  - override hydra/job_logging: none
  - override hydra/hydra_logging: none

seed: 0                  # decides the weights, the exploration noise and every env's seed
total_steps: 1e6         # env steps to train for; a run takes less than one batch more
batch_steps: 2048        # env steps per update, over all envs and workers; follows total_steps unless you set it
num_envs: 16             # envs stepped side by side, over all workers; past 85, other defaults follow it
gamma: 0.99              # discount
gae_lambda: 0.93         # of the policy's advantages: 0 trusts the critic, 1 trusts the rewards
limits: {}               # limits.cost=25 keeps the mean episode total of info["cost"] at or under 25
sequence_steps: 16       # with policy.memory: gradients reach back about this far in time
past_batches: 20         # updates also protect the states of about this many earlier batches; 0 is off
noise_hold: null         # steps that an env keeps its noise for at first, fading to 1; null is 3 or 1, by the task
adapt_noise: true        # keeps continuous noise low where it costs reward; by default, off if you set either std below
stagger: true            # envs whose episodes would stay in step each have one cut short, at another stage
normaliser_steps: null   # the observation normalisers stop adapting after this many; null never stops
normaliser_min_std: 0    # readings that vary less than this, in their own units, are scaled as if they varied by it
workers: 1               # processes, each stepping its share of the envs
threads: 1               # cores for each worker's part of an update
device: cpu              # where updates run: cpu, cuda or cuda:N
learner_memory_mb: 1024  # activations kept during an update; past this they are recomputed
run_dir: null            # the run's folder; name it again to resume. null makes a new one under runs/
like: null               # a run folder whose settings this new run takes, in place of defaults and presets
init_from: null          # a run folder, policy file or pretrained:PRESET whose weights start this new run
on_update: null          # module:function, called with each update before it is logged
checkpoint_seconds: 60   # time between checkpoints
progress: true           # print progress and the closing summary

env:
  id: ${hydra:runtime.choices.env}  # a gymnasium id, or module:name
  kwargs: {}               # arguments for the env
  wrappers: []             # innermost first: [FlattenObservation, {name: TimeLimit, max_episode_steps: 50}]
  max_episode_steps: null  # sets or replaces the time limit
  info_keys: []            # numeric info entries to log
  backend: gymnasium       # gymnasium, envpool or mjlab

algo:
  name: trpo               # choose it with algo=trpo|npg|ppo|sgd|momentum|nesterov, or algo=module:Class
  max_kl: 0.03             # bound on the mean KL(old, new) of a step, summed over action dimensions; follows their number
  final_kl_fraction: 0.1   # the bound falls linearly to this share of max_kl
  cg_iters: 10             # conjugate gradient rounds
  cg_damping: 0.1          # added to the Fisher matrix's diagonal
  fisher_fraction: 1.0     # share of the batch that the Fisher matrix is averaged over
  backtracks: 10           # times that the line search may shorten a step
  backtrack_ratio: 0.8     # what each backtrack leaves of the step
  entropy_bonus: 0.0       # weight of the mean entropy; continuous actions need policy.final_std=null
  lr: null                 # step size of ppo, sgd, momentum and nesterov; gives npg a fixed step
  momentum: 0.7            # discount of the velocity in momentum and nesterov
  clip: 0.2                # ppo: how far a probability ratio may leave 1 and still gain
  epochs: 10               # ppo: passes over each batch
  minibatch: 64            # ppo: rows per Adam step
  max_grad_norm: 0.5       # ppo: longer gradients are shortened to this
  kwargs: {}               # further arguments for a rule of your own

policy:
  observations: null       # the keys of a Dict observation that it sees; null is all
  hidden: [64, 64]         # widths of the hidden layers
  activation: tanh         # tanh, relu, silu or elu
  convolutions: null       # [channels, kernel, stride] of each layer for an image; null suits its size
  pad_images: true         # pads a large image, so that the convolutions reach its last rows and columns
  network: null            # module:Class of your own, in place of the four above
  kwargs: {}               # further arguments for that class
  std: 1.0                 # noise of continuous actions at first, at most, where the bounds are -1 and 1
  final_std: 0.25          # the noise falls geometrically to this; null learns it instead
  action_scale: null       # wider action bounds are explored as if they were this wide; found by trial if you leave it
  memory: 0                # width of a GRU in the policy, and of another in the critic; 0 is none. See with_memory.yaml
  previous_action: true    # with memory, both networks also see the previous action

critic:
  observations: null       # the keys of a Dict observation that it sees; null is all
  hidden: [64, 64]         # widths of the hidden layers
  activation: relu         # tanh, relu, silu or elu
  convolutions: null       # [channels, kernel, stride] of each layer for an image; null suits its size
  pad_images: true         # pads a large image, so that the convolutions reach its last rows and columns
  network: null            # module:Class of your own, in place of the four above
  kwargs: {}               # further arguments for that class
  gae_lambda: 0.95         # of the critic's targets; null is the policy's
  lr: 2e-3                 # AdamW's step size
  weight_decay: 0.1        # AdamW's; keeps the values smooth
  epochs: 8                # passes over each batch
  minibatch: 256           # rows per Adam step

eval:
  episodes: 20             # per evaluation; 0 turns evaluation off
  every: null              # env steps between evaluations; null evaluates at the end only
  max_steps: null          # cuts an episode off; null is the env's time limit, or 10,000 if it has none
  deterministic: true      # false samples the actions, as in training
  env_kwargs: {}           # replace those in env.kwargs for evaluation, such as held-out data
  video: false             # record the final policy, in the run folder and in TensorBoard
