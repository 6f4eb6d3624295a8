from functools import partial

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv

import trpo
from trpo.envs.pool import Pool
from trpo.envs.vector import Vector

pytestmark = pytest.mark.filterwarnings("ignore:The reward never varies", "ignore:The last . policy steps")
SETTINGS = {"num_envs": 4, "batch_steps": 40, "total_steps": 520, "critic": {"epochs": 1}}


class Clock(gym.Env):
    observation_space, action_space = gym.spaces.Box(0, 99, (1,)), gym.spaces.Discrete(2)

    def __init__(self, lengths=(40,)):
        self.lengths, self.time, self.given_up = lengths, 0, []

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.given_up = [] if seed is not None else self.given_up + [self.time] * (0 < self.time < self.length)
        self.time, self.length = 0, int(self.np_random.choice(self.lengths))
        return np.zeros(1, np.float32), {}

    def step(self, action):
        self.time += 1
        return np.float32([self.time]), 1.0, bool(self.time == self.length), False, {"cost": 1.0}

    def stage(self):
        return self.time, self.given_up


def last_stages(task, **settings):
    lines = []
    for update in trpo.iterate(task, **SETTINGS | settings):
        lines.append(update.metrics)
        stages = update.call_envs("stage")
    return *zip(*stages, strict=True), lines


@pytest.mark.parametrize(
    "task",
    [
        Clock,
        *(partial(SyncVectorEnv, [Clock] * 4, autoreset_mode=mode) for mode in AutoresetMode),
        partial(AsyncVectorEnv, [Clock] * 4),
    ],
)
def test_envs_in_step_are_spread_once_and_no_cut_episode_is_counted(task):
    times, given_up, lines = last_stages(task, limits={"cost": 50})
    assert given_up == ([], [10], [20], [30])
    assert len({time % 40 // 10 for time in times}) >= 3
    assert {(line["episode/return"], line["cost/cost"]) for line in lines if line["episode/count"]} == {(40, 40)}
    assert lines[-1]["cost_estimate/cost"] == pytest.approx(40)


@pytest.mark.parametrize(
    ("task", "settings"),
    [(Clock, {"stagger": False}), (partial(Clock, [7]), {}), (partial(Clock, range(30, 60)), {})],
    ids=["off", "short", "uneven"],
)
def test_other_episodes_are_left_whole(task, settings):
    assert last_stages(task, **settings)[1] == ([],) * 4


def test_a_vector_env_that_cannot_reset_a_few_is_told_the_way_out():
    class AllOrNone(SyncVectorEnv):
        def reset(self, *, seed=None, options=None):
            assert options is None, "no options here"
            return super().reset(seed=seed)

    with pytest.raises(trpo.TrpoError, match=r"(?s)no options here.*stagger=false"):
        last_stages(partial(AllOrNone, [Clock] * 4))
    assert last_stages(partial(AllOrNone, [Clock] * 4), stagger=False)[1] == ([],) * 4


def test_a_pool_restarts_just_the_chosen_envs():
    pytest.importorskip("envpool")
    restarted, plain = (Vector(Pool("CartpoleSwingup-v1", 4, 1, {}, None)) for _ in range(2))
    for envs in (restarted, plain):
        envs.reset([0] * 4)
        for _ in range(20):
            envs.step([np.ones((4, 1))])
    assert restarted.restart([1, 3])
    positions = restarted.observations[0][:, 0]
    assert (abs(positions) < 0.05).tolist() == [False, True, False, True]
    assert (restarted.observations[0][::2] == plain.observations[0][::2]).all()
