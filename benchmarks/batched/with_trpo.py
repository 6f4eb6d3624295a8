"""Our side: the defaults, with the peer's networks."""

from collections.abc import Callable
from functools import partial

import numpy as np
import torch

import trpo
from batched.work import STEPS_PER_ENV, Curve, Work, now
from trpo.envs.source import EnvSource
from trpo.experience.batch import make_batch
from trpo.experience.rollout import Collector
from trpo.experience.tally import Scorekeeper
from trpo.rules.chunks import reuse_freed_memory
from trpo.settings.request import load_config
from trpo.training.loop import Update
from trpo.training.state import State


def _acting(update: Update, device: str) -> Callable:
    player = update.policy.to(device).player()
    return lambda shown: player.decide({"observation": shown}, None)[0]


def train(work: Work, **settings) -> Curve:
    network = {"hidden": work.hidden, "activation": "elu"}
    updates = trpo.iterate(
        partial(work.task, device=work.device),
        num_envs=work.envs,
        total_steps=work.updates * STEPS_PER_ENV * work.envs,
        seed=work.seed,
        policy=network | settings.pop("policy", {}),
        critic=network | settings.pop("critic", {}),
        **settings,
    )
    curve = Curve(work)
    for update in updates:
        curve.note(update.metrics["step"] // (STEPS_PER_ENV * work.envs), partial(_acting, update, work.device))
    return curve


def collect(work: Work) -> dict[str, list[float]]:
    """The seconds of each rollout: of acting alone, and with the values and advantages that the peer's include."""
    network = {"hidden": work.hidden, "activation": "elu"}
    config = load_config(partial(work.task, device=work.device), {"policy": network, "critic": network})
    with EnvSource.find(config.env).open(work.envs) as envs:
        envs.reset([work.seed])
        state = State(config, envs, envs.device, 1)
        for model in state.policy, state.critic:  # or they would compute on zeros, which is quicker
            model.network.encoder.normalise_by(envs.shown)
        collector, scorekeeper, times = Collector(state.policy, envs), Scorekeeper(envs), [now(work.device)]
        no_memory = torch.zeros(work.envs, 0, device=work.device)
        reuse_freed_memory()
        for _ in range(work.updates):
            scorekeeper.tally(rollout := collector.collect(STEPS_PER_ENV * work.envs))
            times.append(now(work.device))
            make_batch(rollout, state.critic, no_memory, config, state.critic_chunking.rows)
            times.append(now(work.device))
    return {"acting": np.diff(times)[::2].tolist(), "whole": np.diff(times[::2]).tolist()}
