"""Running mean and spread, in float64 and with no epsilon, so that the units of the data do not matter."""

from functools import reduce
from typing import NamedTuple

import torch
from torch import Tensor, nn

from trpo.team.ranks import Team

_ROUNDING = 1e-13
"""A spread below this share of the mean is rounding error, and counts as none."""
_RARE_SHARE = 0.02
_MARGIN = 3
"""What is common in a batch vouches for values up to this many of its own widths away."""
_SPARSE_MARGIN = 10


def tame(values: Tensor, low: Tensor, high: Tensor) -> Tensor:
    """Clip the outliers of each column: values that are rare in this batch, and outside the known `low` to `high`.

    A change that is real soon becomes common, and is then let through whole.
    """
    suspects = ((values.amin(0) < low) | (values.amax(0) > high)).nonzero()[:, 0]
    if not len(suspects):
        return values
    columns, low, high = values[:, suspects], low[suspects], high[suspects]
    place = min(int(_RARE_SHARE * len(values)) + 2, len(values) // 4 + 1)
    first, last = (columns.topk(place, dim=0, largest=end).values[-1] for end in (False, True))
    # A column that is mostly one value, such as a flag, is rare whenever it says anything.
    margin = torch.where(last > first, _MARGIN * (last - first), _SPARSE_MARGIN * (high - low).clamp(min=0))
    low, high = low.minimum(first - margin), high.maximum(last + margin)
    return values.index_copy(1, suspects, torch.where(low < high, columns.clamp(low, high), columns))


class Moments(NamedTuple):
    rows: float
    mean: Tensor
    variance: Tensor

    @classmethod
    def of(cls, values: Tensor) -> "Moments":
        """Over the first axis."""
        centred = values - values[0]  # a constant column gets a variance of exactly 0
        shift = centred.mean(0)
        return cls(len(values), values[0] + shift, centred.sub_(shift).square_().mean(0))

    def merge(self, other: "Moments") -> "Moments":
        if not (self.rows and other.rows):
            return self if self.rows else other
        share = other.rows / (self.rows + other.rows)
        gap = other.mean - self.mean
        variance = (1 - share) * self.variance + share * other.variance + share * (1 - share) * gap**2
        return Moments(self.rows + other.rows, self.mean + share * gap, variance)

    def over(self, team: Team) -> "Moments":
        """Merged with those of the other ranks."""
        device = self.mean.device
        shares = (Moments(rows, mean.to(device), variance.to(device)) for rows, mean, variance in team.gather(self))
        return reduce(Moments.merge, shares)

    @property
    def std(self) -> Tensor:
        std = self.variance.sqrt()
        return std * (std > _ROUNDING * self.mean.abs())

    @property
    def inverse_std(self) -> Tensor:
        """1 / std, and 0 where the values do not vary."""
        return self.std.reciprocal().nan_to_num(posinf=0)


class RunningMoments(nn.Module):
    """Of at least the later half of all that it was given, so that nothing early on leaves a lasting mark.

    It keeps two windows. Once the newer holds most of all rows so far, it replaces the older.
    """

    rows: Tensor
    window_rows: Tensor
    means: Tensor
    variances: Tensor

    def __init__(self, size: int) -> None:
        super().__init__()
        self.rows = nn.Buffer(torch.zeros((), dtype=torch.float64))
        self.window_rows = nn.Buffer(torch.zeros(2, dtype=torch.float64))
        self.means, self.variances = (nn.Buffer(torch.zeros(2, size, dtype=torch.float64)) for _ in range(2))

    def _windows(self) -> list[Moments]:
        return list(map(Moments, self.window_rows.tolist(), self.means, self.variances))

    @property
    def moments(self) -> Moments:
        return Moments.merge(*self._windows())

    def shift_by(self, offset: Tensor) -> None:
        """As if all that it was given had been that much larger."""
        self.means = self.means + offset

    def add(self, batch: Moments) -> None:
        older, newer = self._windows()
        newer = newer.merge(batch)
        self.rows += batch.rows
        if 2 * newer.rows > self.rows:
            older, newer = newer, newer._replace(rows=0)
        self.window_rows = self.window_rows.new_tensor([older.rows, newer.rows])
        self.means, self.variances = (
            torch.stack([older.mean, newer.mean]),
            torch.stack([older.variance, newer.variance]),
        )
