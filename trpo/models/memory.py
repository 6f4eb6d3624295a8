"""Networks with memory, run along sequences.

Inputs and outputs are rows, [L x B, ...], for L steps of B sequences. `memory` [B, width] is from before the first
step, and `first` [L, B] marks the steps that begin an episode. The memory after every step is returned.
"""

import math
from collections.abc import Callable, Sequence

import torch
from torch import Tensor, nn

from trpo.models.layers import ACTIVATIONS, HIDDEN_GAIN, MLP

_LONGEST_TIME_SCALE = 500
_CHANGE_GAIN = 4
"""A step changes the memory by a fraction of its size."""
_SHUT = -30.0
_OPEN = 2.0
"""The bias of a gate that lets most through."""


def unroll(
    step: Callable[..., tuple[Tensor, ...]], inputs: Sequence[Tensor], memory: Tensor, first: Tensor | None
) -> list[Tensor]:
    """Calls `step(*inputs, memory)` along time, whose last result is the next memory. No `first` means one step."""
    if first is None:
        return list(step(*inputs, memory))
    results = []
    by_step = (rows.unflatten(0, first.shape).unbind() for rows in inputs)
    for begins, any_begins, *now in zip(first[..., None], first.any(1).tolist(), *by_step, strict=True):
        results.append(step(*now, memory.masked_fill(begins, 0) if any_begins else memory))
        memory = results[-1][-1]
    return [torch.cat(result) for result in zip(*results, strict=True)]


class Stepwise(nn.Module):
    """A user's network, which takes one step a call."""

    def __init__(self, network: nn.Module) -> None:
        super().__init__()
        self.network = network

    def forward(self, *inputs: Tensor, memory: Tensor, first: Tensor | None) -> list[Tensor]:
        return unroll(self.network, inputs, memory, first)


class Recurrent(nn.Module):
    """The first hidden layer feeds a GRU.

    The later ones read that layer, so that the present need not pass through memory, the memory, and its latest
    change. Rates such as a velocity are in that change, and are slow to learn as small differences of large inputs.
    """

    def __init__(self, sizes: Sequence[int], width: int, activation: str, output_gain: float) -> None:
        super().__init__()
        inputs, *hidden, outputs = sizes
        embedded, *later = hidden or [width]
        self._activation = ACTIVATIONS[activation]
        # From a few inputs, the usual gain would leave too faint a trace in the memory to be read back.
        self.embed = MLP([inputs, embedded], activation, max(math.sqrt(embedded / inputs), HIDDEN_GAIN))
        self.drive = nn.Linear(embedded, 3 * width)
        self.recur = nn.Parameter(torch.empty(width, 3 * width))
        self.head = MLP([embedded + 2 * width, *later, outputs], activation, output_gain)
        with torch.no_grad():
            for block in (*self.drive.weight.chunk(3), *self.recur.chunk(3, dim=1)):
                block.copy_(nn.init.orthogonal_(torch.empty(block.shape)))
            read, keep, candidate = self.drive.bias.chunk(3)
            candidate.fill_(0.01)  # so that only a memory that has been cleared is blank, whatever the input
            read.fill_(_OPEN)
            # Most units start out passing their state on soon, as delays and rates need. A few keep it for long.
            keep.copy_(torch.linspace(0, 1, width) ** 3 * (math.log(_LONGEST_TIME_SCALE) + _OPEN) - _OPEN)

    def forward(self, x: Tensor, *, memory: Tensor, first: Tensor | None) -> tuple[Tensor, Tensor]:
        present, width = self._activation(self.embed(x)), memory.shape[1]
        is_blank = memory.abs().sum(1, keepdim=True) == 0
        begins = is_blank if first is None else torch.cat([first[0, :, None] | is_blank, first[1:].reshape(-1, 1)])
        # All that does not depend on the memory is computed for every step at once. A blank memory has nothing
        # to keep, so it takes an episode's first step whole, as a running mean does its first sample.
        read, keep, candidates = self.drive(present).chunk(3, dim=1)
        drives = torch.cat([read, keep.masked_fill(begins, _SHUT)], dim=1), candidates
        to_gates, to_candidate = self.recur.split([2 * width, width], dim=1)

        def step(gates: Tensor, candidate: Tensor, memory: Tensor) -> tuple[Tensor]:
            read, keep = torch.addmm(gates, memory, to_gates).sigmoid_().chunk(2, dim=1)
            return (torch.addmm(candidate, read * memory, to_candidate).tanh_().lerp(memory, keep),)

        (memories,) = unroll(step, drives, memory, first)
        before = memory if first is None else torch.cat([memory, memories[: -len(memory)]])
        change = (memories - before).masked_fill(begins, 0)
        return self.head(torch.cat([present, memories, _CHANGE_GAIN * change], dim=1)), memories
