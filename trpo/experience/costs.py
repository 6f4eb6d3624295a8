"""What an episode of the present policy would cost, from batches that are shorter than an episode.

Finished episodes tell of older policies, and a batch's own cost per step misses whatever comes at another stage
of an episode. So costs and endings are kept by a step's age in its episode, and added up as a life table is.
"""

from collections.abc import Sequence

import torch
from torch import Tensor

from trpo.experience.rollout import Rollout
from trpo.experience.trees import pad

_KEPT = 0.5
"""Of an age's weight, from one batch to the next."""
_CARRIED_OVER = 0.5
"""Of a change in cost that a batch shows at some ages, to the others."""
_FORGOTTEN = 1e-200


class Ages:
    """Counts each env's steps since its episode began. Past `longest`, they count as another episode's."""

    def __init__(self, longest: int) -> None:
        self._longest = longest
        self._now: Tensor | int = 0

    def tables(self, rollout: Rollout, groups: Sequence[Tensor]) -> list[Tensor]:
        """For each group of steps, [ages, 2 + costs]: the steps taken, the episodes ended, and the summed costs."""
        times = torch.arange(len(rollout.first), device=rollout.first.device)[:, None]
        ages = times - torch.where(rollout.first, times, -self._now).cummax(0).values
        self._now, ages = ages[-1], ages[:-1] % self._longest
        flags = torch.stack([rollout.valid, rollout.terminated | rollout.truncated], dim=2)
        rows = torch.cat([flags.double(), rollout.signals[..., 1:].double()], dim=2)
        empty = rows.new_zeros(int(ages.max()) + 1, rows.shape[2])
        # On a GPU, index_add would sum in another order each time.
        return [empty.index_put([ages[group]], rows[group], accumulate=True).cpu() for group in groups]


def summed(tables: Sequence[Tensor]) -> Tensor:
    return torch.stack([pad(table, max(map(len, tables))) for table in tables]).sum(0)


def including(table: Tensor, fresh: Tensor) -> Tensor:
    """The table, with a new batch's."""
    table, fresh = (pad(each, max(len(table), len(fresh))) for each in (table, fresh))
    table = table * _KEPT * (table[:, :1] > _FORGOTTEN)
    if (both := (table[:, 0] > 0) & (fresh[:, 0] > 0)).any():
        expected = fresh[both, :1] * table[both, 2:] / table[both, :1]
        change = (fresh[both, 2:] - expected).sum(0) / fresh[both, 0].sum()
        # A cost that is never negative must not seem to be, or steps would aim where they cannot go.
        floor = torch.where((torch.cat([table, fresh])[:, 2:] < 0).any(0), -torch.inf, 0)
        table[:, 2:] = (table[:, 2:] + _CARRIED_OVER * table[:, :1] * change).maximum(floor)
    return table + fresh


def episode_totals(table: Tensor, time_limit: int | None) -> tuple[Tensor, Tensor]:
    """The expected length of an episode, and its costs. Ages that have not been seen count as average ones."""
    table = pad(table, max(len(table), time_limit or 0))
    table = torch.where(table[:, :1] > 0, table, table.sum(0))
    per_step = table / table[:, :1]
    reached = torch.cat([table.new_ones(1), (1 - per_step[:-1, 1]).cumprod(0)])
    return reached.sum(), reached @ per_step[:, 2:]
