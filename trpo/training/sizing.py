"""Settings that follow the task, and so are known only once its envs are open. What the user set stays as it is."""

import math
from dataclasses import replace
from functools import partial, reduce
from typing import Any

from gymnasium import Space

from trpo.envs.source import EnvSource
from trpo.envs.spaces import Layout, image_shape, select
from trpo.models.layers import multiplications
from trpo.settings.schema import Config, NetworkConfig

_STEPS_PER_ENV = 24
"""With fewer, advantages are little more than the critic's guess."""
_USUAL_BATCH, _USUAL_RUN = 2048, 1e6
_FEW_DIMENSIONS = 3
"""The KL is a sum over action dimensions, so past this many its bound grows."""
_LARGEST_KL = 0.1
_FEWEST_UPDATES = 100
_LONG_EPISODE = 2000
_WIDE_GROWTH = 3
"""From a batch this many times the usual, and of as short stretches, the update is of another kind."""
_CRITIC_STEPS, _CRITIC_RATE, _USUAL_WIDTH = 96, 6e-3, 64
_CHEAP_IMAGE = 150_000
"""Multiplications for an observation, up to which a network gets the same effort as one without images."""
_FEWEST_FISHER_ROWS, _FEWEST_EPOCHS = 200, 2


def _for_the_task(config: Config, envs: int, actions: Layout, has_images: bool) -> dict[str, Any]:
    """In place of plain defaults only: a preset knows its task better."""
    continuous = sum(leaf.size for leaf in actions.leaves if leaf.kind != "choices")
    has_schedule = continuous and config.policy.final_std is not None

    # A longer run goes half into more updates and half into better ones. Choices harden on too small a batch.
    doublings = round(math.log2(config.total_steps / _USUAL_RUN) / 2)
    batch = round(_USUAL_BATCH * 2 ** min(max(doublings, -1 if continuous else 0), 0 if has_images else 2))
    wanted = {
        "batch_steps": batch if batch >= envs * _STEPS_PER_ENV else _USUAL_BATCH,
        "algo.max_kl": round(min(config.algo.max_kl * max(continuous / _FEW_DIMENSIONS, 1) ** 0.5, _LARGEST_KL), 3),
        "adapt_noise": not has_schedule or all(name in config.unsaid for name in ("policy.std", "policy.final_std")),
    }
    return {name: value for name, value in wanted.items() if name in config.untuned}


def _for_little_noise(config: Config) -> dict[str, Any]:
    """A small `policy.std` must not rise to the usual final one."""
    return {"policy.final_std": config.policy.final_std and min(config.policy.final_std, config.policy.std / 2)}


