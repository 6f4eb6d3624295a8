"""All that outlives an update. Every worker has one of these, with the same policy and critic after each update."""

import copy
from typing import Any

import torch
from gymnasium import Space
from gymnasium.spaces import Dict
from torch import Tensor

from trpo.envs.contract import Envs
from trpo.envs.spaces import readable, select
from trpo.errors import TrpoError
from trpo.experience.batch import States
from trpo.experience.past import Past
from trpo.experience.trees import to_device
from trpo.models.critic import Critic
from trpo.models.policy import Policy
from trpo.optim import get_params
from trpo.rules.choice import make_rule
from trpo.rules.chunks import check_batch_fits, plan_chunks
from trpo.rules.critic_fit import CriticFit
from trpo.settings.schema import Config
from trpo.settings.seeding import Stream, isolated
from trpo.team.processes import ranks_here
from trpo.training.budget import Budget
from trpo.training.devices import acting_device
from trpo.training.schedules import first_noise_share

Snapshot = dict[str, Any]
"""Tensors and plain data, as a checkpoint holds them, but on any device."""

_WORTH_SHARING = 1e8
"""Steps of a batch times weights of the policy. Below this, some forty meetings cost more than they save."""


def is_over(snapshot: Snapshot, config: Config) -> bool:
    return bool(snapshot["steps"] >= config.total_steps or snapshot["stopped_under"] == config.total_steps)


def observed_by_either(config: Config, space: Space) -> Space:
    """The part of an env's observations that the policy or the critic sees."""
    policy, critic = config.policy.observations, config.critic.observations
    by_policy = select(space, policy, "policy.observations")
    by_critic = readable(space) if critic is None else select(space, critic, "critic.observations")
    if not (isinstance(by_policy, Dict) and isinstance(by_critic, Dict)):
        return space
    return space if policy is None else Dict({**by_critic.spaces, **by_policy.spaces})


class State:
    def __init__(self, config: Config, envs: Envs, device: torch.device, ranks: int) -> None:
        self.device, space = device, envs.observation_layout.space
        with isolated(config.seed, Stream.WEIGHTS):
            self.policy = policy = Policy(space, envs.action_layout.space, config.policy)
            policy.deterministic = config.eval.deterministic
            check_batch_fits(policy, envs.observation_layout, config, ranks_here(ranks) / ranks)
            if config.algo.entropy_bonus and config.policy.final_std and not envs.action_layout.mask_width:
                raise TrpoError(
                    "algo.entropy_bonus cannot change noise that follows a schedule. Set policy.final_std=null."
                )
            seen = select(space, config.critic.observations, "critic.observations")
            self.critic = Critic(seen, config.critic, 1 + len(config.limits), config.policy.memory, policy.action_size)
            # An interrupt may catch the live policy in the middle of a step, so copies are made of this one.
            self._spare = copy.deepcopy(policy)
            self.chunking, self.critic_chunking = (
                plan_chunks(each.network, config, device.type) for each in (policy, self.critic)
            )
            self.rule = make_rule(config.algo, bool(config.limits))
            self.rule_state = self.rule.init(params := get_params(policy).to(device))
            self.acting_device = acting_device(device, envs, policy.network)
        policy.to(self.acting_device)
        self.is_shared = ranks > 1 and config.batch_steps * len(params) > _WORTH_SHARING
        """Whether each rank keeps its own rows through an update."""
        self.fit = CriticFit(self.critic.to(self.device), config.critic, self.critic_chunking.sequences)
        self.past, self.budget = Past(), Budget.blank(len(config.limits))
        self.noise_share = torch.full_like(policy.log_std, first_noise_share(config), dtype=torch.float64, device="cpu")
        self.is_bold = False
        """Whether the first batch showed that the task needs bold noise."""
        self.terminates = False
        """Whether any episode has, so far."""
        self.steps = self.updates = 0
        self.stopped_under: int | None = None
        """The `total_steps` under which a hook ended the run. With another, it may go on."""

    def snapshot(self) -> Snapshot:
        """A copy, which later updates leave alone."""
        states = self.past.states
        return {
            "steps": self.steps,
            "updates": self.updates,
            "stopped_under": self.stopped_under,
            "masked": self.policy.masked,
            "policy": {name: tensor.clone() for name, tensor in self.policy.state_dict().items()},
            "critic": self.fit.state(),
            "rule": _to_plain(self.rule_state),
            "past": {"states": states and states._asdict(), "batches_seen": self.past.batches_seen},
            "budget": self.budget._asdict(),
            "noise_share": self.noise_share,
            "is_bold": self.is_bold,
            "terminates": self.terminates,
        }

    def restore(self, snapshot: Snapshot) -> None:
        self.steps, self.updates, self.policy.masked = snapshot["steps"], snapshot["updates"], snapshot["masked"]
        self.stopped_under = snapshot["stopped_under"]
        self.policy.load_state_dict(snapshot["policy"])
        self.fit.load(snapshot["critic"])
        self.rule_state = _from_plain(to_device(snapshot["rule"], self.device), self.rule_state)
        past = to_device(snapshot["past"], self.device)
        self.past = Past(past["states"] and States(**past["states"]), past["batches_seen"])
        self.budget = self.budget._replace(**snapshot.get("budget", {}))
        self.noise_share = snapshot.get("noise_share", self.noise_share)
        self.is_bold = snapshot.get("is_bold", False)
        self.terminates = snapshot.get("terminates", True)

    def policy_at(self, snapshot: Snapshot) -> Policy:
        policy = copy.deepcopy(self._spare)
        policy.load_state_dict(snapshot["policy"])
        policy.masked = snapshot["masked"]
        return policy


def _to_plain(value: Any) -> Any:
    """A copy of a rule's state that loads without running any code."""
    if isinstance(value, Tensor):
        return value.detach().clone()
    if isinstance(value, dict):
        return {_to_plain(key): _to_plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return (list if isinstance(value, list) else tuple)(map(_to_plain, value))
    if value is None or type(value) in (bool, int, float, str):
        return value
    raise TrpoError(
        f"The rule's state holds a {type(value).__name__}, which a checkpoint cannot. "
        "Use tensors, Python numbers and text, in tuples, named tuples, lists and dicts."
    )


def _from_plain(plain: Any, like: Any) -> Any:
    """With the named tuples that the rule's first state has."""
    if isinstance(plain, dict) and isinstance(like, dict):
        return {key: _from_plain(item, like.get(key)) for key, item in plain.items()}
    if isinstance(plain, list | tuple) and isinstance(like, list | tuple) and len(plain) == len(like):
        items = list(map(_from_plain, plain, like))
        return type(like)(*items) if hasattr(like, "_fields") else type(plain)(items)
    return plain
