"""Checks on a device, put off until they can be read together. Reading one at once would stall the device."""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor

from trpo.envs.spaces import Misfit

Judge = Callable[[Any], object]
"""Given one env's values as an array, it raises Misfit if they are at fault."""


class _Doubt(NamedTuple):
    step: int
    alarms: Tensor
    values: Tensor
    judge: Judge


class Doubts:
    def __init__(self) -> None:
        self._pending: list[_Doubt] = []

    def add(self, step: int, values: Tensor, judge: Judge, suspects: Tensor | None = None) -> None:
        """Suspect the envs with a flag in `suspects`, or else those whose values are not all finite."""
        if suspects is None:
            alarms = values.reshape(len(values), -1).sum(1)  # far cheaper than testing each
        else:
            alarms = torch.where(suspects.reshape(len(values), -1).any(1), torch.nan, 0.0)
        self._pending.append(_Doubt(step, alarms, values, judge))

    def first_fault(self) -> tuple[int, int, Misfit] | None:
        """The step, the env and the fault. All doubts are settled by this."""
        pending, self._pending = self._pending, []
        if not pending:
            return None
        for index, env in (~torch.stack([doubt.alarms for doubt in pending]).isfinite()).nonzero().tolist():
            step, _, values, judge = pending[index]
            try:
                judge(values[env].numpy(force=True))
            except Misfit as misfit:
                return step, env, misfit
        return None
