"""What only a real GPU can show."""

from functools import partial

import pytest
import torch
from gymnasium.vector import AutoresetMode

import trpo
from tests.support import last_update, same_weights, train
from tests.toys import Everything, Gated, Residual, Seek, Spot

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
ON_THE_GPU = partial(Everything, "cuda")
SHORT = {"total_steps": 256, "batch_steps": 64}


@pytest.mark.parametrize(("env", "memory"), [(Seek, 0), (Gated, 0), (Gated, 8), (partial(Spot, True), 0)])
def test_an_update_on_the_gpu_is_the_one_on_the_cpu(env, memory):
    settings = {"total_steps": 128, "algo": {"cg_iters": 3}, "policy": {"memory": memory}}
    cpu, gpu = (last_update(env, device=device, **settings) for device in ("cpu", "cuda"))
    for name in ("update/kl", "update/gain", "critic/loss"):
        assert gpu.metrics[name] == pytest.approx(cpu.metrics[name], rel=0.02)


def test_its_files_hold_cpu_tensors_and_resume_on_the_cpu():
    run, locations = train(Seek, device="cuda", workers=2), set()
    torch.load(run.dir / "checkpoint.pt", map_location=lambda storage, location: locations.add(location) or storage)
    assert locations == {"cpu"}
    train(Seek, run_dir=run.dir, total_steps=1024)
    assert trpo.load(run.dir).act([0, 0.1]).shape == (1,)


@pytest.mark.parametrize(
    "settings",
    [
        {"limits": {"cost": 1}, "noise_hold": 3},
        {"policy": {"memory": 4, "final_std": None}},
        {"critic": {"network": Residual, "observations": ["state", "cells"]}, "algo": "ppo"},
        {"workers": 2},
    ],
    ids=["limits", "memory", "own critic", "workers"],
)
def test_a_seed_repeats(settings):
    first, again = (last_update(ON_THE_GPU, **SHORT | settings) for _ in range(2))
    assert same_weights(first.policy, again.policy)


@pytest.mark.filterwarnings("ignore:Synchronization debug mode")
@pytest.mark.parametrize("mode", [AutoresetMode.SAME_STEP, AutoresetMode.NEXT_STEP, None])
def test_no_step_waits_for_the_gpu(mode):
    class Watched(Everything):
        def step(self, actions):
            torch.cuda.set_sync_debug_mode("error" if len(self.waits) < 12 else "default")
            return super().step(actions)

    env = Watched("cuda", mode)
    env.waits = [None] * 12
    updates = trpo.iterate(env, batch_steps=128, policy={"memory": 4})
    next(updates)
    env.waits.clear()
    try:
        assert next(updates).metrics["step"] >= 256
    finally:
        torch.cuda.set_sync_debug_mode("default")