def _for_many_envs(config: Config, envs: int, has_images: bool) -> dict[str, Any]:
    """A larger batch knows its gradient better, so it can take a longer step."""
    if envs * _STEPS_PER_ENV <= _USUAL_BATCH:
        return {}
    batch = max(envs * _STEPS_PER_ENV, config.batch_steps) if "batch_steps" in config.unsaid else config.batch_steps
    growth, max_kl = max(min(batch, envs * _STEPS_PER_ENV) / _USUAL_BATCH, 1), config.algo.max_kl
    updates = min(-(-config.total_steps // config.batch_steps), _FEWEST_UPDATES)
    return {
        "batch_steps": batch,
        "total_steps": max(config.total_steps, updates * batch),
        "algo.max_kl": max(max_kl, round(min(max_kl * growth**0.5, _LARGEST_KL), 3)),
        "algo.minibatch": round(config.algo.minibatch * growth),
        "noise_hold": config.noise_hold or 1,  # held noise biases the gradient, and many envs explore enough without
    } | (_for_a_wide_batch(config, batch, has_images) if growth >= _WIDE_GROWTH else {})


def _for_a_wide_batch(config: Config, batch: int, has_images: bool) -> dict[str, Any]:
    """Updates are few and their data is plenty, so the critic must keep up, and variance matters less than bias."""
    policy, critic = config.policy, config.critic
    minibatch = max(critic.minibatch, _FEWEST_EPOCHS * batch // _CRITIC_STEPS)
    minibatch = minibatch if "critic.minibatch" in config.unsaid else critic.minibatch
    rate = _CRITIC_RATE * (_USUAL_WIDTH / max([_USUAL_WIDTH, *critic.hidden])) ** 0.5
    is_plain_mlp = critic.network is None and not policy.memory and not has_images
    return {
        "gae_lambda": max(config.gae_lambda, 0.95),
        "past_batches": 0,
        "algo.fisher_fraction": min(config.algo.fisher_fraction, max(round(_USUAL_BATCH / batch, 1), 0.1)),
        "critic.gae_lambda": 1.0,
        "critic.lr": max(critic.lr, round(rate, 4)) if is_plain_mlp else critic.lr,
        "critic.epochs": min(critic.epochs, max(round(_CRITIC_STEPS * minibatch / batch), _FEWEST_EPOCHS)),
        "critic.minibatch": minibatch,
    }


def _effort(space: Space, network: NetworkConfig, group: str) -> float:
    """The share of the usual work that a network gets. One of the user's is taken to cost what the built-in would."""
    leaves = Layout(select(space, network.observations, f"{group}.observations"), "observation").leaves
    cost = sum(multiplications(image_shape(leaf.shape), network) for leaf in leaves if leaf.kind == "image")
    return (_CHEAP_IMAGE / max(cost, _CHEAP_IMAGE)) ** 0.5


def _for_costly_networks(config: Config, space: Space) -> dict[str, Any]:
    """The Fisher's products and the critic's passes are most of an update, and the part that can best be spared."""
    fraction = max(_effort(space, config.policy, "policy"), 0.1, _FEWEST_FISHER_ROWS / config.batch_steps)
    epochs = max(round(config.critic.epochs * _effort(space, config.critic, "critic")), _FEWEST_EPOCHS)
    return {
        "algo.fisher_fraction": min(config.algo.fisher_fraction, round(fraction, 1)),
        "critic.epochs": min(config.critic.epochs, epochs),
    }


def chosen_settings(config: Config, envs: int, space: Space, actions: Layout) -> dict[str, Any]:
    """Those that are to change for that many envs over all workers and their spaces, by their dotted names."""
    has_images = any(leaf.kind == "image" for leaf in Layout(space, "observation").leaves)
    rules = (
        partial(_for_the_task, envs=envs, actions=actions, has_images=has_images),
        _for_little_noise,
        partial(_for_many_envs, envs=envs, has_images=has_images),
        partial(_for_costly_networks, space=space),
    )
    chosen: dict[str, Any] = {}
    for rule in rules:
        so_far = with_settings(config, chosen)
        chosen |= _changes(so_far, rule(so_far))
    return chosen


def _changes(config: Config, wanted: dict[str, Any]) -> dict[str, Any]:
    return {
        name: value
        for name, value in wanted.items()
        if name in config.unsaid and value != reduce(getattr, name.split("."), config)
    }


def updates_in_a_long_episode(config: Config, envs: int) -> int:
    """0 unless the envs are many."""
    return -(-_LONG_EPISODE * envs // config.batch_steps) if envs * _STEPS_PER_ENV > _USUAL_BATCH else 0


def as_the_env_would_have(config: Config, source: EnvSource, workers: int) -> Config:
    """Known before it is opened: a factory's own number of envs, and what a simulator's policy is meant to see."""
    usual = {"num_envs": max(min(config.num_envs, config.batch_steps), workers)} | source.usual_settings(workers)
    return with_settings(config, _changes(config, usual))


def with_settings(config: Config, chosen: dict[str, Any]) -> Config:
    for name, value in chosen.items():
        group, _, key = name.rpartition(".")
        change = {group: replace(getattr(config, group), **{key: value})} if group else {key: value}
        config = replace(config, **change)
    return config
