import numpy as np
import pytest

import trpo
from tests.support import config
from trpo import TrpoError


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"total_step": 5}, "no setting total_step. Did you mean total_steps"),
        ({"max_kl": 0.1}, "Did you mean algo.max_kl"),
        ({"algo": {"maxkl": 0.1}}, "Did you mean algo.max_kl"),
        ({"algo": {"max_kl": 0}}, "algo.max_kl must be a number above 0, not 0"),
        ({"algo": {"max_kl": float("nan")}}, "algo.max_kl must be"),
        ({"algo": "trop"}, "algo must be one of .* or module:Class, not 'trop'. Did you mean trpo"),
        ({"gamma": 1.5}, "gamma must be a number from 0 to 1"),
        ({"gamma": "0,99"}, "gamma must be a number"),
        ({"total_steps": 10.5}, "whole number"),
        ({"total_steps": float("inf")}, "whole number"),
        ({"seed": True}, "whole number"),
        ({"policy": {"hidden": 64}}, "list of widths"),
        ({"policy": 3}, "policy is a group"),
        ({"num_envs": 4096, "batch_steps": 2048}, "more than batch_steps"),
        ({"workers": 17}, "more than num_envs"),
        ({"workers": 100_000, "num_envs": 100_000, "batch_steps": 1e6}, "workers may be at most"),
        ({"num_envs": 1e7, "batch_steps": 1e7}, "num_envs may be at most 131,072"),
        ({"policy": {"hidden": [1e6, 1e6]}}, "A width in policy.hidden may be at most 65,536"),
        ({"critic": {"hidden": [5e4, 5e4]}}, "weights in critic.hidden may be at most 100,000,000"),
        ({"policy": {"memory": 1e6}}, "policy.memory may be at most 4,096"),
        ({"eval": {"episodes": 1e9}}, "eval.episodes may be at most 1,000,000"),
        ({"device": "gpu"}, "cpu, cuda or cuda:N"),
    ],
)
def test_bad_settings_are_refused_by_name(settings, message):
    with pytest.raises(TrpoError, match=message):
        config(**settings)


def test_counts_may_be_written_as_floats_or_numpy_numbers():
    settings = config(total_steps=2e5, seed=np.int64(3))
    assert (settings.total_steps, type(settings.total_steps), type(settings.seed)) == (200_000, int, int)


@pytest.mark.parametrize(
    ("task", "settings", "message"),
    [
        ("CartPol", {}, "Did you mean CartPole"),
        ("CartPole-v9", {}, "no preset or gymnasium env"),
        ("no_such_module:Arm", {}, "no module no_such_module"),
        ("tests.toys:Seeek", {}, "Did you mean Seek"),
        ("envs/arm.py:Arm", {}, "not a module name"),
        ("Pendulum", {"env": {"kwargs": {"gg": 1}}}, "env.kwargs has gg"),
        ("Pendulum", {"env": {"wrappers": ["FrameStack"]}}, "Did you mean FrameStackObservation"),
        (lambda: 3, {}, "not a gymnasium.Env"),
        ("Pendulum", {"batch_steps": 1e13}, "GB of memory"),
        ("Pendulum", {"device": "cuda:99"}, "CUDA devices"),
        ("Pendulum", {"policy": {"network": "os:system"}}, "subclass of torch.nn.Module"),
    ],
)
def test_what_cannot_run_is_refused_before_any_step(task, settings, message):
    with pytest.raises(TrpoError, match=message):
        next(trpo.iterate(task, **settings))
