from functools import partial

import gymnasium as gym
import numpy as np
import pytest
import torch
import yaml
from gymnasium.spaces import Box

import trpo
from tests.support import config, last_update
from trpo import TrpoError
from trpo.training import schedules

SMALL = {"batch_steps": 256, "total_steps": 5120, "critic": {"epochs": 2}, "gamma": 0}
ONE_UPDATE = {"batch_steps": 256, "total_steps": 256, "critic": {"epochs": 1}}


class Aim(gym.Env):
    """The best action is `size` times the reading."""

    observation_space = Box(-1, 1, (1,))

    def __init__(self, space=1, size=1, clip=np.inf, pay=lambda miss: -(miss**2)):
        self.action_space = space if isinstance(space, Box) else Box(-space, space, (1,))
        self.size, self.clip, self.pay = size, clip, pay

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.target = self.np_random.uniform(-1, 1, 1).astype(np.float32)
        return self.target, {}

    def step(self, action):
        miss = np.clip(action[0], -self.clip, self.clip) / self.size - self.target[0]
        return self.target, float(self.pay(miss)), True, False, {}


def scale_found(task, **settings):
    return last_update(task, **ONE_UPDATE | settings).policy.config.action_scale


def test_wide_bounds_learn_as_tight_ones_do_and_are_named():
    tight = last_update(Aim, **SMALL).policy
    with pytest.warns(UserWarning, match=r"too wide to learn from: they reach 100 .*policy\.action_scale"):
        wide = last_update(partial(Aim, 100), **SMALL).policy
    assert trpo.evaluate(tight, Aim).mean > -0.02
    assert trpo.evaluate(wide, partial(Aim, 100)).mean > -0.02


@pytest.mark.filterwarnings("ignore:The action bounds")
@pytest.mark.parametrize(
    ("arguments", "sizes"),
    [
        ({"space": 1e6}, (1,)),
        ({"space": 1e4, "size": 30}, (10, 30, 100)),
        ({"space": Box(0, 100, (1,))}, (1,)),
        ({"space": 100, "clip": 1}, (1, 3)),
        ({"space": 100, "pay": lambda miss: np.exp(-(miss**2))}, (1, 3)),
        ({"space": 100, "size": 100}, (None,)),
        ({"space": 100, "size": 40}, (None,)),
        ({"space": Box(100, 300, (1,))}, (None,)),
        ({"space": Box(np.float32([-10, -100]), np.float32([10, 100]))}, (None,)),
        ({"space": np.inf}, (None,)),
    ],
)
def test_only_bounds_that_are_too_wide_are_narrowed(arguments, sizes):
    assert scale_found(partial(Aim, **arguments)) in sizes


def test_very_wide_bounds_are_named_though_they_may_be_right():
    with pytest.warns(UserWarning, match="If good actions are far smaller"):
        assert scale_found(partial(Aim, 5000, size=5000)) is None


@pytest.mark.parametrize("policy", [{"std": 0.01}, {"action_scale": None}])
def test_the_users_own_choice_stands(policy):
    assert scale_found(partial(Aim, 100), policy=policy) is None


def test_the_scale_stays_with_the_run_and_the_policy():
    task, quick = partial(Aim, 100), ONE_UPDATE | {"eval": {"episodes": 0}, "progress": False}
    run = trpo.train(task, run_dir="run", **quick)
    assert yaml.safe_load((run.dir / "config.yaml").read_text())["policy"]["action_scale"] == 1
    assert trpo.load(run).act([0.5]) == run.policy.act([0.5])
    assert trpo.train(task, run_dir="run", total_steps=512).policy.config.action_scale == 1
    assert scale_found(partial(Aim, 100, size=100), init_from="run") == 1
    with pytest.raises(TrpoError, match=r"has policy\.action_scale=1"):
        scale_found(task, init_from="run", policy={"action_scale": 5})


def test_a_scale_moves_the_centre_to_zero_but_not_the_bounds():
    space = Box(np.float32([-100, 0, -1]), np.float32([100, 100, 1]))
    part = trpo.Policy(Box(-1, 1, (1,)), space, action_scale=2).distribution.parts[0]
    actions = part.to_action(torch.tensor([[0.0], [1], [30], [-90]]).expand(4, 3))
    assert actions.tolist() == [[0, 2, 0], [2, 4, 1], [60, 62, 1], [-100, 0, -1]]


def test_a_scale_leaves_an_action_without_two_bounds_alone():
    space = Box(np.float32([-np.inf, 0]), np.float32([np.inf, np.inf]))
    plain, scaled = (trpo.Policy(Box(-1, 1, (1,)), space, action_scale=scale) for scale in (None, 0.5))
    samples = torch.tensor([[0.0, 0], [3, 3]])
    assert scaled.distribution.parts[0].to_action(samples).equal(plain.distribution.parts[0].to_action(samples))


@pytest.mark.filterwarnings("ignore:The action bounds")
def test_every_seed_tries_the_same_actions_so_that_a_sweep_finds_one_scale():
    def tried(seed):
        misses = []
        scale_found(partial(Aim, 100, pay=lambda miss: misses.append(miss) or -(miss**2)), seed=seed)
        return misses[-300:-256], misses[-256:]

    (trial, batch), (other_trial, other_batch) = tried(0), tried(1)
    assert trial == other_trial
    assert batch != other_batch


def test_noise_falls_below_its_schedule_for_fine_control_unless_the_user_set_that():
    task = partial(Aim, size=0.05, pay=lambda miss: -abs(miss))
    adapted, fixed = (last_update(task, **SMALL, policy=policy) for policy in ({}, {"final_std": 0.25}))
    assert adapted.metrics["policy/std"] < 0.05
    assert fixed.metrics["policy/std"] == pytest.approx(0.25 ** (19 / 20))
    assert trpo.evaluate(adapted.policy, task).mean > trpo.evaluate(fixed.policy, task).mean / 2


def test_each_dimensions_noise_follows_its_own_cost_within_the_range():
    share, slope = torch.tensor([0.5, 0.5, 0.99, 0.11]), torch.tensor([-0.06, -0.26, 0.2, -9])
    moved = schedules.noise_share(config(total_steps=100), 50, share, slope, is_bold=True)
    assert moved.tolist() == pytest.approx([0.5, 0.5 * np.exp(-0.1), 1, 0.1])


def test_adapted_noise_survives_a_resume():
    def fail_half_way(update):
        if update.metrics["step"] == 1024:
            raise KeyError

    settings = SMALL | {"total_steps": 1280, "eval": {"episodes": 0}, "progress": False, "run_dir": "run"}
    with pytest.raises(KeyError):
        trpo.train(Aim, **settings, on_update=fail_half_way)
    before = trpo.load("run").log_std.exp()
    assert before < 0.8 * 0.25 ** (3 / 5)
    assert trpo.train(Aim, **settings, on_update=None).policy.log_std.exp() < before * 0.8
