"""The distribution over an action space: a Gaussian or a categorical for each leaf, and their product.

Both kinds work alike. `choose` picks the most likely sample from a network's outputs, and picking it after adding
`noise` draws a random one. `metric` is the distribution's own Fisher matrix, as a map of tangents.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from trpo.envs.spaces import Layout, Leaf
from trpo.errors import TrpoError
from trpo.models.registered import Registered

_ILLEGAL = -1e30
"""A logit whose probability is exactly 0. Unlike minus infinity, it gives no NaN in p log p."""
_NO_BOUND = 1e9
"""Wider bounds than this, such as the largest float, are ways of writing "unbounded"."""


class Described(NamedTuple):
    """A batch of distributions."""

    outputs: Tensor
    """[rows, width]: means and logits, leaf after leaf."""
    log_std: Tensor
    """Of each continuous dimension, in every row."""


def _torch_dtype(leaf: Leaf) -> torch.dtype:
    return torch.from_numpy(np.empty(0, leaf.space.dtype)).dtype


class Gaussian(nn.Module):
    """Independent normals, in units where the bounds are -1 and 1, or where a narrower `scale` is 1."""

    centre, radius, low, high = (Registered[Tensor]() for _ in range(4))

    def __init__(self, leaf: Leaf, scale: float | None = None) -> None:
        super().__init__()
        self.width = self.dimensions = leaf.size
        self._shape, self._dtype = leaf.shape, _torch_dtype(leaf)
        low, high = (bound.astype(np.float64).ravel() for bound in (leaf.space.low, leaf.space.high))
        bounded = (low > -np.inf) & (high / 2 - low / 2 < _NO_BOUND)
        first, last = np.where(bounded, low, 0), np.where(bounded, high, 0)
        centre = np.where(bounded, (first + last) / 2, np.clip(0, low, high))
        # Half a unit more at each end gives every whole number an equal share of the range.
        radius = np.where(bounded, (last - first + (not self._dtype.is_floating_point)) / 2, 1)
        if scale is not None:
            is_narrowed = bounded & (radius > scale)
            centre = np.where(is_narrowed, np.clip(0, first + scale, last - scale), centre)
            radius = np.where(is_narrowed, scale, radius)
        self._is_unit = bool(self._dtype == torch.float32 and ((low == -1) & (high == 1) & (radius == 1)).all())
        working = torch.float32 if self._dtype == torch.float32 else torch.float64
        self.centre, self.radius, self.low, self.high = (
            nn.Buffer(torch.tensor(array, dtype=working), persistent=False) for array in (centre, radius, low, high)
        )

    def noise(self, log_std: Tensor, *batch: int) -> Tensor:
        return torch.randn(*batch, self.width, device=log_std.device) * log_std.exp()

    def choose(self, means: Tensor) -> Tensor:
        return means

    def to_action(self, sample: Tensor) -> Tensor:
        if self._is_unit:
            action = sample.clamp(-1.0, 1.0)
        else:
            action = torch.addcmul(self.centre, sample, self.radius)
            action = (action if self._dtype.is_floating_point else action.round()).clamp(self.low, self.high)
        if action.dtype != self._dtype:
            action = action.to(self._dtype)
        return action if len(self._shape) == 1 else action.reshape(-1, *self._shape)

    def to_sample(self, action: Tensor) -> Tensor:
        return (action.reshape(-1, self.width) - self.centre) / self.radius

    def to_features(self, sample: Tensor) -> Tensor:
        return sample.clamp(-1.0, 1.0)

    def log_prob(self, own: Described, sample: Tensor) -> Tensor:
        deviations = (sample - own.outputs) / own.log_std.exp()
        return -(deviations.square().sum(1) / 2 + (own.log_std.sum() + self.width * math.log(2 * math.pi) / 2))

    def entropy(self, own: Described) -> Tensor:
        return (own.log_std + math.log(2 * math.pi * math.e) / 2).sum().expand(len(own.outputs))

    def kl(self, old: Described, new: Described) -> Tensor:
        shift, log_ratio = (old.outputs - new.outputs) / new.log_std.exp(), old.log_std - new.log_std
        return shift.square().sum(1) / 2 + ((2 * log_ratio).expm1() / 2 - log_ratio).sum()

    def metric(self, own: Described, weights: Tensor) -> Callable[[Tensor], Tensor]:
        return (weights[:, None] * (-2 * own.log_std).exp()).mul


class Categorical(nn.Module):
    """Independent choices. Their logits are laid out as [rows, *shape, values], padded to the most values."""

    starts, columns, padding, unpadded = (Registered[Tensor]() for _ in range(4))

    def __init__(self, leaf: Leaf) -> None:
        super().__init__()
        counts = torch.from_numpy(leaf.counts)
        self.width, self.dimensions = int(counts.sum()), 0
        values = torch.arange(int(counts.max()))
        padding = values >= counts[:, None]
        columns = ((counts.cumsum(0) - counts)[:, None] + values).masked_fill(padding, 0)
        self._dtype, self._grid, self._ragged = _torch_dtype(leaf), (*leaf.shape, len(values)), bool(padding.any())
        self._starts_at_zero = not leaf.starts.any()
        self.starts = nn.Buffer(torch.from_numpy(leaf.starts).reshape(leaf.shape), persistent=False)
        self.columns = nn.Buffer(columns.flatten(), persistent=False)
        self.padding = nn.Buffer(padding.flatten(), persistent=False)
        self.unpadded = nn.Buffer((~padding).flatten().nonzero()[:, 0], persistent=False)

    def _on_grid(self, logits: Tensor) -> Tensor:
        if self._ragged:
            logits = logits.index_select(1, self.columns).masked_fill(self.padding, _ILLEGAL)
        return logits if len(self._grid) == 1 else logits.reshape(-1, *self._grid)

    def _off_grid(self, values: Tensor) -> Tensor:
        return values.flatten(1).index_select(1, self.unpadded) if self._ragged else values.flatten(1)

    def _log_probs(self, own: Described) -> Tensor:
        return self._on_grid(own.outputs).log_softmax(-1)

    def noise(self, log_std: Tensor, *batch: int) -> Tensor:
        """Gumbel noise: the largest of the logits plus this is a draw from their softmax."""
        return torch.rand(*batch, self.width, device=log_std.device).clamp_(min=1e-20).log_().neg_().log_().neg_()

    def choose(self, logits: Tensor) -> Tensor:
        return self._on_grid(logits).argmax(-1)

    def to_action(self, sample: Tensor) -> Tensor:
        action = sample if self._starts_at_zero else sample + self.starts
        return action if self._dtype == torch.int64 else action.to(self._dtype)

    def to_sample(self, action: Tensor) -> Tensor:
        return action - self.starts

    def to_features(self, sample: Tensor) -> Tensor:
        return self._off_grid(sample[..., None] == torch.arange(self._grid[-1], device=sample.device))

    def log_prob(self, own: Described, sample: Tensor) -> Tensor:
        return self._log_probs(own).gather(-1, sample[..., None]).flatten(1).sum(1)

    def entropy(self, own: Described) -> Tensor:
        log_probs = self._log_probs(own)
        return -(log_probs.exp() * log_probs).flatten(1).sum(1)

    def kl(self, old: Described, new: Described) -> Tensor:
        log_probs = self._log_probs(old)
        return (log_probs.exp() * (log_probs - self._log_probs(new))).flatten(1).sum(1)

    def metric(self, own: Described, weights: Tensor) -> Callable[[Tensor], Tensor]:
        """diag(p) - p p^T."""
        probs = self._log_probs(own).exp()
        weighted = probs * weights.reshape(-1, *[1] * len(self._grid))

        def apply(tangent: Tensor) -> Tensor:
            tangent = self._on_grid(tangent)
            return self._off_grid(weighted * (tangent - (probs * tangent).sum(-1, keepdim=True)))

        return apply


class Distribution(nn.Module):
    """The product over all leaves. It has no weights: the policy describes it, and this does the arithmetic."""

    is_mean, flag_of = Registered[Tensor](), Registered[Tensor]()

    def __init__(self, actions: Layout, scale: float | None = None) -> None:
        super().__init__()
        if empty := [leaf.name for leaf in actions.leaves if not leaf.size]:
            raise TrpoError(f"{empty[0]} is an empty space.")
        self.parts = [Categorical(leaf) if leaf.kind == "choices" else Gaussian(leaf, scale) for leaf in actions.leaves]
        self.registered = nn.ModuleList(self.parts)  # the plain list is quicker to walk
        self._widths, self._dimensions = [part.width for part in self.parts], [part.dimensions for part in self.parts]
        self.width, self.dimensions = sum(self._widths), sum(self._dimensions)
        is_logit = torch.tensor([not part.dimensions for part in self.parts for _ in range(part.width)])
        self.is_mean = nn.Buffer(~is_logit, persistent=False)
        self.flag_of = nn.Buffer((is_logit.cumsum(0) - 1).clamp(min=0), persistent=False)

    def _split(self, outputs: Tensor) -> Sequence[Tensor]:
        return [outputs] if len(self.parts) == 1 else outputs.split(self._widths, dim=1)

    def _by_part(self, described: Described) -> Iterator[Described]:
        if len(self.parts) == 1:
            return iter([described])
        return map(Described, self._split(described.outputs), described.log_std.split(self._dimensions))

    def restrict(self, outputs: Tensor, mask: Tensor) -> Tensor:
        """`mask` has a flag for each value of each choice."""
        if self.dimensions == self.width:
            return outputs
        legal = mask.index_select(1, self.flag_of) | self.is_mean if self.dimensions else mask
        return torch.where(legal, outputs, _ILLEGAL)

    def noise(self, log_std: Tensor, *batch: int) -> Tensor:
        log_stds = log_std.detach().split(self._dimensions)
        return torch.cat([part.noise(own, *batch) for part, own in zip(self.parts, log_stds, strict=True)], dim=-1)

    def choose(self, outputs: Tensor) -> tuple[list[Tensor], list[Tensor]]:
        """The likeliest samples, and the actions that they stand for."""
        if len(self.parts) == 1:
            return [sample := self.parts[0].choose(outputs)], [self.parts[0].to_action(sample)]
        samples = [part.choose(own) for part, own in zip(self.parts, self._split(outputs), strict=True)]
        return samples, [part.to_action(sample) for part, sample in zip(self.parts, samples, strict=True)]

    def to_samples(self, actions: Sequence[Tensor]) -> list[Tensor]:
        return [part.to_sample(action) for part, action in zip(self.parts, actions, strict=True)]

    def to_features(self, samples: Sequence[Tensor], like: Tensor) -> Tensor:
        """[rows, width], for a network to read."""
        return torch.cat([part.to_features(own).to(like) for part, own in zip(self.parts, samples, strict=True)], dim=1)

    def log_prob(self, described: Described, samples: Sequence[Tensor]) -> Tensor:
        parts = zip(self.parts, self._by_part(described), samples, strict=True)
        return _total([part.log_prob(own, sample) for part, own, sample in parts])

    def entropy(self, described: Described) -> Tensor:
        return _total([part.entropy(own) for part, own in zip(self.parts, self._by_part(described), strict=True)])

    def kl(self, old: Described, new: Described) -> Tensor:
        """KL(old, new) of each row, summed over all action dimensions."""
        pairs = zip(self.parts, self._by_part(old), self._by_part(new), strict=True)
        return _total([part.kl(before, after) for part, before, after in pairs])

    def metric(self, described: Described, weights: Tensor) -> Callable[[Sequence[Tensor]], Described]:
        """The Fisher matrix in the outputs and the log std, summed over the rows with these weights."""
        maps = [part.metric(own, weights) for part, own in zip(self.parts, self._by_part(described), strict=True)]
        of_log_std = 2 * weights.sum()

        def apply(tangents: Sequence[Tensor]) -> Described:
            pieces = [own(piece) for own, piece in zip(maps, self._split(tangents[0]), strict=True)]
            return Described(pieces[0] if len(pieces) == 1 else torch.cat(pieces, dim=1), of_log_std * tangents[1])

        return apply


def _total(terms: Sequence[Tensor]) -> Tensor:
    return sum(terms[1:], terms[0])
