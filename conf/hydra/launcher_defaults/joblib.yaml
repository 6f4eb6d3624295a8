# @package hydra.launcher
n_jobs: -1       # jobs at a time; -1 is the usable cores over the workers * threads of a job
batch_size: "1"  # a free process takes the next job, however short the earlier ones were
