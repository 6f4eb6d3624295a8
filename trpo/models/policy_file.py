"""Reading what `Policy.save` wrote."""

import os
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch

from trpo.errors import TrpoError
from trpo.models.policy import Policy
from trpo.settings.hydra_text import hydra_text
from trpo.settings.plain import python_objects
from trpo.settings.schema import PolicyConfig, parse, to_plain
from trpo.settings.seeding import isolated
from trpo.storage import pretrained
from trpo.storage.files import load_contents
from trpo.storage.layout import CHECKPOINT, POLICY
from trpo.storage.spaces import space_from_plain

_STRUCTURE = ["hidden", "convolutions", "pad_images", "network", "memory", "previous_action"]


def policy_path(path: str | os.PathLike[str]) -> Path:
    """The file itself, the latest policy in a run folder, or the file of `pretrained:Name`."""
    if (name := pretrained.name_in(path)) is not None:
        return pretrained.file_of(name)
    path = Path(path).expanduser()
    if not path.is_dir():
        return path
    for name in (POLICY, CHECKPOINT):
        if (path / name).exists():
            return path / name
    raise TrpoError(f"{path} holds no {POLICY}. Is it a run folder?")


def load(
    path: str | os.PathLike[str], network: str | type | None = None, kwargs: dict[str, Any] | None = None
) -> Policy:
    """The policy in a run folder, or in its policy.pt, best.pt or checkpoint.pt, or one such as `pretrained:Hopper`.

    A network class of your own is imported by its name. Pass it as `network` if that cannot be done,
    and its arguments as `kwargs` if they were not plain data.
    """
    file = policy_path(path)
    plain = load_contents(file)["policy"]
    try:
        config = parse(PolicyConfig, plain["config"], "policy.")
        observation_space, action_space = (
            space_from_plain(plain[f"{role}_space"]) for role in ("observation", "action")
        )
        weights, masked, deterministic = plain["weights"], plain["masked"], plain["deterministic"]
    except (LookupError, TypeError, ValueError, AttributeError):
        raise TrpoError(f"{file} is damaged, or was not written by trpo.") from None
    if kwargs is None and (lost := python_objects(config.kwargs)):
        raise TrpoError(f"{file} was trained with {lost[0]} in policy.kwargs. In Python, use load(path, kwargs=).")
    config = replace(config, network=network or config.network, kwargs=config.kwargs if kwargs is None else kwargs)
    try:
        with isolated(0):
            policy = Policy(observation_space, action_space, config)
    except TrpoError as error:
        raise TrpoError(
            f"{file} needs the network {config.network}. {error} In Python, use load(path, network=)."
        ) from None
    policy.masked, policy.deterministic = masked, deterministic
    _set_weights(policy, weights, file)
    return policy


def as_policy(given: Policy | str, config: PolicyConfig) -> Policy:
    """What `init_from` names."""
    return given if isinstance(given, Policy) else load(given, config.network, config.kwargs)


def start_from(trained: Policy, policy: Policy) -> None:
    """Give a new policy the weights and normalisers of a trained one. It keeps its own exploration noise."""
    trained.check_fits(policy.observation_layout, policy.action_layout)
    shapes, own_shapes = (
        {name: tensor.shape for name, tensor in each.state_dict().items()} for each in (trained, policy)
    )
    names = ["action_scale"] + ["activation"] * (policy.config.network is None) + _STRUCTURE * (shapes != own_shapes)
    if differing := [name for name in names if getattr(trained.config, name) != getattr(policy.config, name)]:
        settings = " ".join(f"policy.{name}={hydra_text(to_plain(trained.config)[name])}" for name in differing)
        raise TrpoError(f"The policy in init_from has {settings}. Set the same.")
    _set_weights(policy, trained.state_dict(), "init_from")
    policy.set_std(policy.config.std)


def _set_weights(policy: Policy, weights: dict[str, torch.Tensor], file: object) -> None:
    try:
        policy.load_state_dict(weights)
    except RuntimeError as error:
        detail = str(error).splitlines()[1].strip()
        raise TrpoError(
            f"The weights in {file} are for another policy.hidden, policy.memory or policy.network: {detail}"
        ) from None
