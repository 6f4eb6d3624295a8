"""Spreading envs over the stages of an episode.

Envs that start together and always last equally long stay in step. Where a batch is shorter than an episode, it then
shows one stage only, and each update trades the other stages for that one.
"""

import torch
from torch import Tensor

from trpo.experience.rollout import Rollout

_SHORT = 32
"""An episode of up to so many steps comes round again before a policy can forget it."""


class Stagger:
    """If all first episodes end in the same step, it cuts the second ones short, each at another stage."""

    def __init__(self, places: Tensor) -> None:
        """`places` are the envs' shares of an episode, from 0 to under 1."""
        self._places, self._steps = places, 0
        self._cut_at: Tensor | None = None

    def due(self, rollout: Rollout) -> list[int]:
        """The envs to restart before the next rollout. Between two rollouts, that needs no marks in either."""
        rows, begun = len(rollout.valid), self._steps
        self._steps += rows
        if self._cut_at is None:
            ended = (rollout.terminated | rollout.truncated).sum(1).cpu()
            if not ended.any():
                return []
            row = int(ended.nonzero()[0])
            length = begun + row + 1
            is_in_step = ended[row] == len(self._places) and length > max(rows, _SHORT)
            stages = length * self._places  # env 0 stays as it is, and so does any that is nearly there
            self._cut_at = torch.where(is_in_step & (stages >= rows / 2), length + stages, torch.inf)
        is_due = self._cut_at < self._steps + rows / 2
        self._cut_at[is_due] = torch.inf
        return is_due.nonzero()[:, 0].tolist()
