from functools import partial

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium.spaces import Box

import trpo
from tests.support import last_update
from trpo.experience.boldness import response

SETTINGS = {"num_envs": 4, "batch_steps": 512, "total_steps": 100_000, "critic": {"epochs": 1}}


class Body(gym.Env):
    """Its speed closes `quickness` of the gap to the push at each step. A second reading is only noise."""

    observation_space, action_space = Box(-9, 9, (2,), np.float64), Box(-4, 4, (1,))

    def __init__(self, quickness, pay=lambda speed: speed):
        self.quickness, self.pay, self.pushes = quickness, pay, []

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.speed = 0.0
        return np.zeros(2), {}

    def step(self, action):
        self.pushes.append(float(action[0]))
        self.speed += self.quickness * (self.pushes[-1] - self.speed)
        return np.array([self.speed, self.np_random.normal()]), float(self.pay(self.speed)), False, False, {}

    def repeats(self):
        """How much each of its latest pushes is like the one before."""
        return np.corrcoef(self.pushes[-128:-1], self.pushes[-127:])[0, 1]


def test_the_response_is_the_share_of_variance_that_a_push_explains():
    push, other, idle = torch.randn(3, 20_000, 1, generator=torch.Generator().manual_seed(0))
    readings = [1000 + 5 * (push + 2 * other), torch.ones(20_000, 2, 2)]
    assert response([push], readings) == pytest.approx(1 / 5, abs=0.01)
    assert response([push, idle], readings) == pytest.approx(1 / 10, abs=0.01)


@pytest.mark.filterwarnings("ignore:No episode has ended")
@pytest.mark.parametrize(
    ("task", "settings", "is_strong", "is_held"),
    [
        (partial(Body, 0.5), {}, False, False),
        (partial(Body, 0.01), {}, True, True),
        (partial(Body, 0.5, lambda speed: speed > 1.5), {}, True, True),
        (partial(Body, 0.5), {"policy": {"std": 1}, "noise_hold": 3}, True, True),
        (partial(Body, 0.01), {"noise_hold": 1}, True, False),
    ],
    ids=["quick", "sluggish", "rare reward", "own noise", "own hold"],
)
def test_the_second_batch_is_bold_only_where_the_task_needs_it(task, settings, is_strong, is_held):
    updates = trpo.iterate(task, **SETTINGS | settings)
    _, second = next(updates), next(updates)
    assert second.metrics["policy/std"] == pytest.approx(1 if is_strong else 0.35, rel=0.15)
    assert np.mean(second.call_envs("repeats")) == pytest.approx(2 / 3 * is_held, abs=0.2)


@pytest.mark.filterwarnings("ignore:No episode has ended")
def test_the_verdict_survives_a_resume():
    settings = SETTINGS | {"total_steps": 512, "eval": {"episodes": 0}, "progress": False, "run_dir": "run"}
    trpo.train(partial(Body, 0.01), **settings)
    repeats = []

    def note(update):
        repeats.extend(update.call_envs("repeats"))
        raise KeyError

    with pytest.raises(KeyError):
        trpo.train(partial(Body, 0.01), **settings | {"total_steps": 100_000}, on_update=note)
    assert np.mean(repeats) > 0.45


def test_a_task_without_readings_is_explored_boldly():
    def blind():
        return gym.wrappers.TransformObservation(Body(0.5), lambda seen: int(seen[0] > 0), gym.spaces.Discrete(2))

    assert last_update(blind, total_steps=128).state["is_bold"]
