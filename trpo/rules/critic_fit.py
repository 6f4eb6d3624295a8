"""Fitting the critic to value targets with AdamW."""

import math
from collections.abc import Iterator
from itertools import islice
from typing import Any, NamedTuple

import torch
from torch import Tensor

from trpo.errors import TrpoError
from trpo.experience.batch import Batch, States, run_critic
from trpo.experience.trees import as_rows, join, map_tensors
from trpo.models.critic import Critic
from trpo.models.moments import Moments
from trpo.optim import AdamState, adam_step, get_params, set_params
from trpo.optim.autodiff import pull_back
from trpo.settings.schema import CriticConfig
from trpo.team.ranks import ALONE, Team

_FEWEST_STEPS = 8
"""That a rank takes between two meetings, unless one rank alone would take fewer in an epoch."""


class _Rows(NamedTuple):
    """Steps as the network takes them."""

    inputs: dict[str, Tensor]
    wanted: Tensor
    weight: Tensor
    """0 for a step that is not valid."""


class CriticFit:
    def __init__(self, critic: Critic, config: CriticConfig, most_sequences: int) -> None:
        self.critic, self._config, self._most_sequences = critic, config, most_sequences
        self._weights = [weight for weight in critic.parameters() if weight.requires_grad]
        self._adam = AdamState.start(get_params(critic))

    def state(self) -> dict[str, Any]:
        """A copy."""
        state = {
            "params": get_params(self.critic),
            "buffers": dict(self.critic.named_buffers()),
            **self._adam._asdict(),
        }
        return map_tensors(torch.clone, state)

    def load(self, state: dict[str, Any]) -> None:
        set_params(self.critic, state["params"])
        for name, buffer in state["buffers"].items():
            self.critic.get_buffer(name).copy_(buffer)
        mean, square, _ = self._adam
        self._adam = AdamState(mean.copy_(state["mean"]), square.copy_(state["square"]), int(state["steps"]))

    def values(self, states: States) -> Tensor:
        most_rows = self._most_sequences * len(states.first)
        return run_critic(self.critic, states.observations, states.first, states.critic_memory[0], most_rows)[0]

    def follow_drift(self, batch: Batch, team: Team = ALONE) -> None:
        """Add the batch's mean error to all values.

        Where no episode terminates, nothing pins their level, and it drifts as the policy improves. Left to the
        network, that drift would stretch its scale until the differences between states were lost in it.
        """
        errors = (batch.targets - batch.values)[batch.states.valid]
        self.critic.targets.shift_by(Moments.of(errors.to(self.critic.lowest)).over(team).mean)

    def fit(
        self, batch: Batch, past: States | None = None, shuffler: torch.Generator | None = None, team: Team = ALONE
    ) -> float:
        """Returns the mean squared error over the last epoch, in standardised units.

        The `past` states are held to the values that they have now, as their old targets are another
        policy's. An epoch is as many sequences as the batch has, drawn from both.
        The ranks of a team each take an epoch on their own rows, and then average their weights.
        """
        critic, config, valid = self.critic, self._config, batch.states.valid
        held = [] if past is None else [(past, self.values(past))]
        states, targets = join([(batch.states, batch.targets), *held])
        extremes = team.gather(torch.stack(batch.believed[valid].aminmax(dim=0)))
        critic.remember(torch.cat([each.to(critic.lowest) for each in extremes]))
        critic.targets.add(whole := Moments.of(batch.targets[valid].to(critic.lowest)).over(team))
        share = batch.states.rows / whole.rows
        moments, params = critic.targets.moments, get_params(critic)
        wanted = ((targets - moments.mean) * moments.inverse_std).flatten(0, 1).to(params)
        inputs = critic.network.encoder.prepared(as_rows(states.observations))
        rows = _Rows(inputs, wanted, states.valid.reshape(-1, 1).to(params))

        # A minibatch goes through in chunks of equal size, if it is too large to at once.
        alone = whole.rows / config.minibatch
        minibatches = min(max(round(max(share * alone, min(alone, _FEWEST_STEPS))), 1), batch.states.sequences)
        chunks = -(-(batch.states.sequences // minibatches) // self._most_sequences)
        width = batch.states.sequences // (minibatches * chunks)
        views = list(zip(self._weights, params.split([weight.numel() for weight in self._weights]), strict=True))
        views = [(weight, piece.view_as(weight)) for weight, piece in views]
        for _ in range(config.epochs):
            order = torch.randperm(states.sequences, generator=shuffler)[: minibatches * chunks * width]
            errors: list[Tensor] = []
            slopes = self._slopes(states, rows, order.view(-1, width).to(params.device), errors)
            for _ in range(minibatches):
                gradient = sum(islice(slopes, chunks - 1), next(slopes))
                # A step on the sum differs from one on the mean only in epsilon.
                self._adam = adam_step(
                    params, gradient, self._adam, config.lr, config.weight_decay, 1e-8 * chunks * width
                )
                for weight, view in views:  # each time, as an RNN may move its weights elsewhere
                    weight.data = view
            params.copy_(team.sum(share * params))
        loss = float(team.sum(share * torch.cat(errors).square().mean() / rows.weight.mean()))
        if not math.isfinite(loss):
            raise TrpoError("The critic's loss is not finite. Lower critic.lr, or check critic.network.")
        return loss

    def _slopes(self, states: States, rows: _Rows, chosen: Tensor, errors: list[Tensor]) -> Iterator[Tensor]:
        """For each row of `chosen` sequences, the gradient of half the summed squared error. Appends the errors."""
        network, steps = self.critic.network, torch.arange(len(states.first), device=chosen.device)
        places = (steps[:, None] * states.sequences + chosen[:, None]).flatten()
        inputs, wanted, weights = map_tensors(lambda tensor: tensor.index_select(0, places).chunk(len(chosen)), rows)
        memories, firsts = states.critic_memory[0, chosen].unbind(), states.first[:, chosen].unbind(1)
        for index in range(len(chosen)):
            predicted, _ = network({name: each[index] for name, each in inputs.items()}, memories[index], firsts[index])
            errors.append((predicted.detach() - wanted[index]).mul_(weights[index]))
            yield torch.cat(list(map(torch.flatten, pull_back([predicted], errors[-1:], self._weights))))
