"""What rollouts show of the task, in a form that adds up over workers."""

import math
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
    terminates: bool
    """Whether any episode ended other than by running out of time."""


class Scorekeeper:
    """Carries the totals of unfinished episodes from one rollout to the next."""

    def __init__(self, envs: Envs) -> None:
        self._envs, self._reports_success = envs, False
        self._unfinished = torch.zeros(envs.count, 2 + len(envs.cost_keys), dtype=torch.float64, device=envs.device)

    @property
    def longest_unfinished(self) -> int:
        return int(self._unfinished[:, 0].max())

    def tally(self, rollout: Rollout) -> Tally:
        """It waits for the device once, at the end."""
        envs, valid, ended = self._envs, rollout.valid, rollout.terminated | rollout.truncated
        by_step = torch.cat([valid[..., None], rollout.signals], dim=2)
        by_step[0] += self._unfinished.to(by_step).masked_fill(rollout.first[0, :, None], 0)
        endings = ended.cumsum(0)
        is_finished = (ended | (endings < endings[-1]))[..., None]
        self._unfinished, rewards = by_step.masked_fill(is_finished, 0).sum(0), rollout.signals[..., 0]
        extremes = rewards.masked_fill(~valid, math.inf).min(), rewards.masked_fill(~valid, -math.inf).max()
        parts = (
            torch.stack([valid.sum(), ended.sum(), rollout.terminated.sum(), *extremes]),
            by_step.masked_fill(~is_finished, 0).sum((0, 1)),
            rollout.infos.nansum((0, 1)),
            (~rollout.infos.isnan()).sum((0, 1)),
        )
        read = torch.cat(parts).cpu().split(list(map(len, parts)))
        (steps, episodes, terminations, lowest, highest), (length, earned, *costs), infos, reports = map(
            Tensor.tolist, read
        )

        self._reports_success |= bool(reports[-1])
        # Some envs mention success only when there is one.
        totals = {"episode/return": earned, "episode/length": length, "episode/success": infos[-1]}
        totals |= {f"cost/{key}": total for key, total in zip(envs.cost_keys, costs, strict=True)}
        sums = {name: (total, int(episodes)) for name, total in totals.items()}
        sums |= {f"info/{key}": (infos[column], int(reports[column])) for column, key in enumerate(envs.info_keys)}
        return Tally(
            int(steps), (lowest, highest), sums, self._reports_success, envs.masks is not None, bool(terminations)
        )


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
