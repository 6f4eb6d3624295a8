"""The cost of a whole command, from launch to exit."""

import resource
import shlex
import subprocess
import sys
import tempfile
from pathlib import Path
from time import perf_counter

ROOT = Path(__file__).parents[2]


def python(arguments: str) -> dict[str, float]:
    """Seconds, and the peak memory of its largest process. TMP in `arguments` becomes a new folder."""
    command = [sys.executable, *(word.replace("TMP", tempfile.mkdtemp()) for word in shlex.split(arguments))]
    start = perf_counter()
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    seconds = perf_counter() - start
    if done.returncode:
        raise RuntimeError(f"python {arguments} failed:\n{done.stderr}")
    return {
        "seconds": seconds,
        "peak_mb": resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * 1024 / 1e6,
    }
