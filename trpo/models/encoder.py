"""From the leaves of raw observations to what a network reads."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np
import torch
from torch import Tensor, nn

from trpo.envs.spaces import Layout, Leaf, channels_last, image_shape
from trpo.models.moments import Moments
from trpo.models.normaliser import Normaliser
from trpo.models.registered import Registered
from trpo.team.ranks import ALONE, Team

Observations = Mapping[str, Tensor]
"""A batch for each leaf, by its name. Each network picks out the leaves that it sees."""
Shape = tuple[int, ...]

PREVIOUS_ACTION = "previous action"
"""The name under which it joins the observations of a policy that sees it."""
_VECTOR = "vector"
_PIXEL_CLIP = 100.0
"""Wider than for readings: the few lit cells of a sparse grid lie far from its mean, and are all that it says."""
_MEASURED_PIXELS, _MEASURED_ROWS = 1 << 17, 1 << 15


def _side_by_side(tensors: Sequence[Tensor]) -> Tensor:
    rows = [tensor if tensor.dim() == 2 else tensor.reshape(tensor.shape[0], -1) for tensor in tensors]
    return rows[0] if len(rows) == 1 else torch.cat(rows, dim=1)


def _thinned(rows: Tensor, enough: float) -> Tensor:
    """By an odd stride, as an even one might keep to one env."""
    return rows[:: int(len(rows) / enough) | 1]


def _pixels(images: Tensor, leaf: Leaf) -> Tensor:
    """[rows, height, width, channels]."""
    last = len(leaf.shape)  # ONNX's older opsets cannot move an axis that is counted from the end
    first = images.movedim(last, last - 2) if channels_last(leaf.shape) else images
    return first.reshape(-1, *image_shape(leaf.shape)).movedim(1, 3)


class Encoder(nn.Module):
    """Gives one vector, of standardised readings and one-hot choices, and then each image, standardised by channel."""

    normaliser, like = Registered[Normaliser](), Registered[Tensor]()
    choice_of, value_of = Registered[Tensor](), Registered[Tensor]()

    def __init__(self, layout: Layout, action_size: int = 0) -> None:
        """With an `action_size`, the vector ends in the previous action."""
        super().__init__()
        readings, choices, images = (
            [leaf for leaf in layout.leaves if leaf.kind == kind and leaf.size]
            for kind in ("readings", "choices", "image")
        )
        self._readings, self._choices = [leaf.name for leaf in readings], [leaf.name for leaf in choices]
        self.action_size, self._is_one_vector = action_size, [len(leaf.shape) for leaf in readings] == [1]
        self.normaliser = Normaliser(sum(leaf.size for leaf in readings))
        self._pictured = [(leaf, Normaliser(image_shape(leaf.shape)[0])) for leaf in images]
        self.image_normalisers = nn.ModuleList(normaliser for _, normaliser in self._pictured)
        vector_size = len(self.normaliser.scale) + layout.mask_width + action_size
        self.shapes: list[Shape] = [(vector_size,)] if vector_size else []
        self.shapes += [image_shape(leaf.shape) for leaf in images]

        # Column c of the one-hot block is 1 where choice choice_of[c] has the value value_of[c].
        starts = np.array([start for leaf in choices for start in leaf.starts], np.int64)
        choice_of = np.repeat(np.arange(len(starts)), layout.counts)
        value_of = np.arange(layout.mask_width) + (starts - layout.offsets)[choice_of]
        self.choice_of = nn.Buffer(torch.from_numpy(choice_of), persistent=False)
        self.value_of = nn.Buffer(torch.from_numpy(value_of), persistent=False)
        self.like = nn.Buffer(torch.empty(0, dtype=torch.float32), persistent=False)
        """Of the dtype and on the device that the network computes in, which `.to()` keeps true."""

    def encode(self, observations: Observations) -> list[Tensor]:
        """One tensor for each of `shapes`, from raw or from `prepared` observations."""
        inputs = [observations[_VECTOR]] if _VECTOR in observations else self._vector(observations)
        for leaf, normaliser in self._pictured:
            inputs.append(_standardise(_pixels(observations[leaf.name], leaf), normaliser, self.like.dtype))
        return inputs

    def prepared(self, observations: Observations) -> dict[str, Tensor]:
        """For rows that are encoded many times. Images stay raw, since as floats they are four times as large."""
        vector = dict(zip([_VECTOR], self._vector(observations), strict=False))
        return vector | {leaf.name: observations[leaf.name] for leaf, _ in self._pictured}

    def _vector(self, observations: Observations) -> list[Tensor]:
        """It, or nothing."""
        dtype, blocks = self.like.dtype, []
        if self._readings:
            blocks.append(self.normaliser.standardise(self._all_readings(observations)).type(dtype))
        if self._choices:
            choices = _side_by_side([observations[name] for name in self._choices])
            if choices.shape[1] > 1:
                choices = choices.index_select(1, self.choice_of)
            blocks.append((choices == self.value_of).type(dtype))
        if self.action_size:
            blocks.append(observations[PREVIOUS_ACTION])
        return [torch.cat(blocks, dim=1)] if len(blocks) > 1 else blocks

    def _all_readings(self, observations: Observations) -> Tensor:
        if self._is_one_vector:
            return observations[self._readings[0]]
        return _side_by_side([observations[name] for name in self._readings])

    @property
    def normalisers(self) -> list[Normaliser]:
        return [self.normaliser] * bool(self._readings) + [normaliser for _, normaliser in self._pictured]

    @property
    def is_blank(self) -> bool:
        return any(normaliser.is_blank for normaliser in self.normalisers)

    def measure(self, observations: Observations, team: Team) -> Iterator[tuple[Normaliser, Moments]]:
        """Each normaliser, with the moments of its part of the team's batch."""
        if self._readings:
            rows = len(observations[self._readings[0]])
            some = self._all_readings({name: _thinned(observations[name], _MEASURED_ROWS) for name in self._readings})
            yield self.normaliser, self.normaliser.measure(some)._replace(rows=rows).over(team)
        for leaf, normaliser in self._pictured:
            images = observations[leaf.name]
            some = _pixels(_thinned(images, _MEASURED_PIXELS / leaf.size), leaf)
            yield normaliser, normaliser.measure(some.flatten(0, 2))._replace(rows=len(images)).over(team)

    def normalise_by(self, observations: Observations, min_std: float = 0.0, team: Team = ALONE) -> None:
        """Standardise by these from now on, whatever that does to the network."""
        for normaliser, moments in self.measure(observations, team):
            normaliser.approach(moments, 1.0, min_std)


def _standardise(pixels: Tensor, normaliser: Normaliser, dtype: torch.dtype) -> Tensor:
    """[rows, channels, height, width], with the channels last in memory, where convolutions run fastest."""
    _, _, width, channels = pixels.shape
    # A whole line of pixels at a time, since arithmetic along three channels would not be vectorised.
    scale, shift = (
        torch.stack([normaliser.scale, normaliser.shift]).type(dtype)[:, None].expand(2, width, channels).reshape(2, -1)
    )
    lines = pixels.contiguous().flatten(2).mul(scale).add_(shift).clamp_(-_PIXEL_CLIP, _PIXEL_CLIP)
    return lines.type(dtype).unflatten(2, (width, channels)).movedim(3, 1)
