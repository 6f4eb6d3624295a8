"""Where tensors are, shown on a pretended GPU."""

from functools import partial

import pytest
import torch
from gymnasium.vector import AutoresetMode

import trpo
from tests.pretend_gpu import is_on_gpu, pretend_gpu
from tests.support import last_update, same_weights, train
from tests.toys import Everything, Gated, Residual, Spot


@pytest.fixture
def gpu(monkeypatch):
    with pretend_gpu(monkeypatch) as mode:
        yield mode


def test_the_pretence_catches_what_a_gpu_would(gpu):
    there = torch.ones(2, device="cuda")
    for misuse in (lambda: there + torch.ones(2), lambda: torch.ones(2)[there.bool()], there.numpy):
        with pytest.raises((RuntimeError, TypeError), match="GPU"):
            misuse()
    assert (there[:1] * torch.tensor(2)).device.type == "cuda"
    assert [float(there.sum()), there.cpu().numpy().sum(), len(there[there > 0]), gpu.waits] == [2, 2, 2, 3]


@pytest.mark.parametrize(
    "settings",
    [
        {"limits": {"cost": 1}, "noise_hold": 3, "algo": {"fisher_fraction": 0.5}},
        {"policy": {"memory": 4, "observations": ["state"], "final_std": None}},
        {"policy": {"network": Residual, "observations": ["state", "cells"]}, "algo": "ppo"},
        {"algo": "nesterov"},
    ],
    ids=["limits", "memory", "ppo", "nesterov"],
)
def test_a_run_on_the_envs_device_is_the_one_on_the_host_and_its_files_leave_it(gpu, settings):
    settings |= {"total_steps": 192, "batch_steps": 64, "critic": {"epochs": 1}, "eval": {"episodes": 4, "every": 128}}
    here, there = (train(partial(Everything, device), run_dir=device, **settings) for device in ("cpu", "cuda"))
    assert same_weights(here.policy, there.policy)
    assert here.summary["eval_return"] == there.summary["eval_return"]
    assert not any(map(is_on_gpu, there.policy.state_dict().values()))
    assert train(partial(Everything, "cuda"), run_dir="cuda", **settings | {"total_steps": 256}).summary["steps"] == 256


@pytest.mark.parametrize("mode", [AutoresetMode.SAME_STEP, AutoresetMode.NEXT_STEP, None])
def test_no_step_waits_for_the_device(gpu, mode):
    env = Everything("cuda", mode, gpu)
    updates = trpo.iterate(env, batch_steps=128, limits={"cost": 1}, policy={"memory": 4}, critic={"epochs": 1})
    next(updates)
    env.waits.clear()
    update = next(updates)
    assert len(set(env.waits[:16])) == 1
    assert all(map(is_on_gpu, update.state["policy"].values()))


@pytest.mark.parametrize(("env", "width"), [(Gated, 8), (Gated, 2048), (Spot, 8)])
def test_envs_on_the_host_may_be_learned_on_the_gpu_and_a_large_network_acts_there(gpu, env, width):
    settings = {"total_steps": 32, "batch_steps": 16, "algo": {"cg_iters": 1}, "critic": {"epochs": 1}}
    policy = {"hidden": [width, 1500 if width > 8 else 8], "memory": 4 * (width == 8)}
    here, there = (last_update(env, device=device, policy=policy, **settings) for device in ("cpu", "cuda"))
    assert is_on_gpu(there.state["critic"]["params"])
    assert is_on_gpu(there.state["policy"]["log_std"]) == (width > 8)
    assert here.metrics["update/kl"] == pytest.approx(there.metrics["update/kl"], rel=1e-3)


def test_any_agent_is_scored_on_the_envs_device(gpu):
    def first_legal(observation, mask):
        return mask.argmax() + 1, observation["state"][:2]

    assert trpo.evaluate(first_legal, Everything("cuda"), 4).mean > 0
