"""Settings that follow the envs, and so are known only once those are open. What the user set stays as it is."""

from dataclasses import replace
from functools import reduce
from typing import Any

from trpo.envs.source import EnvSource
from trpo.settings.schema import Config

_STEPS_PER_ENV = 24
"""With fewer, advantages are little more than the critic's guess."""
_USUAL_BATCH = 2048
_LARGEST_KL = 0.1
_FEWEST_UPDATES = 100


def _for_many_envs(config: Config, envs: int) -> dict[str, Any]:
    """A larger batch knows its gradient better, so it can take a longer step, and the critic fewer and larger ones."""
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
        "critic.minibatch": round(config.critic.minibatch * growth),
    }


def chosen_settings(config: Config, envs: int) -> dict[str, Any]:
    """Those that are to change for that many envs over all workers, by their dotted names."""
    return {
        name: value
        for name, value in _for_many_envs(config, envs).items()
        if name in config.unsaid and value != reduce(getattr, name.split("."), config)
    }


def as_the_env_would_have(config: Config, source: EnvSource, workers: int) -> Config:
    """Known before it is opened: a factory's own number of envs, and what a simulator's policy is meant to see."""
    usual = source.usual_settings(workers)
    return with_settings(config, {name: value for name, value in usual.items() if name in config.unsaid})


def with_settings(config: Config, chosen: dict[str, Any]) -> Config:
    for name, value in chosen.items():
        group, _, key = name.rpartition(".")
        change = {group: replace(getattr(config, group), **{key: value})} if group else {key: value}
        config = replace(config, **change)
    return config
