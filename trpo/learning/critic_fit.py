"""Fitting the critic to value targets with Adam."""

import math
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.optim.adam import adam

from trpo.config import CriticConfig
from trpo.errors import TrpoError
from trpo.models.critic import Critic
from trpo.models.moments import Moments
from trpo.optim import get_params
from trpo.optim.autodiff import pull_back


class FitState(NamedTuple):
    """The critic's weights and Adam's state, flat, and the moments of the targets."""

    params: Tensor
    mean: Tensor
    square: Tensor
    steps: Tensor
    targets: dict[str, Tensor]


class CriticFit:
    def __init__(self, critic: Critic, config: CriticConfig, device: str, chunk_rows: int) -> None:
        self.critic, self._config, self._device, self._chunk_rows = critic, config, device, chunk_rows
        critic.network.to(device)
        self._weights = [weight for weight in critic.parameters() if weight.requires_grad]
        params = get_params(critic)
        # The weights become views of one vector, which Adam then updates in a single call.
        torch.nn.utils.vector_to_parameters(params, self._weights)
        self._state = (params, torch.zeros_like(params), torch.zeros_like(params), params.new_zeros(()))

    def state(self) -> FitState:
        params, mean, square, steps = (tensor.to("cpu", copy=True) for tensor in self._state)
        targets = {name: buffer.clone() for name, buffer in self.critic.normaliser.named_buffers()}
        return FitState(params, mean, square, steps, targets)

    def load(self, state: FitState) -> None:
        for own, given in zip(self._state, state[:-1], strict=True):
            own.copy_(given)
        self.critic.normaliser.load_state_dict(state.targets)

    @torch.no_grad()
    def values(self, features: list[Tensor]) -> np.ndarray:
        chunks = zip(*(feature.split(self._chunk_rows) for feature in features), strict=True)
        return torch.cat([self.critic([feature.to(self._device) for feature in chunk]) for chunk in chunks]).numpy()

    def fit(self, features: list[Tensor], targets: Tensor, shuffler: torch.Generator | None = None) -> float:
        """Returns the mean squared error over the last epoch, in standardised units."""
        features = [feature.to(self._device) for feature in features]
        self.critic.normaliser.update([Moments.of(targets.numpy())])
        wanted = self.critic.normaliser(targets).float()[:, None].to(self._device)
        minibatches = max(round(len(wanted) / self._config.minibatch), 1)
        for _ in range(self._config.epochs):
            order = torch.randperm(len(wanted), generator=shuffler).to(self._device)
            errors = [self._descend(features, wanted, rows) for rows in order.tensor_split(minibatches)]
        loss = float(torch.cat(errors).square().mean())
        if not math.isfinite(loss):
            raise TrpoError("The critic's loss is not finite. Lower critic.lr, or check critic.network.")
        return loss

    def _descend(self, features: list[Tensor], wanted: Tensor, rows: Tensor) -> Tensor:
        """One Adam step on half the mean squared error. Returns the errors."""
        errors, gradient = [], None
        for chunk in [rows] if len(rows) <= self._chunk_rows else rows.split(self._chunk_rows):
            predicted = self.critic.network.forward(*[feature.index_select(0, chunk) for feature in features])
            errors.append(predicted.detach() - wanted.index_select(0, chunk))
            slopes = pull_back([predicted], [errors[-1] / len(rows)], self._weights)
            flat = torch.cat([slope.flatten() for slope in slopes])
            gradient = flat if gradient is None else gradient.add_(flat)
        assert gradient is not None
        params, mean, square, steps = self._state
        # The functional form: the Adam class imports the compiler, which takes longer than learning CartPole.
        adam(
            [params], [gradient], [mean], [square], [], [steps], fused=True, lr=self._config.lr,
            beta1=0.9, beta2=0.999, eps=1e-8, weight_decay=0.0, amsgrad=False, maximize=False,
        )  # fmt: skip
        return errors[0] if len(errors) == 1 else torch.cat(errors)
