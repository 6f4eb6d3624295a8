"""Reading what a tensor env returns for all its envs at once. Nothing here waits for the device."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from trpo.envs.spaces import Layout, Leaf, Misfit


def rows_where(flags: Tensor, chosen: Tensor, other: Tensor | float) -> Tensor:
    return torch.where(flags.reshape(-1, *[1] * (chosen.dim() - 1)), chosen, other)


def is_env_by_env(value: Any) -> bool:
    """As gymnasium gives last observations: a list, or an array of objects."""
    return isinstance(value, list) or (isinstance(value, np.ndarray) and value.dtype.hasobject)


class Reader:
    """What it returns may still be the env's own memory."""

    def __init__(self, count: int, device: torch.device) -> None:
        self._count, self._device = count, device
        self.everywhere = torch.ones(count, dtype=torch.bool, device=device)

    def tensor(self, value: Any, name: str) -> Tensor:
        try:
            tensor = torch.as_tensor(value, device=self._device).detach()
        except (TypeError, ValueError, RuntimeError):
            raise Misfit(f"{name} = {value!r:.80}, which is not a tensor of numbers") from None
        return tensor.float() if tensor.is_floating_point() and tensor.itemsize < 4 else tensor

    def numbers(self, value: Any, name: str, may_be_one: bool = True) -> Tensor:
        """One for each env."""
        tensor = self.tensor(value, name)
        if may_be_one and not tensor.dim():
            return tensor.expand(self._count)
        if tensor.numel() != self._count:
            raise Misfit(f"{name} of shape {tuple(tensor.shape)}, where one number for each env is needed")
        return tensor.reshape(self._count)

    def leaf(self, leaf: Leaf, observations: Any, role: str = "") -> Tensor:
        tensor, shape = self.tensor(leaf.pick(observations), leaf.name), (self._count, *leaf.shape)
        if tensor.shape != shape:
            raise Misfit(f"{role}{leaf.name} of shape {tuple(tensor.shape)}, where its space has {shape}")
        return tensor

    def entry(self, info: Any, key: str) -> tuple[Any, Tensor] | None:
        """What an info holds under `key`, and which envs reported it."""
        if is_env_by_env(info):
            info = {key: [(each or {}).get(key) for each in info]}
        if info is None or (value := info.get(key)) is None:
            return None
        if is_env_by_env(value) and any(given := [each is not None for each in value]) != all(given):
            filler = value[given.index(True)]
            return [filler if each is None else each for each in value], self.tensor(given, key)
        if is_env_by_env(value) and value[0] is None:
            return None
        flags = info.get(f"_{key}")
        return value, self.everywhere if flags is None else self.numbers(flags, f"info['_{key}']").bool()

    def last_leaf(self, leaf: Leaf, given: Any) -> Tensor:
        if is_env_by_env(given):
            return torch.stack([self.tensor(leaf.pick(each), leaf.name) for each in given])
        return self.leaf(leaf, given, "a last ")

    def masks(self, actions: Layout, given: Any) -> Tensor:
        """[envs, flags], from one tensor or from a part for each choice."""
        if isinstance(given, Mapping) or (isinstance(given, tuple) and actions.is_nested):
            choices = [leaf for leaf in actions.leaves if leaf.kind == "choices"]
            flags = torch.cat([self._flags(leaf.pick(given), int(leaf.counts.sum())) for leaf in choices], dim=1)
        else:
            flags = self._flags(given, actions.mask_width)
        if flags.shape[1] != actions.mask_width:
            actions.read_mask(np.ones(flags.shape[1]))  # which says what is wrong
        return flags

    def _flags(self, given: Any, width: int) -> Tensor:
        if given is None:
            return self.everywhere[:, None].expand(-1, width)
        if isinstance(given, Sequence) and isinstance(given[0], Tensor | np.ndarray):
            parts = [self.tensor(part, "an action mask") for part in given]
            given = torch.stack(parts) if parts[0].dim() == 1 else torch.cat(parts, dim=1)
        flags = self.tensor(given, "an action mask")
        if flags.shape[:1] != (self._count,):
            raise Misfit(f"action masks of shape {tuple(flags.shape)}, where a row for each env is needed")
        return flags.reshape(self._count, -1)
