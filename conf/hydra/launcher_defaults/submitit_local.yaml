# @package hydra.launcher
timeout_min: 1440  # a job is then saved and started again, at most three times
