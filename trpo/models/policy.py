"""The whole policy, from raw observation to bounded action. This one object is trained, saved and exported."""

import math
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from gymnasium import Space
from torch import Tensor, nn

from trpo.envs.spaces import Layout, Misfit, select
from trpo.errors import TrpoError
from trpo.models.distributions import Described, Distribution
from trpo.models.encoder import PREVIOUS_ACTION, Observations
from trpo.models.network import Network
from trpo.models.reading import read, read_masks
from trpo.models.registered import Registered
from trpo.settings.schema import PolicyConfig, to_plain
from trpo.storage.files import save_contents
from trpo.storage.spaces import space_to_plain

_OUTPUT_GAIN = 0.01
"""A new policy starts out almost the same in every state."""


class Decision(NamedTuple):
    samples: list[Tensor]
    """As drawn, a batch for each leaf."""
    actions: list[Tensor]
    """In the units and within the bounds of the action space."""
    memory: Tensor
    """For the next step: the network's own, then the action if the policy is to see it."""


class Policy(nn.Module):
    network, distribution, log_std = Registered[Network](), Registered[Distribution](), Registered[nn.Parameter]()

    def __init__(
        self, observation_space: Space, action_space: Space, config: PolicyConfig | None = None, **settings: Any
    ):
        """An untrained policy. `settings` are those of the `policy` group, such as `hidden=[128, 128]`."""
        super().__init__()
        if config is None:
            from trpo.settings.presets import NO_PRESET  # loading a saved policy needs no Hydra
            from trpo.settings.request import load_config

            config = load_config(NO_PRESET, {"policy": settings}).policy
        self.config, self.action_space = config, action_space
        self.observation_space = select(observation_space, config.observations, "policy.observations")
        self.action_layout = Layout(action_space, "action")
        self.distribution = Distribution(self.action_layout, config.action_scale)
        width, dimensions = self.distribution.width, self.distribution.dimensions
        is_learned = bool(dimensions) and config.final_std is None
        self.log_std = nn.Parameter(torch.full((dimensions,), math.log(config.std)), requires_grad=is_learned)
        self.action_size = width if config.memory and config.previous_action else 0
        self.memory_size = config.memory + self.action_size
        self.network = Network(
            self.observation_space, config, width, _OUTPUT_GAIN, config.memory, self.action_size, "policy"
        )
        self.observation_layout = self.network.layout
        self.masked = False
        """Whether it was trained with action masks, and so cannot act without one."""
        self.deterministic = True
        """Whether it is meant to take the likeliest action, and not a random one."""
        self.eval()

    def forward(
        self,
        observations: Observations,
        mask: Tensor | None = None,
        memory: Tensor | None = None,
        first: Tensor | None = None,
    ) -> tuple[Described, Tensor]:
        """The distribution at each row, and the network's memory after it. Acting and learning both go through here."""
        if type(observations) is not dict:
            raise TrpoError("To get an action for an observation, call policy.act(observation).")
        outputs, memory = self.network(observations, memory, first)
        return Described(outputs if mask is None else self.distribution.restrict(outputs, mask), self.log_std), memory

    def decide(
        self, observations: Observations, mask: Tensor | None, noise: Tensor | None, memory: Tensor | None
    ) -> Decision:
        """One step for each row. Without noise it takes the likeliest action, and without memory it starts afresh."""
        if self.action_size:
            if memory is None:
                memory = self.log_std.new_zeros(len(next(iter(observations.values()))), self.memory_size)
            memory, previous = memory.split([self.config.memory, self.action_size], dim=1)
            observations = {**observations, PREVIOUS_ACTION: previous}
        (outputs, _), remembered = self(observations, mask, memory)
        samples, actions = self.distribution.choose(outputs if noise is None else outputs + noise)
        if self.action_size:
            remembered = torch.cat([remembered, self.distribution.to_features(samples, remembered)], dim=1)
        return Decision(samples, actions, remembered)

    def forget(self, memory: Tensor, begins: Any) -> Tensor:
        """Clear the rows in which an episode begins."""
        if not self.memory_size:
            return memory
        return memory.masked_fill(torch.as_tensor(begins, dtype=torch.bool, device=memory.device).reshape(-1, 1), 0)

    def noise(self, *batch: int) -> Tensor:
        return self.distribution.noise(self.log_std, *batch)

    @torch.no_grad()
    def set_std(self, std: float | Tensor) -> None:
        """For all continuous dimensions, or for each."""
        self.log_std.copy_(torch.as_tensor(std, dtype=torch.float64).log())

    def act(self, observation: Any, *, deterministic: bool | None = None, mask: Any = None) -> Any:
        """The action for one raw observation, as a member of the action space, or a batch of them for a batch.

        `mask` marks the legal actions with 1. It defaults to `observation["action_mask"]`.
        """
        if self.memory_size:
            raise TrpoError("This policy has memory, which policy.act cannot hold. Act through policy.player().")
        return Player(self, deterministic).act(observation, mask)

    def player(self, deterministic: bool | None = None) -> "Player":
        """Something to play episodes with. It holds the memory, if the policy has one."""
        return Player(self, deterministic)

    def normalise_by(self, observations: Any) -> None:
        """Set the normaliser from a batch of raw observations, before training the policy by hand."""
        try:
            self.network.encoder.normalise_by(self.by_name(read(self.observation_layout, observations)[0]))
        except Misfit as misfit:
            raise TrpoError(f"policy.normalise_by was given {misfit}.") from None

    def log_prob(self, observations: Any, actions: Any, mask: Any = None, first: Any = None) -> Tensor:
        """The differentiable log-probability of each action, as the env would take it, at its raw observation.

        To a policy with memory the batch is a run of steps, and `first` marks those that begin a further episode.
        """
        if self.network.encoder.is_blank:
            raise TrpoError("This policy's normaliser has seen nothing yet. Call policy.normalise_by(observations).")
        try:
            arrays, is_batch = read(self.observation_layout, observations)
            rows, taken = len(arrays[0]), read(self.action_layout, actions)[0]
            masks = read_masks(self.action_layout, mask, observations, rows if is_batch else None)
            begins = np.zeros(rows, bool) if first is None else np.asarray(first, bool).ravel()
            if not rows == len(taken[0]) == len(begins):
                raise Misfit(f"{rows} observations, but {len(taken[0])} actions and {len(begins)} flags of first steps")
        except Misfit as misfit:
            raise TrpoError(f"policy.log_prob was given {misfit}.") from None
        inputs, starts = self.by_name(arrays), self.tensor(begins)[:, None]
        samples = self.distribution.to_samples(list(map(self.tensor, taken)))
        if self.action_size:
            previous = self.distribution.to_features(samples, self.log_std).roll(1, 0).masked_fill(starts, 0)
            inputs[PREVIOUS_ACTION] = previous.index_fill(0, starts.new_zeros(1, dtype=torch.int64), 0)
        described, _ = self(inputs, None if masks is None else self.tensor(masks), None, starts)
        log_probs = self.distribution.log_prob(described, samples).to(self.log_std.dtype)
        return log_probs if is_batch else log_probs[0]

    def tensor(self, array: np.ndarray) -> Tensor:
        like = self.log_std
        return torch.from_numpy(array) if like.is_cpu else torch.from_numpy(array).to(like.device)

    def by_name(self, arrays: Sequence[np.ndarray]) -> dict[str, Tensor]:
        return {leaf.name: self.tensor(arrays[index]) for index, leaf in enumerate(self.observation_layout.leaves)}

    def to_plain(self) -> dict[str, Any]:
        """Tensors and plain data, with the spaces, so that it loads without the env."""
        return {
            "observation_space": space_to_plain(self.observation_space),
            "action_space": space_to_plain(self.action_space),
            "config": to_plain(self.config),
            "masked": self.masked,
            "deterministic": self.deterministic,
            "weights": {name: tensor.cpu() for name, tensor in self.state_dict().items()},
        }

    def save(self, path: str | os.PathLike[str], **notes: Any) -> None:
        """Write the file that `trpo.load` and `init_from` read."""
        save_contents(Path(path).expanduser(), {"policy": self.to_plain(), **notes})

    def check_fits(self, observations: Layout, actions: Layout) -> None:
        """Refuse an env whose spaces the policy was not made for. The bounds of observations may differ."""
        for role, own, theirs in (
            ("observation", self.observation_layout, observations),
            ("action", self.action_layout, actions),
        ):
            same = len(own.leaves) == len(theirs.leaves) and all(
                (a.path, a.shape, a.kind) == (b.path, b.shape, b.kind)
                and (a.space == b.space or (role == "observation" and a.kind != "choices"))
                for a, b in zip(own.leaves, theirs.leaves, strict=True)
            )
            if not same:
                raise TrpoError(
                    f"The policy was made for the {role} space {own.space}, but the env has {theirs.space}."
                )


