"""What must hold on a device. Each check raises if it does not, and else returns what it saw, in words."""

import tempfile
from functools import partial
from pathlib import Path

import torch

import trpo
from batched.tasks import Quadrotor
from batched.work import now
from trpo.training.loop import Update

_SHORT = {"total_steps": 2048, "batch_steps": 1024, "critic": {"epochs": 2}}


def _last(task, **settings) -> Update:
    *_, last = trpo.iterate(task, **_SHORT | settings)
    return last


def _on(device: str, **settings) -> Update:
    return _last(partial(Quadrotor, device=device), num_envs=64, device=device, **settings)


def _same(first: Update, second: Update) -> bool:
    return all(map(torch.equal, first.policy.parameters(), second.policy.parameters()))


def _place(update: Update) -> str:
    return update.state["policy"]["log_std"].device.type


def seeds(device: str) -> str:
    """A seed repeats, with memory and a limit"""
    first, again, other = (_on(device, seed=seed, policy={"memory": 8}, limits={"cost": 20}) for seed in (0, 0, 1))
    assert _same(first, again), "one seed gave two policies"
    assert not _same(first, other), "two seeds gave one policy"
    return "the same weights, bit for bit"


def cpu_envs(device: str) -> str:
    """Envs on the CPU, with the update on the device"""
    here, there = (_last("Pendulum", device=each, total_steps=1024, algo={"cg_iters": 3}) for each in ("cpu", device))
    gap = max(abs(there.metrics[name] / here.metrics[name] - 1) for name in ("update/kl", "update/gain", "critic/loss"))
    assert gap < 0.02, f"KL, gain or the critic's loss differ from the CPU's by {gap:.1%}"
    return f"KL, gain and the critic's loss within {gap:.2%} of the CPU's"


def large_network(device: str) -> str:
    """A large network acts on the device"""
    width = 2048 if device == "cuda" else 64
    settings = {"policy": {"hidden": [width, width]}, "algo": {"cg_iters": 1}, "batch_steps": 256, "total_steps": 512}
    here, there = (_last("Pendulum", device=each, **settings) for each in ("cpu", device))
    assert _place(there) == device, f"it acted on the {_place(there)}"
    return (
        f"a rollout in {there.metrics['time/collect']:.3f} s, against {here.metrics['time/collect']:.3f} s on the CPU"
    )


def files(device: str) -> str:
    """A tensor env is trained, scored in place, saved for the CPU and resumed"""
    make, places = partial(Quadrotor, device=device), set()
    with tempfile.TemporaryDirectory() as folder:
        settings = {"run_dir": folder, "progress": False}
        trpo.train(make, num_envs=64, eval={"episodes": 8, "every": 1024, "max_steps": 250}, **_SHORT, **settings)
        for path in Path(folder).glob("*.pt"):
            torch.load(path, map_location=lambda storage, place: places.add(place) or storage)
        run = trpo.train(make, total_steps=3072, **settings)
    assert places == {"cpu"}, f"its files hold tensors on {places}"
    assert run.summary["steps"] == 3072, f"it ended at step {run.summary['steps']}"
    return f"scored {run.summary['eval_return']:.1f}"


def learning(device: str) -> str:
    """With memory and a limit, on many envs"""
    envs, updates = (4096, 40) if device == "cuda" else (256, 2)
    settings = {"num_envs": envs, "total_steps": 24 * envs * updates, "limits": {"cost": 1e3}, "policy": {"memory": 16}}
    began, run = now(device), list(trpo.iterate(partial(Quadrotor, device=device), **settings))
    rate, first, last = run[-1].metrics["step"] / (now(device) - began), run[0], run[-1]
    assert _place(last) == device, f"the policy is on the {_place(last)}"
    assert first.metrics["update/accepted"], "the first step was rejected"
    returns = [each.metrics["episode/return"] for each in run if "episode/return" in each.metrics]
    assert updates < 10 or max(returns[-10:]) > 2 * returns[1], f"the returns were {returns}"
    return f"{envs:,} envs at {rate:,.0f} steps/s"


def ranks(device: str) -> str:
    """Two ranks share an update"""
    width = 512 if device == "cuda" else 16
    update = _on(device, workers=2, policy={"hidden": [width, width]}, seed=0)
    assert update.metrics["update/accepted"], f"the step was rejected: {update.metrics['update/outcome']}"
    assert update.metrics["step"] == _SHORT["total_steps"], f"it ended at step {update.metrics['step']}"
    return "by NCCL" if device == "cuda" and torch.cuda.device_count() > 1 else "by gloo, as they have no GPU each"


CHECKS = {check.__name__: check for check in (seeds, cpu_envs, large_network, files, learning, ranks)}
