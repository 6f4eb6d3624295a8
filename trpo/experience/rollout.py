"""Collecting experience with the current policy."""

from collections.abc import Iterator
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor

from trpo.envs.contract import Envs
from trpo.experience.trees import map_tensors, to_device
from trpo.models.policy import Policy

_NOISE_BLOCK, _NOISE_ROWS = 64, 16_384
"""The noise of so many steps is drawn in one call, unless the envs are so many that it would be more rows."""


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


class _Records(NamedTuple):
    """Room for a rollout. The last five are as in `Transition`."""

    observations: list[Tensor]
    masks: Tensor
    rewards: Tensor
    terminated: Tensor
    truncated: Tensor
    valid: Tensor
    infos: Tensor


def _empty_records(envs: Envs, rows: int) -> _Records:
    empty = partial(torch.empty, rows, envs.count, device=envs.device)
    return _Records(
        [shown.new_empty(rows + 1, *shown.shape) for shown in envs.shown.values()],
        empty(envs.action_layout.mask_width, dtype=torch.bool).fill_(True),
        empty(dtype=torch.float64),
        empty(dtype=torch.bool),
        empty(dtype=torch.bool),
        empty(dtype=torch.bool),
        empty(len(envs.info_keys) + 1, dtype=torch.float64),
    )


def _noise_stream(policy: Policy, count: int, hold: float, quiet: int, rows: int) -> Iterator[Tensor]:
    """Holding noise leaves each step's own distribution as it is, so that long pushes one way get tried."""
    steps, device = rows, policy.log_std.device  # a hold ends with its block
    if hold == 1:
        steps = min(_NOISE_BLOCK, -(-_NOISE_ROWS // count))
    while True:
        block = policy.noise(steps, count)
        if hold > 1:
            is_drawn = torch.rand(steps, count, device=device) < 1 / hold
            drawn_at = (torch.arange(steps, device=device)[:, None] * is_drawn).cummax(0).values
            block = block[drawn_at, torch.arange(count, device=device)]
        block[:, :quiet] = 0
        yield from block


class Collector:
    """Steps envs that have just been reset, and carries their episodes on from one rollout to the next.

    It acts where the policy is, and keeps the records where the envs are, in their own kind of array.
    """

    def __init__(self, policy: Policy, envs: Envs) -> None:
        self._policy, self._envs = policy, envs
        self._memory = policy.log_std.new_zeros(envs.count, policy.memory_size)
        self._first = torch.ones(envs.count, dtype=torch.bool, device=envs.device)

    def collect(self, steps: int, noise_hold: float = 1, quiet: int = 0) -> Rollout:
        """Until the envs have taken at least `steps` real steps. Each keeps its noise for `noise_hold` on average.

        The first `quiet` envs get no noise.
        """
        policy, envs, device = self._policy, self._envs, self._policy.log_std.device
        rows, is_apart = -(-steps // envs.count), device != envs.device
        records = _empty_records(envs, 2 * rows + 1 if envs.may_idle else rows)  # an env idles at most every other step
        observations, masks, rewards, terminated, truncated, valid, infos = map_tensors(envs.native, records)
        noise, inference_mode = _noise_stream(policy, envs.count, noise_hold, quiet, rows), torch.inference_mode()
        samples, memories, last = [], [memory := self._memory.to(device)], []

        row, begins = 0, self._first
        while True:
            for leaf, stored in enumerate(observations):
                stored[row] = envs.observations[leaf]
            # Counting the real steps waits for the device, so it is done only when they may be enough.
            if row == rows and (rows := row - (int(valid[:row].sum()) - steps) // envs.count) <= row:
                break
            shown, mask = to_device(envs.shown, device) if is_apart else envs.shown, None
            if envs.masks is not None:
                masks[row], mask = envs.masks, torch.as_tensor(envs.masks, device=device)
            # Only the policy runs in inference mode: an env may use autograd itself.
            with inference_mode:
                sample, actions, memory = policy.decide(shown, mask, next(noise), policy.forget(memory, begins))
            step = envs.step(list(map(envs.native, to_device(actions, envs.device) if is_apart else actions)))
            rewards[row], terminated[row], truncated[row], valid[row], infos[row], cut_short = step
            samples.append(sample)
            memories.append(memory)
            if cut_short is not None:
                last.append(cut_short)
            if policy.memory_size:
                begins = step.terminated | step.truncated | ~step.valid
            row += 1
        envs.check()
        rollout = self._assemble(records, row, samples, memories, last)
        self._memory, self._first = rollout.memory[-1].clone(), rollout.first[-1].clone()
        return to_device(rollout, device)

    def restart(self, numbers: list[int]) -> None:
        """Have these envs begin new episodes, if they can."""
        if numbers and self._envs.restart(numbers):
            self._first[numbers] = True

    def _assemble(
        self, records: _Records, rows: int, samples: list[list[Tensor]], memories: list[Tensor], last: list[list[Any]]
    ) -> Rollout:
        envs, by_name = self._envs, self._envs.observation_layout.by_name
        _, masks, rewards, terminated, truncated, valid, infos = map_tensors(lambda tensor: tensor[:rows], records)
        return Rollout(
            by_name(tensor[: rows + 1] for tensor in records.observations),
            torch.stack(memories),
            torch.cat([self._first[None], terminated | truncated | ~valid]),
            masks,
            map_tensors(lambda *steps: torch.stack(steps), *samples),
            torch.cat([rewards[..., None], infos[..., : len(envs.cost_keys)].nan_to_num()], dim=2),
            infos,
            terminated,
            truncated,
            valid,
            by_name(envs.of_truncated(last, truncated)),
        )
