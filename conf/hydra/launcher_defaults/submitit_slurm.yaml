# @package hydra.launcher
name: trpo
timeout_min: 240     # a job is then saved and requeued
max_num_timeout: 20  # requeues before it counts as failed
cpus_per_task: null  # null is the workers * threads of a job
