"""A module whose submodules and buffers are plain attributes."""

from typing import Any

from torch import nn


class QuickModule(nn.Module):
    """`nn.Module` finds them only after the ordinary lookup has failed, which adds up when acting.

    Its buffers must be changed in place, and stay on the CPU.
    """

    def __setattr__(self, name: str, value: Any) -> None:
        super().__setattr__(name, value)
        if isinstance(value, nn.Module | nn.Buffer):
            self.__dict__[name] = value
