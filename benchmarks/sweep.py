"""Time a sweep with joblib against the same sweep in one process: python benchmarks/sweep.py"""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

SCRIPT = Path(__file__).parents[1] / "scripts" / "train.py"
JOB = ["env=Hopper", "total_steps=60000"]


def seconds_of(arguments: list[str]) -> float:
    """Of the whole command, with its start-up and the evaluations."""
    with tempfile.TemporaryDirectory() as folder:
        start = time.perf_counter()
        subprocess.run([sys.executable, SCRIPT, "-m", *arguments, "progress=false"], check=True, cwd=folder)
        return time.perf_counter() - start


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("job", nargs="*", default=JOB, help=f"a job's settings (default: {' '.join(JOB)})")
    parser.add_argument("--jobs", type=int, default=12)
    parser.add_argument("--cores", type=int, default=2)
    parser.add_argument("--repeats", type=int, default=1)
    arguments = parser.parse_args()
    cores = sorted(os.sched_getaffinity(0))[: arguments.cores]
    os.sched_setaffinity(0, cores)
    sweep = [*arguments.job, f"seed=range({arguments.jobs})"]
    print(f"{arguments.jobs} jobs of {' '.join(arguments.job)} on {len(cores)} cores", flush=True)
    ratios = []
    for _ in range(arguments.repeats):
        serial, parallel = seconds_of(sweep), seconds_of([*sweep, "hydra/launcher=joblib"])
        ratios.append(parallel / serial)
        print(f"serial {serial:.1f} s, joblib {parallel:.1f} s, ratio {ratios[-1]:.2f}", flush=True)
    print(f"Median ratio {statistics.median(ratios):.2f}")


if __name__ == "__main__":
    main()
