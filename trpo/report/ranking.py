"""Scoring the groups of one task over their seeds, best first."""

from collections.abc import Callable
from operator import attrgetter
from statistics import fmean
from typing import Any, NamedTuple

import numpy as np

from trpo.report.costs import excess, holds
from trpo.report.groups import Group, Task, by_seed
from trpo.report.runs import StoredRun
from trpo.report.statistics import bootstrap_interval, interquartile_mean


class Estimate(NamedTuple):
    value: float
    interval: tuple[float, float] | None
    """None for one seed, which says nothing about the spread."""


class Cost(NamedTuple):
    mean: Estimate
    limit: float
    held: int
    """In how many of the scored runs."""


class Result(NamedTuple):
    group: Group
    scored: list[StoredRun]
    """The finished runs that have a score. The estimates rest on these alone."""
    seeds: int
    mean: Estimate | None
    iqm: Estimate | None
    steps: float
    seconds: float
    costs: dict[str, Cost]
    excess: float
    """The mean of the runs' own, so 0 only if every run kept every limit."""


class Ranking(NamedTuple):
    task: str
    measure: str
    results: list[Result]
    """Those that kept their limits by their mean, the others by their excess, then those that have no score."""

    @property
    def cost_keys(self) -> list[str]:
        return sorted({key for result in self.results for key in result.group.limits})


def rank(task: Task) -> Ranking:
    # One measure serves the whole task: evaluation, unless most runs did without it.
    finished = [run for group in task.groups for run in group.runs if run.finished]
    if 2 * sum(run.eval_return is not None for run in finished) >= len(finished):
        measure, score, costs = "evaluation return", attrgetter("eval_return"), attrgetter("eval_costs")
    else:
        measure, score, costs = "final training return", attrgetter("training_return"), attrgetter("training_costs")
    results = [_result(group, score, costs) for group in task.groups]
    results.sort(key=lambda result: (result.excess, -result.mean.value, result.seconds) if result.mean else (np.inf,))
    return Ranking(task.name, measure, results)


def _result(
    group: Group, score: Callable[[StoredRun], float], costs: Callable[[StoredRun], dict[str, float]]
) -> Result:
    limits = group.limits
    scored = [
        run for run in group.runs if run.finished and score(run) is not None and limits.keys() <= costs(run).keys()
    ]
    seeds = by_seed(scored)
    scores = [fmean(map(score, repeats)) for repeats in seeds]
    judged = {}
    for key, limit in limits.items():
        if mean := _estimate([fmean(costs(run)[key] for run in repeats) for repeats in seeds], np.mean):
            judged[key] = Cost(mean, limit, sum(holds(costs(run)[key], limit) for run in scored))
    return Result(
        group,
        scored,
        seeds=len(scores),
        mean=_estimate(scores, np.mean),
        iqm=_estimate(scores, interquartile_mean),
        steps=fmean(run.steps for run in scored or group.runs),
        seconds=fmean(run.seconds for run in scored or group.runs),
        costs=judged,
        excess=fmean([excess(costs(run), limits) for run in scored] or [0]),
    )


def _estimate(scores: list[float], statistic: Callable[..., Any]) -> Estimate | None:
    if not scores:
        return None
    interval = bootstrap_interval(scores, statistic) if len(scores) > 1 else None
    return Estimate(float(statistic(scores)), interval)
