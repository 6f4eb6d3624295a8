"""Watching a vector env reset its envs, which the trainer cannot do for it."""

from collections import Counter
from typing import Any

import numpy as np
import torch
from torch import Tensor

from trpo.envs.spaces import Arrays
from trpo.errors import TrpoError

_REPLAYS = 64
_TELLING = 16
"""So many episodes do not agree by chance."""


def _undeclared(finding: str) -> TrpoError:
    return TrpoError(
        f'The vector env does not say when it resets an env, and {finding}. Set its metadata["autoreset_mode"] to '
        "gymnasium.vector.AutoresetMode.SAME_STEP if the step that ends an episode already returns the next one's "
        "first observation, or to NEXT_STEP if the step after it does."
    )


def _flat(observations: Arrays) -> np.ndarray:
    return np.concatenate([array.reshape(len(array), -1) for array in observations], 1)


class ReplayWatch:
    """Raises if envs that all began differently for their seeds then begin every episode in one and the same way."""

    def __init__(self, seeded_starts: Arrays) -> None:
        self._starts: list[bytes] = []
        self.is_done = not 1 < len({row.tobytes() for row in _flat(seeded_starts)}) == len(seeded_starts[0])

    def see(self, observations: Arrays, begins: np.ndarray) -> None:
        self._starts += [row.tobytes() for row in _flat(observations)[begins]]
        self.is_done = len(set(self._starts)) > 1
        if not self.is_done and len(self._starts) >= _REPLAYS:
            raise TrpoError(
                "The envs inside the vector env replay one episode whenever they are reset without a seed, as with a "
                "default seed=42. Make that default None, or pass the callable that makes one env and set workers."
            )


class NextStepWatch:
    """Raises if an env that is taken to spend a step on each reset shows otherwise, or shows nothing either way.

    Such a step pays 0 and ends nothing. That tells enough where a real first step pays, or where an episode's
    last observation is plainly no first one. Failing both, all episodes must come out equally long.
    """

    def __init__(self, starts: Arrays) -> None:
        self._start = _flat(starts)[0]
        self._fixed = (_flat(starts) == self._start).all(0)
        """The readings that every episode starts with."""
        self._steps = np.zeros(len(starts[0]), int)
        self._lengths: set[int] = set()
        self._ended_unlike_a_start = np.zeros(len(self._steps), bool)
        self._is_shown = False

    def see(self, rewards: np.ndarray, ended: np.ndarray, valid: np.ndarray, observations: Arrays) -> None:
        contradicted = rewards[~valid].any() or ended[~valid].any()
        if not self._is_shown:
            self._steps += valid
            is_first_step = not self._lengths and self._steps.max() == 1
            like_a_start = (_flat(observations) == self._start)[:, self._fixed].all(1)
            restarted = (self._ended_unlike_a_start & like_a_start).any()
            self._is_shown = bool((is_first_step and rewards.all()) or restarted)
            self._ended_unlike_a_start = ended & ~like_a_start
            contradicted |= not self._is_shown and not valid.all() and len(self._lengths) > 1
            self._lengths.update(self._steps[ended].tolist())
            self._steps[ended] = 0
        if contradicted:
            raise _undeclared("was not seen to do it as gymnasium's do")


class SameStepWatch:
    """Raises if a tensor env that is taken to reset in the step that ends an episode shows otherwise.

    The steps that follow an ending are then first steps, like those after `reset`. If the env spends them on a reset,
    they pay nothing and make each later episode one step longer. If it never resets, they end again.
    """

    def __init__(self, count: int) -> None:
        self._noted: list[tuple[Tensor, Tensor]] = []
        self._first_step: tuple[bool, bool] | None = None
        """Whether it paid in every env, and whether it ended in any."""
        self._has_ended, self._steps, self._first_lengths = np.zeros(count, bool), *np.zeros((2, count), int)
        self._seen: Any = Counter()

    def note(self, rewards: Tensor, ended: Tensor) -> None:
        self._noted.append((rewards, ended))

    def review(self) -> bool:
        """Whether the env has shown enough to need no more watching."""
        noted, self._noted, seen = self._noted, [], self._seen
        for rewards, ended in zip(
            *(torch.stack(each).numpy(force=True) for each in zip(*noted, strict=True)), strict=True
        ):
            self._first_step = self._first_step or (rewards.all(), ended.any())
            self._steps += 1
            begins, later = self._has_ended, ended & (self._first_lengths > 0)
            seen.update(begun=begins.sum(), paid=np.count_nonzero(rewards[begins]), ended_again=ended[begins].sum())
            seen.update(later=later.sum(), longer=(self._steps == self._first_lengths + 1)[later].sum())
            self._first_lengths[ended & ~later] = self._steps[ended & ~later]
            self._has_ended, self._steps[ended] = ended, 0
        if self._first_step is None or not seen["begun"]:
            return False
        pays_at_once, ends_at_once = self._first_step
        is_longer = seen["longer"] == seen["later"] >= _TELLING
        idles = not seen["paid"] and (is_longer or (pays_at_once and seen["begun"] + len(self._steps) >= _TELLING))
        if idles or (not ends_at_once and seen["ended_again"] == seen["begun"] >= _TELLING):
            raise _undeclared("was not seen to do it in the step that ends an episode")
        return bool(seen["paid"] and seen["ended_again"] < seen["begun"]) or seen["later"] - seen["longer"] > _REPLAYS
