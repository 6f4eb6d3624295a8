"""The suite's tasks on envpool: how every side is scored on them, and random play."""

from collections.abc import Callable, Iterator
from typing import Any

import envpool
import numpy as np

from scoring.plan import SUITE_EPISODES, Run

MASK = "action_mask"


def make(task: str, count: int, seed: int) -> Any:
    return envpool.make_gymnasium(task, num_envs=count, num_threads=1, seed=seed)


def mask_in(observations: Any) -> np.ndarray | None:
    """An episode's last mask may be empty, and what is done then is ignored."""
    if not (isinstance(observations, dict) and MASK in observations):
        return None
    masks = observations[MASK].astype(bool)
    return masks | ~masks.any(axis=1, keepdims=True)


def evaluate(task: str, seed: int, act: Callable) -> float:
    """The mean return of each env's first episode. `act` takes and gives a row for each env."""
    pool = make(task, SUITE_EPISODES, seed)
    observations, _ = pool.reset()
    returns, playing = np.zeros(SUITE_EPISODES), np.ones(SUITE_EPISODES, bool)
    while playing.any():
        observations, rewards, terminated, truncated, _ = pool.step(act(observations))
        returns += rewards * playing
        playing &= ~(terminated | truncated)
    pool.close()
    return float(returns.mean())


def settings(run: Run) -> dict:
    return {}


def train(run: Run) -> Iterator[tuple[int, Callable]]:
    """Random play has nothing to learn."""
    space = envpool.make_spec(run.env).gymnasium_action_space
    space.seed(run.seed)

    def act(observations: Any) -> np.ndarray:
        if (masks := mask_in(observations)) is None:
            return np.stack([space.sample() for _ in range(SUITE_EPISODES)])
        return np.stack([space.sample(mask.astype(np.int8)) for mask in masks])

    yield run.steps, lambda: act
