"""Learning curves of runs that logged at different points, brought onto one grid."""

from typing import Literal, NamedTuple

import numpy as np

from trpo.report.groups import by_seed
from trpo.report.runs import StoredRun

Axis = Literal["steps", "seconds"]

POINTS = 100
SAMPLES_PER_POINT = 20


class Curves(NamedTuple):
    x: np.ndarray
    """(points,)"""
    values: np.ndarray
    """(seeds, points)"""


def learning_curves(runs: list[StoredRun], axis: Axis, cost: str | None = None) -> Curves | None:
    """Each seed's return or `cost`, over the range that all cover. None when there is no such range.

    Nothing is extrapolated, and every point rests on the same seeds. A point is the mean over its
    stretch of the range, so a long run is smoothed and not merely sampled.
    """
    logged = {run: points for run in runs if (points := _logged(run, axis, cost))}
    if not logged:
        return None
    start = max(x[0] for x, _ in logged.values())
    end = min(x[-1] for x, _ in logged.values())
    if start > end:
        return None
    grid = np.linspace(start, end, POINTS * SAMPLES_PER_POINT).reshape(POINTS, SAMPLES_PER_POINT)
    if start == end:
        grid = grid[:1, :1]
    resampled = {run: np.interp(grid, *points).mean(axis=1) for run, points in logged.items()}
    values = [np.mean([resampled[run] for run in repeats], axis=0) for repeats in by_seed(logged)]
    return Curves(grid.mean(axis=1), np.array(values))


def _logged(run: StoredRun, axis: Axis, cost: str | None) -> tuple[np.ndarray, np.ndarray] | None:
    values = run.history.returns if cost is None else run.history.costs.get(cost, np.empty(0))
    ended = np.isfinite(values)
    return (getattr(run.history, axis)[ended], values[ended]) if ended.any() else None
