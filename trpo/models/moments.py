"""Running mean and spread, in float64 and with no epsilon, so that the units of the data do not matter."""

from collections.abc import Iterable
from functools import reduce
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from trpo.models.quick_module import QuickModule

_ROUNDING = 1e-13
"""A spread below this share of the mean is rounding error, and counts as none."""


class Moments(NamedTuple):
    rows: float
    mean: np.ndarray
    variance: np.ndarray

    @classmethod
    def of(cls, values: np.ndarray) -> "Moments":
        """Over the first axis."""
        centred = values - values[0]  # a constant column gets a variance of exactly 0
        shift = centred.mean(axis=0)
        centred -= shift
        return cls(len(values), values[0] + shift, np.einsum("i...,i...->...", centred, centred) / len(values))

    def merge(self, other: "Moments") -> "Moments":
        if not self.rows:
            return other
        share = other.rows / (self.rows + other.rows)
        gap = other.mean - self.mean
        variance = (1 - share) * self.variance + share * other.variance + share * (1 - share) * gap**2
        return Moments(self.rows + other.rows, self.mean + share * gap, variance)

    @property
    def inverse_std(self) -> np.ndarray:
        """1 / std, and 0 where the values do not vary."""
        std = np.sqrt(self.variance)
        return np.divide(1, std, out=np.zeros_like(std), where=std > _ROUNDING * np.abs(self.mean))

    def scale(self, min_std: float) -> np.ndarray:
        return np.minimum(self.inverse_std, 1 / min_std) if min_std else self.inverse_std


class Normaliser(QuickModule):
    """Standardises by the moments of all that it was given. Until then its output is 0."""

    def __init__(self, *shape: int) -> None:
        super().__init__()
        self.rows = nn.Buffer(torch.zeros((), dtype=torch.float64))
        self.mean, self.variance, self.inverse_std, self.shift = (
            nn.Buffer(torch.zeros(shape, dtype=torch.float64)) for _ in range(4)
        )

    @property
    def _moments(self) -> Moments:
        return Moments(float(self.rows), self.mean.numpy(), self.variance.numpy())

    def update(self, parts: Iterable[Moments], min_std: float = 0.0) -> None:
        """Values that vary less than `min_std` are divided by that, and not by their own spread."""
        total = reduce(Moments.merge, parts, self._moments)
        scale = total.scale(min_std)
        # With the shift, standardising is one multiply-add, which in float64 loses no more than the values' rounding.
        for name, value in (total._asdict() | {"inverse_std": scale, "shift": -total.mean * scale}).items():
            getattr(self, name).copy_(torch.tensor(value, dtype=torch.float64))

    def was_updated_with(self, min_std: float) -> bool:
        """Or with another that makes no difference to it."""
        return np.allclose(self.inverse_std.numpy(), self._moments.scale(min_std), atol=0)

    def forward(self, values: Tensor) -> Tensor:
        return torch.addcmul(self.shift, values, self.inverse_std)

    def restore(self, standardised: Tensor) -> Tensor:
        return standardised.double() * self.variance.sqrt() + self.mean
