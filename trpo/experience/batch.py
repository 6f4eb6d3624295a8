"""From a rollout to the sequences that the policy and the critic learn from."""

from operator import itemgetter
from typing import NamedTuple

import torch
from torch import Tensor

from trpo.experience.advantages import gae
from trpo.experience.rollout import Rollout
from trpo.experience.trees import as_rows, join, map_tensors, pad, select, split
from trpo.models.critic import Critic
from trpo.models.encoder import PREVIOUS_ACTION
from trpo.settings.schema import Config


class States(NamedTuple):
    """All that the networks read: B sequences of L steps, as [L, B, ...]. Without memory, L is 1."""

    observations: dict[str, Tensor]
    """Raw, so that they keep their meaning as the normalisers move."""
    masks: Tensor
    first: Tensor
    valid: Tensor
    memory: Tensor
    """[1, B, width]: the policy network's, from before each sequence."""
    critic_memory: Tensor

    @property
    def sequences(self) -> int:
        return self.valid.shape[1]

    @property
    def rows(self) -> int:
        return int(self.valid.sum())

    def draw(self, sequences: int, sampler: torch.Generator | None) -> "States":
        """A copy of that many at random, or of all if there are fewer."""
        return select(self, torch.randperm(self.sequences, generator=sampler)[:sequences])

    def for_policy(self) -> tuple[dict[str, Tensor], Tensor, Tensor, Tensor]:
        """The arguments of `Policy.forward`."""
        return as_rows(self.observations), self.masks.flatten(0, 1), self.memory[0], self.first

    def real_observations(self) -> dict[str, Tensor]:
        return real_rows(self.observations, self.valid)


class Batch(NamedTuple):
    """The last four are [L, B, signals]."""

    states: States
    samples: list[Tensor]
    advantages: Tensor
    values: Tensor
    targets: Tensor
    """For the critic: the value, plus the advantage at its own lambda and of the signals that it believes."""
    believed: Tensor


def real_rows(tree: dict[str, Tensor], valid: Tensor) -> dict[str, Tensor]:
    """[T or T + 1, N, ...] to [valid steps, ...]. Views, unless some step is not valid."""
    rows = map_tensors(lambda tensor: tensor[: len(valid)], tree)
    return as_rows(rows) if valid.all() else map_tensors(lambda tensor: tensor[valid], rows)


@torch.no_grad()
def run_critic(
    critic: Critic, observations: dict[str, Tensor], first: Tensor, memory: Tensor, most_rows: int
) -> tuple[Tensor, Tensor]:
    """The values of [T, N] steps and the memory after each, taking at most about `most_rows` at a time."""
    groups = split((observations, first, memory[None]), -(-first.shape[1] // most_rows))
    values, memories = join([_along_time(critic, *group, most_rows) for group in groups])
    return values, memories


def _along_time(
    critic: Critic, observations: dict[str, Tensor], first: Tensor, memory: Tensor, most_rows: int
) -> list[Tensor]:
    blocks, steps = [], most_rows // first.shape[1]
    for start in range(0, len(first), steps):
        now, begins = map_tensors(itemgetter(slice(start, start + steps)), (observations, first))
        blocks.append([rows.unflatten(0, begins.shape) for rows in critic(as_rows(now), memory[-1], begins)])
        memory = blocks[-1][1]
    return map_tensors(lambda *parts: torch.cat(parts), *blocks)


def observations_of(rollout: Rollout, memory_size: int) -> dict[str, Tensor]:
    """With the previous action, which is what the policy's memory holds past the network's own."""
    previous = rollout.memory[..., memory_size:].masked_fill(rollout.first[..., None], 0)
    return rollout.observations | ({PREVIOUS_ACTION: previous} if previous.numel() else {})


def make_batch(
    rollout: Rollout, critic: Critic, critic_memory: Tensor, config: Config, most_rows: int
) -> tuple[Batch, Tensor]:
    """The batch, and the critic's memory to go on from."""
    width, valid, truncated = config.policy.memory, rollout.valid, rollout.truncated
    observations = observations_of(rollout, width)
    values, remembered = run_critic(critic, observations, rollout.first, critic_memory, most_rows)

    next_values = values[1:].masked_fill(rollout.terminated[..., None], 0)
    if truncated.any():  # a last observation is valued with the memory from before the reset
        last = rollout.last_observations | {PREVIOUS_ACTION: rollout.memory[1:, :, width:][truncated]}
        last, goes_on = map_tensors(lambda rows: rows[None], (last, ~truncated[truncated]))
        next_values[truncated] = run_critic(critic, last, goes_on, remembered[:-1][truncated], most_rows)[0][0]

    believed = rollout.signals.index_put([valid], critic.believe(rollout.signals[valid]))
    # The policy's advantages and the critic's differ in their lambda and their signals, and share one pass.
    own_lambda = config.critic.gae_lambda
    lambdas = values.new_tensor([[config.gae_lambda], [config.gae_lambda if own_lambda is None else own_lambda]])
    values, signals = values[:-1], torch.stack([rollout.signals, believed], dim=2)
    ended = rollout.first[1:, :, None, None]
    advantages, errors = gae(signals, values[:, :, None], next_values[:, :, None], ended, config.gamma, lambdas).unbind(
        2
    )

    memories = rollout.memory[..., :width], torch.cat([critic_memory[None], remembered[:-1]])
    states = States(observations, rollout.masks, rollout.first, valid, *memories)
    whole = Batch(states, rollout.samples, advantages, values, values + errors, believed)
    return _in_sequences(whole, config.sequence_steps if width else 1), remembered[-2]


def _in_sequences(whole: Batch, length: int) -> Batch:
    """Cut each env's steps into sequences of about `length`, the latest last, and drop those with no real step."""
    steps = len(whole.advantages)
    pieces = max(round(steps / length), 1)
    length = -(-steps // pieces)

    def cut(tensor: Tensor) -> Tensor:
        return pad(tensor[:steps], pieces * length).unflatten(0, (pieces, length)).transpose(0, 1).flatten(1, 2)

    batch = map_tensors(cut, whole)
    states = batch.states
    batch = batch._replace(states=states._replace(memory=states.memory[:1], critic_memory=states.critic_memory[:1]))
    is_used = states.valid.any(0)
    return batch if is_used.all() else select(batch, is_used.nonzero()[:, 0])