class Player:
    """Plays a policy in one env, or in a batch of them."""

    def __init__(self, policy: Policy, deterministic: bool | None = None) -> None:
        self.policy, self.deterministic = policy, policy.deterministic if deterministic is None else deterministic
        self._memory: Tensor | None = None

    def reset(self, ended: Any = None) -> None:
        """Call when an episode begins. For a batch, `ended` marks the envs in which one does; the default is all."""
        self._memory = None if ended is None or self._memory is None else self.policy.forget(self._memory, ended)

    def act(self, observation: Any, mask: Any = None) -> Any:
        """As `Policy.act`."""
        policy = self.policy
        try:
            arrays, is_batch = read(policy.observation_layout, observation)
            masks = read_masks(policy.action_layout, mask, observation, len(arrays[0]) if is_batch else None)
            if masks is None and policy.masked:
                raise Misfit("no action mask, and the policy was trained with masks. Pass the legal actions as mask=")
            if self._memory is not None and len(self._memory) != len(arrays[0]):
                raise Misfit(
                    f"{len(arrays[0])} observations, but remembers {len(self._memory)} envs. Call reset() first"
                )
        except Misfit as misfit:
            raise TrpoError(f"act was given {misfit}.") from None
        actions = [action.numpy(force=True) for action in self.decide(policy.by_name(arrays), masks)]
        return policy.action_layout.nest(actions) if is_batch else policy.action_layout.members(actions)[0]

    def decide(self, observations: Observations, masks: np.ndarray | Tensor | None) -> list[Tensor]:
        """`act` for a batch that is already laid out, checked and on the policy's device, such as that of `Envs`."""
        policy = self.policy
        with torch.inference_mode():
            noise = None if self.deterministic else policy.noise(len(next(iter(observations.values()))))
            mask = None if masks is None else torch.as_tensor(masks, device=policy.log_std.device)
            _, actions, memory = policy.decide(observations, mask, noise, self._memory)
        self._memory = memory if policy.memory_size else None
        return actions
