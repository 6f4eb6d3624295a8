"""A module whose submodules are plain attributes."""

from typing import Any

from torch import nn


class QuickModule(nn.Module):
    """`nn.Module` finds a submodule only after the ordinary lookup has failed, which adds up when acting."""

    def __setattr__(self, name: str, value: Any) -> None:
        super().__setattr__(name, value)
        if isinstance(value, nn.Module):
            self.__dict__[name] = value
