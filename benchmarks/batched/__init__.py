"""What benchmarks/gpu.py runs: tensor envs, the race against rsl_rl, and the checks of a GPU."""
