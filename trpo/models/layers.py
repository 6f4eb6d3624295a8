"""The layers of the built-in networks that have no memory."""

import math
from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from trpo.errors import TrpoError
from trpo.models.encoder import Shape
from trpo.settings.schema import NetworkConfig

ACTIVATIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "tanh": torch.tanh_,
    "relu": torch.relu_,
    "silu": functional.silu,
    "elu": functional.elu_,
}
HIDDEN_GAIN = math.sqrt(2)
# (channels, kernel, stride, padding). The first is the Atari network of Mnih et al. (2015).
_LARGE_IMAGE_LAYERS = [(32, 8, 4, 0), (64, 4, 2, 0), (64, 3, 1, 0)]
_SMALL_IMAGE_LAYERS = [(16, 3, 2, 1), (32, 3, 2, 1)]
_LARGE_IMAGE_SIDE = 36


class MLP(nn.Module):
    """At these sizes, looking up and calling a module for each layer would cost more than the arithmetic.

    So the weights sit side by side. The hidden ones are [inputs, outputs], which spares autograd a transpose.
    The last is [outputs, inputs], which multiplies three times as fast when the outputs are few.
    """

    def __init__(self, sizes: Sequence[int], activation: str, output_gain: float) -> None:
        super().__init__()
        self._activation = ACTIVATIONS[activation]
        *self._hidden, self._last = names = [(f"weight{layer}", f"bias{layer}") for layer in range(len(sizes) - 1)]
        for (weight, bias), (inputs, outputs) in zip(names, pairwise(sizes), strict=True):
            is_last = weight == self._last[0]
            shape, gain = ((outputs, inputs), output_gain) if is_last else ((inputs, outputs), HIDDEN_GAIN)
            self.register_parameter(weight, nn.Parameter(nn.init.orthogonal_(torch.empty(shape), gain)))
            self.register_parameter(bias, nn.Parameter(torch.zeros(outputs)))

    def forward(self, x: Tensor) -> Tensor:
        parameter: Any = self.__getattr__  # directly, as `Registered` does
        for weight, bias in self._hidden:
            x = self._activation(torch.addmm(parameter(bias), x, parameter(weight)))
        weight, bias = self._last
        return functional.linear(x, parameter(weight), parameter(bias))

    @torch.no_grad()
    def absorb(self, factor: Tensor, offset: Tensor) -> None:
        """Keep the outputs as they are, now that each of the leading inputs x stands for x factor + offset."""
        weight, bias, *_ = self.parameters()
        leading = (weight if self._hidden else weight.T)[: len(factor)]
        bias.add_(offset.to(weight) @ leading)
        leading.mul_(factor.to(weight)[:, None])


class _Plan(NamedTuple):
    """The convolutions for one image."""

    layers: list[tuple[int, int, int, int]]
    margins: tuple[int, int]
    """Rows below it and columns beside it, without which the strides would stop short of its last ones."""
    shapes: list[Shape]
    """Of the padded image, and of what each layer gives."""


def _plan(shape: Shape, config: NetworkConfig) -> _Plan:
    channels, *sides = shape
    if config.convolutions is not None:
        layers = [(out, kernel, stride, 0) for out, kernel, stride in config.convolutions]
    else:
        layers = _LARGE_IMAGE_LAYERS if min(sides) >= _LARGE_IMAGE_SIDE else _SMALL_IMAGE_LAYERS
    reach = step = 1
    for _, kernel, stride, _ in layers:
        reach, step = reach + (kernel - 1) * step, step * stride
    if reach > min(sides):
        raise TrpoError(
            f"The convolutions {[list(layer[:3]) for layer in layers]} need an image with sides of at least {reach}, "
            f"not {sides[0]} x {sides[1]}. Use fewer or smaller ones, or null."
        )
    is_padded = config.pad_images and layers is not _SMALL_IMAGE_LAYERS
    below, beside = ((reach - side) % step * is_padded for side in sides)
    shapes: list[Shape] = [(channels, sides[0] + below, sides[1] + beside)]
    for out, kernel, stride, padding in layers:
        shapes.append((out, *((side + 2 * padding - kernel) // stride + 1 for side in shapes[-1][1:])))
    return _Plan(layers, (below, beside), shapes)


def multiplications(image: Shape, config: NetworkConfig) -> int:
    """What one image costs the built-in network, up to its first hidden layer."""
    layers, _, shapes = _plan(image, config)
    by_layer = zip(layers, pairwise(shapes), strict=True)
    convolved = sum(kernel**2 * given[0] * math.prod(made) for (_, kernel, _, _), (given, made) in by_layer)
    return convolved + math.prod(shapes[-1]) * sum(config.hidden[:1])


def _convolutions(shape: Shape, config: NetworkConfig) -> tuple[nn.Module, int]:
    """The stack, and how many features it gives."""
    layers, (below, beside), shapes = _plan(shape, config)
    stack: list[nn.Module] = [nn.ZeroPad2d((0, beside, 0, below))] if below or beside else []
    for (channels, _, _), layer in zip(shapes, layers, strict=False):
        convolution = nn.Conv2d(channels, *layer)
        nn.init.orthogonal_(convolution.weight, HIDDEN_GAIN)
        nn.init.zeros_(convolution.get_parameter("bias"))
        stack += [convolution, nn.ReLU(inplace=True)]
    return nn.Sequential(*stack), math.prod(shapes[-1])


class CNN(nn.Module):
    """Convolutions for each image, then `make_core(size)` over the vector and their features."""

    def __init__(self, shapes: Sequence[Shape], config: NetworkConfig, make_core: Callable[[int], nn.Module]) -> None:
        super().__init__()
        stems = [_convolutions(shape, config) if len(shape) == 3 else (nn.Identity(), shape[0]) for shape in shapes]
        self.stems = nn.ModuleList(stem for stem, _ in stems)
        self.core = make_core(sum(size for _, size in stems))

    def forward(self, *inputs: Tensor, **more: Any) -> Any:
        # With the channels last in memory, this flattens without a copy.
        features = [stem(x).movedim(1, -1).flatten(1) for stem, x in zip(self.stems, inputs, strict=True)]
        return self.core(features[0] if len(features) == 1 else torch.cat(features, dim=1), **more)
