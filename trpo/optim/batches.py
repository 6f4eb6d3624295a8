"""Shuffled minibatches of data that fits in memory. Any other iterable of batches serves as well."""

from collections.abc import Iterator
from typing import Any

import numpy as np


def minibatches(*arrays: Any, size: int, epochs: int = 1, seed: int = 0) -> Iterator[tuple[Any, ...]]:
    """Tuples of the same `size` rows of each array. An epoch has every row once, so it may end short."""
    lengths = [len(array) for array in arrays]
    if len(set(lengths)) != 1 or not lengths[0]:
        raise ValueError(f"minibatches needs arrays of one length, above 0, got lengths {lengths}")
    if size < 1 or epochs < 0:
        raise ValueError(f"size must be at least 1 and epochs at least 0, got {size} and {epochs}")
    random = np.random.default_rng(seed)
    orders = (random.permutation(lengths[0]) for _ in range(epochs))
    selections = (order[first : first + size] for order in orders for first in range(0, len(order), size))
    return (tuple(array[rows] for array in arrays) for rows in selections)
