"""Collecting experience with the current policy."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from trpo.envs.contract import Envs
from trpo.experience.trees import map_tensors
from trpo.models.policy import Policy

_NOISE_BLOCK = 64
"""Steps whose noise is drawn in one call."""


class Rollout(NamedTuple):
    """T steps of N envs, as [T, N, ...]. The first three have one more row, of where the envs stand now."""

    observations: dict[str, Tensor]
    """Raw."""
    memory: Tensor
    """As the policy left it a step earlier: not yet cleared where an episode begins."""
    first: Tensor
    """True where an episode begins."""
    masks: Tensor
    samples: list[Tensor]
    """As drawn. The envs got them clipped to their bounds."""
    signals: Tensor
    """The reward, then any costs."""
    infos: Tensor
    """As in `Transition`."""
    terminated: Tensor
    truncated: Tensor
    valid: Tensor
    """False where an env took no real step."""
    last_observations: dict[str, Tensor]
    """Of just the truncated steps, in the order of `truncated.nonzero()`."""


def _noise_stream(policy: Policy, count: int, hold: float, quiet: int, rows: int) -> Iterator[Tensor]:
    """Holding noise leaves each step's own distribution as it is, so that long pushes one way get tried."""
    steps = _NOISE_BLOCK if hold == 1 else rows  # a hold ends with its block
    while True:
        block = policy.noise(steps, count)
        if hold > 1:
            is_drawn = torch.rand(steps, count) < 1 / hold
            block = block[(torch.arange(steps)[:, None] * is_drawn).cummax(0).values, torch.arange(count)]
        block[:, :quiet] = 0
        yield from block


class Collector:
    """Steps envs that have just been reset, and carries their episodes on from one rollout to the next."""

    def __init__(self, policy: Policy, envs: Envs) -> None:
        self._policy, self._envs = policy, envs
        self._memory, self._first = policy.log_std.new_zeros(envs.count, policy.memory_size), np.ones(envs.count, bool)

    def collect(self, steps: int, noise_hold: float = 1, quiet: int = 0) -> Rollout:
        """Until the envs have taken at least `steps` real steps. Each keeps its noise for `noise_hold` on average.

        The first `quiet` envs get no noise.
        """
        policy, envs, layout = self._policy, self._envs, self._envs.observation_layout
        # An env idles at most every other step. Rows that are never written take no memory.
        size = (2 * -(-steps // envs.count) + 2, envs.count)
        observations, masks = layout.empty(*size), np.ones((*size, envs.action_layout.mask_width), bool)
        rewards, infos = np.empty(size), np.empty((*size, len(envs.info_keys) + 1))
        terminated, truncated, valid = np.empty((3, *size), bool)
        samples, memories, last = [], [self._memory], [layout.empty(0)]

        names = [leaf.name for leaf in layout.leaves]
        current = dict(zip(names, map(torch.from_numpy, envs.observations), strict=True))
        storing = list(zip(observations, envs.observations, strict=True))
        noise, inference_mode = (
            _noise_stream(policy, envs.count, noise_hold, quiet, size[0] // 2 - 1),
            torch.inference_mode(),
        )
        row, taken, memory, begins = 0, 0, self._memory, self._first
        while True:
            for stored, array in storing:
                stored[row] = array
            if taken >= steps:
                break
            mask = None
            if envs.masks is not None:
                masks[row], mask = envs.masks, torch.from_numpy(envs.masks)
            # Only the policy runs in inference mode: an env may use autograd itself.
            with inference_mode:
                sample, actions, memory = policy.decide(current, mask, next(noise), policy.forget(memory, begins))
            step = envs.step(list(map(Tensor.numpy, actions)))
            rewards[row], terminated[row], truncated[row], valid[row], infos[row], cut_short = step
            samples.append(sample)
            memories.append(memory)
            if cut_short is not None:
                last.append([array.copy() for array in cut_short])
            begins = (step.terminated | step.truncated) >= step.valid  # ended, or took no step
            row, taken = row + 1, taken + int(np.count_nonzero(step.valid))

        first = np.concatenate([self._first[None], (terminated | truncated | ~valid)[:row]])
        self._memory, self._first = memory.clone(), begins
        return Rollout(
            {name: torch.from_numpy(array[: row + 1]) for name, array in zip(names, observations, strict=True)},
            torch.stack(memories),
            torch.from_numpy(first),
            torch.from_numpy(masks[:row]),
            map_tensors(lambda *steps: torch.stack(steps), *samples),
            torch.from_numpy(np.dstack([rewards[:row], np.nan_to_num(infos[:row, :, : len(envs.cost_keys)])])),
            torch.from_numpy(infos[:row]),
            torch.from_numpy(terminated[:row]),
            torch.from_numpy(truncated[:row]),
            torch.from_numpy(valid[:row]),
            {name: torch.from_numpy(np.concatenate(leaf)) for name, *leaf in zip(names, *last, strict=True)},
        )
