"""Vector envs whose observations are torch tensors. A step stays on their device, and never waits for it."""

import math
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import Any
from weakref import WeakValueDictionary

import numpy as np
import torch
from gymnasium.vector import AutoresetMode, VectorEnv
from torch import Tensor

from trpo.envs.autoreset import SameStepWatch
from trpo.envs.batched import Reader, rows_where
from trpo.envs.contract import MASK_KEY, Transition, View, check_cost
from trpo.envs.doubts import Doubts
from trpo.envs.simulators import innermost
from trpo.envs.spaces import Layout, Leaf, Misfit
from trpo.envs.vector import FINAL_KEYS, Vector

_LAST_TO_RESET: "WeakValueDictionary[int, Tensors]" = WeakValueDictionary()
"""By the id of each simulator."""


def _judge_reading(leaf: Leaf, value: np.ndarray) -> None:
    if fault := leaf.first_fault(leaf.convert(value, ()).astype(leaf.dtype)[None]):
        raise Misfit(fault[1])


def _judge_reward(reward: np.ndarray) -> None:
    raise Misfit(f"{'NaN' if np.isnan(reward) else reward} in reward")


def _judge_mask(actions: Layout, flags: np.ndarray) -> None:
    actions.read_mask(flags)
    raise Misfit("an action mask with no legal action")


