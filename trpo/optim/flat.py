"""A torch module as a pure function of one flat parameter vector."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn


def _trainable(module: nn.Module) -> dict[str, nn.Parameter]:
    trainable = {name: parameter for name, parameter in module.named_parameters() if parameter.requires_grad}
    if not trainable:
        raise ValueError(f"{type(module).__name__} has no trainable parameters")
    return trainable


def get_params(module: nn.Module) -> Tensor:
    """A copy of the module's trainable parameters, end to end."""
    return torch.cat([parameter.detach().reshape(-1) for parameter in _trainable(module).values()])


def _unflatten(params: Tensor, like: dict[str, nn.Parameter]) -> dict[str, Tensor]:
    sizes = [parameter.numel() for parameter in like.values()]
    if params.shape != (sum(sizes),):
        raise ValueError(f"the module has {sum(sizes)} trainable parameters, got shape {tuple(params.shape)}")
    pieces = params.split(sizes)
    return {
        name: piece
        if own.dim() == 1
        else piece.view(own.shape)  # a needless view would be a step of every backward pass
        for (name, own), piece in zip(like.items(), pieces, strict=True)
    }


@torch.no_grad()
def set_params(module: nn.Module, params: Tensor) -> None:
    """Copy a vector laid out as by `get_params` into the module."""
    trainable = _trainable(module)
    for name, piece in _unflatten(params, trainable).items():
        trainable[name].copy_(piece)


def as_function(module: nn.Module) -> Callable[..., Any]:
    """`f(params, *inputs)`: the module's output at `params`. The module's own parameters are not touched.

    Put a module with dropout or batch statistics in `eval()` mode first.
    """
    trainable = _trainable(module)
    return lambda params, *inputs: torch.func.functional_call(module, _unflatten(params, trainable), inputs)
