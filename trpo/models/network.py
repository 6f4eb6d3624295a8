"""From raw observations to a few numbers a step: an encoder, and a built-in body or a user's own."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from gymnasium import Space
from torch import Tensor, nn

from trpo.envs.spaces import Layout
from trpo.errors import TrpoError
from trpo.models.encoder import PREVIOUS_ACTION, Encoder, Observations, Shape
from trpo.models.layers import CNN, MLP
from trpo.models.memory import Recurrent, Stepwise
from trpo.models.registered import Registered
from trpo.settings import names
from trpo.settings.schema import NetworkConfig
from trpo.team.ranks import ALONE, Team

_POWER_ITERATIONS = 15
_WEIGHT_OF_NEW_READING = 1e-3
"""Not 0, which ReLU units with no other input would never recover from."""


class Network(nn.Module):
    encoder, body = Registered[Encoder](), Registered[nn.Module]()

    def __init__(
        self, space: Space, config: NetworkConfig, outputs: int, gain: float, memory: int, action_size: int, group: str
    ) -> None:
        """`memory` is its width, or 0. `group` names the settings in messages."""
        super().__init__()
        self.layout, self.config, self.memory_size = Layout(space, "observation"), config, memory
        self.encoder = Encoder(self.layout, action_size)
        shapes = self.encoder.shapes

        def core(inputs: int) -> nn.Module:
            sizes = [inputs, *config.hidden, outputs]
            return Recurrent(sizes, memory, config.activation, gain) if memory else MLP(sizes, config.activation, gain)

        if config.network is not None:
            self.body = _own_body(config, shapes, outputs, memory, group)
        else:
            self.body = CNN(shapes, config, core) if len(shapes[-1]) == 3 else core(shapes[0][0])
        self.eval()  # a trust region needs one fixed function of the weights: no dropout, no batch statistics

    def forward(
        self, observations: Observations, memory: Tensor | None = None, first: Tensor | None = None
    ) -> tuple[Tensor, Any]:
        """Outputs and the memory after each step, as rows; see `models.memory`. With no `first`, each row is a step."""
        inputs = self.encoder.encode(observations)
        if not self.memory_size:
            return self.body(*inputs), memory
        if memory is None:
            memory = inputs[0].new_zeros(inputs[0].shape[0] if first is None else first.shape[1], self.memory_size)
        outputs, memories = self.body(*inputs, memory=memory, first=first)
        return outputs, memories

    def zeros(self, rows: int) -> Observations:
        """To try it out on."""
        leaves = zip(self.layout.leaves, self.layout.empty(rows), strict=True)
        observations = {leaf.name: torch.from_numpy(array).zero_() for leaf, array in leaves}
        return observations | {PREVIOUS_ACTION: torch.zeros(rows, self.encoder.action_size)}

    def __str__(self) -> str:
        config = self.config
        inputs = " and ".join(
            f"{shape[0]} numbers" if len(shape) == 1 else "an image of {} x {} x {}".format(*shape)
            for shape in self.encoder.shapes
        )
        kind = ("CNN, then " if isinstance(self.body, CNN) else "") + f"MLP {list(config.hidden)} {config.activation}"
        if config.network is not None:
            kind = config.network if isinstance(config.network, str) else names.name_of(config.network)
        return f"{kind}{f' with a memory of {self.memory_size}' if self.memory_size else ''}, on {inputs}"

    def observe(self, observations: Observations, most_rows: int | None = None, team: Team = ALONE) -> bool:
        """Add a batch to the moments, until they hold `most_rows`. This changes no output, but `adapt` now may."""
        normalisers = self.encoder.normalisers
        if is_open := bool(normalisers) and not (most_rows and normalisers[0].rows >= most_rows):
            for normaliser, moments in self.encoder.measure(observations, team):
                normaliser.add(moments)
        return is_open or self.config.network is not None

    @torch.no_grad()
    def adapt(self, sample: Observations, share: float = 1.0, min_std: float = 0.0, most_growth: float = 1.0) -> None:
        """Move all state that no gradient trains `share` of the way to where the data would have it."""
        vector, scale = self.encoder.encode(sample)[0], self.encoder.normaliser.scale
        for normaliser in self.encoder.normalisers:
            normaliser.approach(normaliser.moments, share, min_std)
        if self.config.network is not None:
            _renew_spectral_norms(self.body, lambda: self(sample), share)
        elif len(scale):
            # Weights shrink where a scale rises. Were they to grow freely where it falls, the layer would saturate.
            factor = torch.where(scale > 0, scale / self.encoder.normaliser.scale, _WEIGHT_OF_NEW_READING)
            factor = torch.where(self.encoder.normaliser.scale > 0, factor.clamp(max=most_growth), 1)
            offset = (vector[:, : len(scale)] - factor * self.encoder.encode(sample)[0][:, : len(scale)]).mean(0)
            next(layer for layer in self.body.modules() if isinstance(layer, MLP)).absorb(factor, offset)


@torch.no_grad()
def _renew_spectral_norms(body: nn.Module, run: Callable[[], object], share: float = 1.0) -> None:
    """Their power iteration takes a step only in training mode, which the rest of the body never enters."""
    normed = [
        layer for layer in body.modules() if any(name.endswith("_u") for name, _ in layer.named_buffers(recurse=False))
    ]
    before = [(layer, name, buffer.clone()) for layer in normed for name, buffer in layer.named_buffers(recurse=False)]
    if normed:
        for layer in normed:
            layer.training = True
        run()
        body.eval()
    for layer, name, old in before:
        layer.get_buffer(name).lerp_(old, 1 - share)


def _own_body(config: NetworkConfig, shapes: list[Shape], outputs: int, memory: int, group: str) -> nn.Module:
    kind = names.find(config.network) if isinstance(config.network, str) else config.network
    if not (isinstance(kind, type) and issubclass(kind, nn.Module)):
        raise TrpoError(f"{group}.network must be a subclass of torch.nn.Module, which {config.network} is not.")
    setting, kwargs, wanted = f"{group}.kwargs", config.kwargs, [(2, outputs)]
    if memory:
        setting, kwargs = f"With policy.memory, {setting}", {"memory": memory, **kwargs}
        shapes, wanted = [*shapes, (memory,)], [*wanted, (2, memory)]
    body = names.call_with(setting, kind, shapes[: len(shapes) - bool(memory)], outputs, kwargs=kwargs).eval()
    run = partial(body, *(torch.zeros(2, *shape) for shape in shapes))
    with torch.no_grad():  # also gives lazy layers their sizes
        result = run()
    for _ in range(_POWER_ITERATIONS):
        _renew_spectral_norms(body, run)
    results = result if memory and isinstance(result, tuple) else [result]
    got = [tuple(each.shape) if isinstance(each, Tensor) else type(each).__name__ for each in results]
    if got != wanted:
        expected, seen = (" and ".join(map(str, each)) for each in (wanted, got))
        what = "outputs and memory of shapes" if memory else "a tensor of shape"
        raise TrpoError(f"{group}.network must return {what} {expected} for 2 rows, not {seen}.")
    return Stepwise(body) if memory else body
