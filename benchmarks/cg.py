"""Time `trpo.optim.cg` against scipy's on the same systems, and fail if it is slower.

    python benchmarks/cg.py

The matrix is diagonal, the cheapest product there is, so the time is the solver's own.
"""

import statistics
import sys
import timeit

import numpy as np
import torch
from scipy.sparse import linalg

from trpo.optim import cg

ROUNDS = 10
SAMPLES = 21
SOLVES_PER_SAMPLE = {100: 100, 1_000_000: 1}


def median_seconds(unknowns: int, solves: int) -> dict[str, float]:
    random = np.random.default_rng(0)
    diagonal, b = random.uniform(1, 1000, unknowns), random.normal(size=unknowns)
    diagonal_tensor, b_tensor = torch.from_numpy(diagonal), torch.from_numpy(b)
    operator = linalg.LinearOperator((unknowns, unknowns), lambda v: diagonal * v, dtype=b.dtype)
    solvers = {
        "scipy": lambda: linalg.cg(operator, b, rtol=0, maxiter=ROUNDS)[0],
        "numpy": lambda: cg(lambda v: diagonal * v, b, ROUNDS, residual_tol=0),
        "torch": lambda: cg(lambda v: diagonal_tensor * v, b_tensor, ROUNDS, residual_tol=0),
    }
    for solve in solvers.values():
        np.testing.assert_allclose(solve(), solvers["scipy"](), atol=1e-10)
    # Interleaved, so that a busy spell on the machine slows all alike.
    samples = [
        {name: timeit.timeit(solve, number=solves) / solves for name, solve in solvers.items()} for _ in range(SAMPLES)
    ]
    return {name: statistics.median(sample[name] for sample in samples) for name in solvers}


def main() -> int:
    print(f"Milliseconds for {ROUNDS} rounds in float64, median of {SAMPLES}")
    print(f"{'unknowns':>10} {'scipy':>9} {'cg, numpy':>10} {'ratio':>6} {'cg, torch':>10}")
    slower = False
    for unknowns, solves in SOLVES_PER_SAMPLE.items():
        ms = {name: 1000 * seconds for name, seconds in median_seconds(unknowns, solves).items()}
        ratio = ms["numpy"] / ms["scipy"]
        print(f"{unknowns:>10,} {ms['scipy']:>9.3f} {ms['numpy']:>10.3f} {ratio:>6.2f} {ms['torch']:>10.3f}")
        slower |= ratio > 1
    return int(slower)


if __name__ == "__main__":
    sys.exit(main())
