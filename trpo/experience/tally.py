"""What rollouts show of the task, in a form that adds up over workers."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from trpo.envs.contract import Envs
from trpo.experience.rollout import Rollout


class Tally(NamedTuple):
    steps: int
    rewards: tuple[float, float]
    """The lowest and the highest."""
    sums: dict[str, tuple[float, int]]
    """Metric name to the sum of its values and their number."""
    reports_success: bool
    masked: bool


class Scorekeeper:
    """Carries the totals of unfinished episodes from one rollout to the next."""

    def __init__(self, envs: Envs) -> None:
        self._envs, self._reports_success = envs, False
        self._unfinished: Tensor | int = 0

    def tally(self, rollout: Rollout) -> Tally:
        valid, ended = rollout.valid, rollout.terminated | rollout.truncated
        lengths, returns, *costs = self._totals(torch.cat([valid[..., None], rollout.signals], dim=2), ended).T
        successes = rollout.infos[..., -1][ended]
        self._reports_success |= not successes.isnan().all()
        # Some envs mention success only when there is one.
        values = {"episode/return": returns, "episode/length": lengths, "episode/success": successes.nan_to_num()}
        values |= {f"cost/{key}": totals for key, totals in zip(self._envs.cost_keys, costs, strict=True)}
        for key, column in zip(self._envs.info_keys, rollout.infos.unbind(2), strict=False):
            values[f"info/{key}"] = column[~column.isnan()]
        rewards = rollout.signals[..., 0][valid]
        return Tally(
            len(rewards),
            (float(rewards.min()), float(rewards.max())),
            {name: (float(each.sum()), len(each)) for name, each in values.items()},
            self._reports_success,
            self._envs.masks is not None,
        )

    def _totals(self, by_step: Tensor, ended: Tensor) -> Tensor:
        """[T, N, K] to [episodes that ended, K]. Each env has a slot for each of those, and one for its unfinished."""
        slots = ended.sum(0) + 1
        ends = slots.cumsum(0)
        totals = by_step.new_zeros(int(ends[-1]), by_step.shape[2])
        totals[ends - slots] += self._unfinished
        totals.index_add_(0, (ends - slots + ended.cumsum(0) - ended.long()).flatten(), by_step.flatten(0, 1))
        self._unfinished = totals[ends - 1]
        return totals[ended.new_ones(len(totals)).index_fill(0, ends - 1, False)]


def task_metrics(tallies: Sequence[Tally]) -> dict[str, float]:
    """A mean of nothing, such as the return when no episode ended, is left out."""
    metrics: dict[str, float] = {}
    for name in tallies[0].sums:
        total, count = map(sum, zip(*(tally.sums[name] for tally in tallies), strict=True))
        if count:
            metrics[name] = total / count
    if not any(tally.reports_success for tally in tallies):
        metrics.pop("episode/success", None)
    metrics["episode/count"] = sum(tally.sums["episode/return"][1] for tally in tallies)
    metrics["reward/min"] = min(tally.rewards[0] for tally in tallies)
    metrics["reward/max"] = max(tally.rewards[1] for tally in tallies)
    return metrics
