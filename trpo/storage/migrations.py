"""Every change to what a run stores, so that the files of each release stay readable."""

import copy
import os
import re
from collections.abc import Callable, Mapping
from numbers import Real
from typing import Any

from trpo.settings.names import name_of
from trpo.settings.schema import Config, Settings

FORMAT_VERSION = 2

ADDED_SETTINGS: dict[str, Any] = {
    "past_batches": 0,
    "noise_hold": 1.0,
    "normaliser_min_std": 0.0,
    "critic.gae_lambda": None,
    "critic.weight_decay": 0.0,
    # With version 2:
    "like": None,
    "on_update": None,
    "algo.clip": 0.2,
    "algo.epochs": 10,
    "algo.minibatch": 64,
    "algo.max_grad_norm": 0.5,
    "algo.kwargs": {},
    "policy.observations": None,
    "critic.observations": None,
    "policy.pad_images": False,
    "critic.pad_images": False,
    "policy.convolutions": None,
    "critic.convolutions": None,
    "policy.action_scale": None,
    "policy.memory": 0,
    "policy.previous_action": True,
    "sequence_steps": 16,
    "limits": {},
    "adapt_noise": False,
    "stagger": False,
    "eval.deterministic": True,
    "eval.env_kwargs": {},
}
"""Each setting that an older run may lack, with the value nearest to how that run went. It need not be the default."""


def complete_settings(stored: Mapping[str, Any]) -> dict[str, Any]:
    """Stored settings, with those added since. A group that is absent or damaged stays so."""
    settings = copy.deepcopy(dict(stored))
    for name, value in ADDED_SETTINGS.items():
        group_name, _, key = name.rpartition(".")
        group = settings.get(group_name) if group_name else settings
        if isinstance(group, dict):
            group.setdefault(key, copy.copy(value))
    return settings


def version_1_settings(config: Config, stored_id: str) -> dict[str, Any]:
    """Settings as version 1 stored them, to compare with what it stored: it kept less of tuples, arrays and code."""
    settings: dict[str, Any] = _as_version_1(config)
    if hasattr(type(config.env.id), "unwrapped"):  # an env that is already made
        settings["env"]["id"] = re.sub(r" #\w+>$", ">", stored_id)
    return settings


def _as_version_1(value: Any, is_argument: bool = False) -> Any:
    if value is None or type(value) in (bool, int, float, str):
        return value
    if isinstance(value, Settings):
        return {name: _as_version_1(getattr(value, name), name == "kwargs") for name in value.names()}
    if isinstance(value, Mapping):
        return {
            str(key) if isinstance(key, tuple) else _as_version_1(key): f"<{name_of(item)}>"
            if is_argument and callable(item)
            else _as_version_1(item)
            for key, item in value.items()
        }
    if isinstance(value, list | tuple):
        return list(map(_as_version_1, value))
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(value, Real) and hasattr(value, "item"):
        return value.item()
    if hasattr(value, "tolist") and not isinstance(value, type):
        return f"<array {value.tolist()!s:.1000}>"
    return name_of(value)


