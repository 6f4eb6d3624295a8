"""A run, by trpo."""

from collections.abc import Callable, Iterator
from functools import partial

import gymnasium as gym
import zoo

from scoring import pools, shipped
from scoring.plan import MEMORY_STEPS, MEMORY_WIDTH, OUR_PPO, OUR_SUITE, Run
from trpo import iterate
from trpo.settings.request import load_config
from trpo.settings.schema import to_plain
from trpo.training.loop import Update


def _call(run: Run) -> tuple[object, dict]:
    """An id would bring its preset, and a callable has none."""
    if run.side == OUR_PPO:
        return partial(gym.make, run.env, disable_env_checker=True), zoo.trpo_ppo_settings(run.env)
    if run.side == OUR_SUITE:
        return run.env, {"env": {"backend": "envpool"}}
    if run.env in MEMORY_STEPS:
        return partial(gym.make, run.env, disable_env_checker=True), {"policy": {"memory": MEMORY_WIDTH}}
    return run.env if run.tuned else partial(gym.make, run.env), {}


def settings(run: Run) -> dict:
    return to_plain(load_config(*_call(run))) | {"env": run.env}


def _start(update: Update) -> Callable:
    player = update.policy.player()
    return lambda observation, info: player.act(observation, mask=info.get("action_mask"))


def _start_on_a_pool(update: Update) -> Callable:
    return lambda observations: update.policy.act(observations, mask=pools.mask_in(observations))


def train(run: Run) -> Iterator[tuple[int, Callable]]:
    task, chosen = _call(run)
    start = _start_on_a_pool if run.side == OUR_SUITE else _start
    for update in iterate(task, **chosen, total_steps=run.steps, seed=run.seed):
        yield update.metrics["step"], partial(start, update)
    if shipped.is_shipped(run):
        shipped.ship(run.env, update.policy)