class Tensors(Vector):
    """Each step makes its tensors anew, so that they can be held until `check` without a further copy."""

    look_every = 16

    def __init__(self, envs: VectorEnv, device: torch.device, info_keys: Sequence[str], view: View | None) -> None:
        super().__init__(envs, info_keys, view)
        self.device, self._read, self._doubts = device, Reader(self.count, device), Doubts()
        self.may_idle = self._mode is AutoresetMode.NEXT_STEP
        self._simulator = id(innermost(envs))
        self._unreported = torch.full((self.count,), math.nan, dtype=torch.float64, device=device)
        on_device = partial(torch.as_tensor, device=device)
        self._ranges = {
            leaf: (on_device(leaf.starts).reshape(leaf.shape), on_device(leaf.starts + leaf.counts).reshape(leaf.shape))
            for leaf in self.observation_layout.leaves
            if leaf.kind == "choices"
        }
        self._first_flags = on_device(self.action_layout.offsets)
        self._last_flags = on_device(self.action_layout.offsets + self.action_layout.counts - 1)
        self._mode_watch: SameStepWatch | None = None

    @staticmethod
    def native(tensor: Tensor) -> Tensor:
        return tensor

    @property
    def is_disturbed(self) -> bool:
        return _LAST_TO_RESET.get(self._simulator) is not self

    def reset(self, seeds: Sequence[int], one_episode: bool = False) -> None:
        _LAST_TO_RESET[self._simulator], self._steps, self._valid = self, 0, self._read.everywhere
        self._mode_watch = SameStepWatch(self.count) if self._mode is None and not one_episode else None
        observations, info = self._reset_all(seeds)
        try:
            self._show(self._own_copies(observations), self._masks_in(observations, info))
        except Misfit as misfit:
            raise self._fault(None, misfit) from None
        self.check()

    def step(self, actions: Sequence[Any]) -> Transition:
        self._steps += 1
        # Copies, which the env may change, and which are free of the policy's inference mode.
        given = [torch.as_tensor(each).to(self.device, copy=True) for each in actions]
        try:
            return self._read_step(*self._step_all(given))
        except Exception as error:
            self.check()  # an earlier fault may be the cause, by way of a NaN or an illegal action
            if isinstance(error, Misfit):
                raise self._fault(None, error) from None
            raise

    def restart(self, numbers: list[int]) -> bool:
        return False

    def check(self) -> None:
        if fault := self._doubts.first_fault():
            self._steps, env, misfit = fault
            raise self._fault(env, misfit)
        if self._mode_watch and self._mode_watch.review():
            self._mode_watch = None

    def to_score(self, episodes: int) -> Tensor:
        """At random, as a simulator hands out terrains and goals by the env's number. A video shows env 0."""
        return torch.randperm(self.count if episodes > 1 else 1)[:episodes].sort().values.to(self.device)

    def of_truncated(self, last: Sequence[Sequence[Any]], truncated: Tensor) -> list[Tensor]:
        by_step = truncated.nonzero()[:, 1].split(truncated.sum(1).tolist())
        return [
            torch.cat([leaf[0][:0], *(rows[envs] for rows, envs in zip(leaf, by_step, strict=True) if len(envs))])
            for leaf in zip(*last, strict=True)
        ]

    def _read_step(self, observations: Any, reward: Any, terminated: Any, truncated: Any, info: Any) -> Transition:
        read, valid, last = self._read, self._valid, self.observations
        rewards = read.numbers(reward, "reward", may_be_one=False).to(torch.float64, copy=True)
        terminated = read.numbers(terminated, "terminated").bool() & valid
        ended = (read.numbers(truncated, "truncated").bool() & valid) | terminated
        truncated = ended ^ terminated
        if self.may_idle:
            rewards = torch.where(valid, rewards, 0)
        self._doubts.add(self._steps, rewards, _judge_reward)
        if self._mode_watch:
            self._mode_watch.note(rewards, ended)
        infos, shown = self._infos_in(info, ended, valid), self._own_copies(observations)
        masks = self._masks_in(observations, info)

        if self._mode in (None, AutoresetMode.SAME_STEP):
            last = self._last_in(info, truncated)
        else:
            # Nothing acts on a last observation, so its mask may be all zeros, and a terminated one may be anything.
            last = shown = [rows_where(terminated, *pair) for pair in zip(last, shown, strict=True)]
            masks = None if masks is None else masks.masked_fill(ended[:, None], 1)
            if self.may_idle:
                self._valid = ~ended
            elif ended.any():  # an env that leaves resets to its caller is the one kind that must be waited for
                self._doubted(last)
                observations, info = self.envs.reset(options={"reset_mask": ended.clone()})
                shown = [rows_where(ended, *pair) for pair in zip(self._own_copies(observations), last, strict=True)]
                if (fresh := self._masks_in(observations, info)) is not None:
                    masks = rows_where(ended, fresh, 1 if masks is None else masks)
        self._show(shown, masks)
        return Transition(rewards, terminated, truncated, valid, infos, self._as_stored(last))

    def _own_copies(self, observations: Any) -> list[Tensor]:
        return [self._read.leaf(leaf, observations).clone() for leaf in self.observation_layout.leaves]

    def _as_stored(self, tensors: Sequence[Tensor]) -> list[Tensor]:
        """Readings that come as floats stay as precise as they came."""
        return [
            tensor if leaf.kind == "readings" and tensor.is_floating_point() else tensor.to(leaf.torch_dtype)
            for leaf, tensor in zip(self.observation_layout.leaves, tensors, strict=True)
        ]

    def _doubted(self, tensors: Sequence[Tensor]) -> list[Tensor]:
        stored = self._as_stored(tensors)
        for leaf, given, held in zip(self.observation_layout.leaves, tensors, stored, strict=True):
            doubt = partial(self._doubts.add, self._steps, given, partial(_judge_reading, leaf))
            if leaf in self._ranges:
                doubt((given != held) | (held < self._ranges[leaf][0]) | (held >= self._ranges[leaf][1]))
            elif held.is_floating_point() and leaf.size:
                doubt()
            elif held is not given:
                doubt(given != held)
        return stored

    def _show(self, observations: Sequence[Tensor], masks: Tensor | None) -> None:
        self.observations = self._doubted(observations)
        self.shown = self.observation_layout.by_name(self.observations)
        if masks is not None:
            self.masks = legal = masks.bool()
            running = legal.cumsum(1)
            is_shut = (running[:, self._last_flags] == running[:, self._first_flags]) & ~legal[:, self._first_flags]
            suspects = torch.cat([is_shut, masks != legal], dim=1)
            self._doubts.add(self._steps, masks, partial(_judge_mask, self.action_layout), suspects)
        elif self.masks is not None:
            self.masks = torch.ones_like(self.masks)

    def _masks_in(self, observations: Any, info: Any) -> Tensor | None:
        entry = self._read.entry(info, MASK_KEY)
        if entry is None and self._mask_is_observed:
            entry = observations[MASK_KEY], self._read.everywhere
        if entry is None and self._ask_masks:
            asked = self._ask_masks()
            entry = asked if self._is_general else asked[0], self._read.everywhere
        if entry is None or not self._takes_masks():
            return None
        return self._read.masks(self.action_layout, entry[0]).masked_fill(~entry[1][:, None], 1)

    def _last_in(self, info: Any, truncated: Tensor) -> list[Tensor]:
        """Where the env does not give them, those from before the step are the nearest there is."""
        for key in FINAL_KEYS:
            if entry := self._read.entry(info, key):
                given, wanted = entry[0], entry[1] & truncated
                pairs = zip(self.observation_layout.leaves, self.observations, strict=True)
                return self._doubted(
                    [rows_where(wanted, self._read.last_leaf(leaf, given), old) for leaf, old in pairs]
                )
        return self.observations

    def _infos_in(self, info: Any, ended: Tensor, valid: Tensor) -> Tensor:
        columns = []
        for key in self.info_keys:
            values, reported = self._column(info, key, ended) or (self._unreported, ~self._read.everywhere)
            columns.append(torch.where(reported := reported & valid, values, math.nan))
            if key in self.cost_keys:
                self._doubts.add(self._steps, torch.where(reported, values, 0), partial(check_cost, key))
        success = self._column(info, "is_success", ended)
        with suppress(Misfit):  # so plain a word may mean something else
            success = success or self._column(info, "success", ended)
        columns.append(torch.where(success[1] & ended, success[0], math.nan) if success else self._unreported)
        return torch.stack(columns, dim=1)

    def _column(self, info: Any, key: str, ended: Tensor) -> tuple[Tensor, Tensor] | None:
        """Its values and who reported them. An env that resets in the same step moves them to `final_info`."""
        homes = info, info.get("final_info") if isinstance(info, Mapping) else None
        entries = (self._read.entry(home, key) for home in homes)
        now, final = (each and (self._read.numbers(each[0], f"info[{key!r}]").double(), each[1]) for each in entries)
        if not (now and final):
            return now or final
        is_final = final[1] & (ended | ~now[1])
        return torch.where(is_final, final[0], now[0]), is_final | now[1]