def _from_version_1(contents: dict[str, Any]) -> None:
    """Its critic shared the policy's normaliser, its images were scaled by their bounds, and it had no memory."""
    # Only now, since the report reads settings through this module and starts without torch.
    import torch

    from trpo.envs.spaces import Layout, image_shape
    from trpo.storage.spaces import space_from_plain

    policy = contents["policy"]
    observations = Layout(space_from_plain(policy["observation_space"]), "observation")
    images = [leaf for leaf in observations.leaves if leaf.kind == "image"]
    normaliser = _under("encoder.normaliser.", policy["weights"])
    scale = normaliser["scale"] = normaliser.pop("inverse_std")
    encoder = _in_windows("network.encoder.normaliser.", **normaliser)
    for number, leaf in enumerate(images):
        low = scale.new_full(image_shape(leaf.shape)[:1], float(leaf.space.low.min()))
        span = (float(leaf.space.high.max()) - low).where(low != float(leaf.space.high.max()), 1)
        prefix, rows = f"network.encoder.image_normalisers.{number}.", scale.new_tensor(1e15)  # so it never moves
        encoder |= _in_windows(prefix, rows, low, span**2, scale=1 / span, shift=-low / span)

    body = _under("actor.network.network." if images else "actor.network.", policy["weights"])
    if policy["config"]["network"] is None:
        body = {name.replace("mlp.", "core."): tensor for name, tensor in body.items()}
    log_std = torch.cat([torch.empty(0), *_under("actor.distributions.", policy["weights"]).values()])
    weights = {"log_std": log_std, **encoder, **{f"network.body.{name}": tensor for name, tensor in body.items()}}
    policy.update(weights=weights, deterministic=True)

    if state := contents.get("learner"):
        critic, velocity, past = state["critic"], state.pop("velocity"), state.get("past") or {}
        targets = critic.pop("targets")
        critic["buffers"] = encoder | _in_windows("targets.", targets["rows"], targets["mean"], targets["variance"])
        has_velocity = contents["settings"]["algo"]["name"] not in ("trpo", "npg")
        state.update(policy=weights, rule=velocity if has_velocity else None, stopped_under=None)
        mask_width = Layout(space_from_plain(policy["action_space"]), "action").mask_width
        states = _raw_states(past["sample"], observations, normaliser, mask_width) if past else None
        state["past"] = {"states": states, "batches_seen": past.get("batches_seen", 0)}


def _under(prefix: str, tensors: dict[str, Any]) -> dict[str, Any]:
    return {name.removeprefix(prefix): tensor for name, tensor in tensors.items() if name.startswith(prefix)}


def _in_windows(prefix: str, rows: Any, mean: Any, variance: Any, **others: Any) -> dict[str, Any]:
    """Version 1's moments, as the older of two windows."""
    windows = {
        "window_rows": rows.new_tensor([rows, 0]),
        "means": mean.repeat(2, 1),
        "variances": variance.repeat(2, 1),
    }
    return {prefix + name: tensor for name, tensor in {"rows": rows, **windows, **others}.items()}


def _raw_states(sample: dict[str, Any], layout: Any, normaliser: dict[str, Any], mask_width: int) -> dict[str, Any]:
    """Version 1 kept past states as the network read them: standardised readings and one-hot choices, then images."""
    import torch

    rows, features, scale, mean = len(sample["targets"]), sample["features"], normaliser["scale"], normaliser["mean"]
    widths = [len(scale), *layout.counts.tolist()]
    standardised, *one_hots = (features.pop(0) if sum(widths) else torch.empty(rows, 0)).split(widths, dim=1)
    readings, observations = (standardised / scale + mean).where(scale > 0, mean), {}
    for leaf in layout.leaves:
        if leaf.kind == "readings":
            raw, readings = readings[:, : leaf.size], readings[:, leaf.size :]
        elif leaf.kind == "choices":
            raw = torch.stack([one_hots.pop(0).argmax(1) + start for start in leaf.starts.tolist()], dim=1)
        else:
            raw = features.pop(0)
        observations[leaf.name] = raw.reshape(1, rows, *leaf.shape)
    masks = torch.ones(rows, mask_width, dtype=torch.bool) if sample["masks"] is None else sample["masks"]
    everywhere, no_memory = torch.ones(1, rows, dtype=torch.bool), torch.empty(1, rows, 0)
    flags = dict.fromkeys(["first", "valid"], everywhere) | dict.fromkeys(["memory", "critic_memory"], no_memory)
    return {"observations": observations, "masks": masks[None], **flags}


_UPGRADES: dict[int, Callable[[dict[str, Any]], None]] = {1: _from_version_1}
"""For each past version, what changes the contents of its files into those of the next."""


def upgrade(contents: dict[str, Any]) -> None:
    """Brings a policy or a checkpoint up to date. Its "version" still tells which release wrote it."""
    policy = contents["policy"]
    policy["config"] = complete_settings({"policy": policy["config"]})["policy"]
    if "settings" in contents:
        contents["settings"] = complete_settings(contents["settings"])
    for version in range(contents["version"], FORMAT_VERSION):
        _UPGRADES[version](contents)
