"""The little that differs between a numpy array and a torch tensor."""

from typing import Any, TypeVar

import numpy as np
import torch
from torch import Tensor

Array = TypeVar("Array", np.ndarray, Tensor)


def namespace(array: Array) -> Any:
    """The module whose functions work on `array`."""
    return torch if isinstance(array, Tensor) else np


def float_copy(values: Array) -> Array:
    """A copy, outside any autograd graph, in which integers become the library's default float."""
    copy = values.detach() * 1.0 if isinstance(values, Tensor) else np.asarray(np.multiply(values, 1.0))
    if "complex" in str(copy.dtype):
        raise TypeError(f"expected real numbers, got {copy.dtype}")
    return copy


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
