# @package hydra.sweeper
n_trials: 20                                  # jobs in all
n_jobs: ${oc.select:hydra.launcher.n_jobs,2}  # trials proposed at a time
max_failure_rate: 1.0                         # a failed trial does not end the search
