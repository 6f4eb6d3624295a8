"""The little that differs between a numpy array and a torch tensor."""

from typing import Any, TypeVar

import numpy as np
import torch
from torch import Tensor

Array = TypeVar("Array", np.ndarray, Tensor)

CACHED_ELEMENTS = 32_768


def namespace(array: Array) -> Any:
    """The module whose functions work on `array`."""
    return torch if isinstance(array, Tensor) else np


def float_copy(values: Array) -> Array:
    """A copy, outside any autograd graph, in which integers become the library's default float."""
    copy = values.detach() * 1.0 if isinstance(values, Tensor) else np.asarray(np.multiply(values, 1.0))
    if copy.is_complex() if isinstance(copy, Tensor) else np.iscomplexobj(copy):
        raise TypeError(f"expected real numbers, got {copy.dtype}")
    return copy


def add_scaled(target: Array, scale: float, vector: Array) -> None:
    """target += scale * vector, with no temporary too long for the processor's cache."""
    if isinstance(target, Tensor):
        target.add_(vector, alpha=scale)
    elif len(target) <= CACHED_ELEMENTS:
        target += scale * vector
    else:
        for first in range(0, len(target), CACHED_ELEMENTS):
            block = slice(first, first + CACHED_ELEMENTS)
            add_scaled(target[block], scale, vector[block])


def matching(values: Array, argument: Array, source: str) -> Array:
    """What the user's function `source` returned for `argument`, with its type and no autograd graph."""
    if isinstance(argument, Tensor):
        values = torch.as_tensor(values, dtype=argument.dtype, device=argument.device).detach()
    else:
        values = np.asarray(values, dtype=argument.dtype)
    # Broadcasting would otherwise turn a stray axis into a wrong answer.
    if values.shape != argument.shape:
        raise ValueError(f"{source} must return shape {tuple(argument.shape)}, got {tuple(values.shape)}")
    return values
