import importlib.util
import sys
from types import SimpleNamespace

import numpy as np
import pytest
import torch
import yaml

import trpo
from tests.support import open_envs

MJLAB = {"backend": "mjlab"}
needs_mjlab = pytest.mark.skipif(not importlib.util.find_spec("mjlab"), reason="needs mjlab")


def test_a_missing_mjlab_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "mjlab", None)
    monkeypatch.setitem(sys.modules, "mjlab.tasks", None)
    with pytest.raises(trpo.TrpoError, match="pip install mjlab"):
        trpo.iterate("Mjlab-Cartpole-Balance", env=MJLAB)


class Imitation:
    """Its episodes last one step, which is as long as the task is."""

    def __init__(self, cfg, device, render_mode):
        self.cfg, self.num_envs = cfg, cfg.scene.num_envs
        self.single_observation_space = {"camera": SimpleNamespace(shape=(1, 8, 8))}
        self.single_action_space = SimpleNamespace(shape=(2,))

    def reset(self, seed):
        return {"camera": torch.rand(self.num_envs, 1, 8, 8)}, {"log": {"level": self.cfg.sim["level"]}}

    def step(self, actions):
        (shown, extras), over = self.reset(0), torch.ones(self.num_envs, dtype=torch.bool)
        return shown, actions[:, 0], ~over, over, extras


def test_a_tasks_config_cameras_and_finite_horizon_are_honoured(monkeypatch):
    config = SimpleNamespace(scene=SimpleNamespace(), sim={"level": 0}, is_finite_horizon=True)
    registry = SimpleNamespace(
        list_tasks=lambda: ["Task"], load_env_cfg=lambda _: config, load_rl_cfg=lambda _: SimpleNamespace(obs_groups={})
    )
    for name in ("mjlab", "mjlab.tasks", "mjlab.envs"):
        monkeypatch.setitem(sys.modules, name, SimpleNamespace(registry=registry, ManagerBasedRlEnv=Imitation))
    envs = open_envs("Task", 3, **MJLAB, kwargs={"sim": {"level": 7}}, info_keys=["level"])
    step = envs.step([torch.zeros(3, 2)])
    assert envs.observation_layout.leaves[0].kind == "image"
    assert (step.terminated.tolist(), step.infos[:, 0].tolist()) == ([True] * 3, [7] * 3)


@needs_mjlab
def test_a_task_is_trained_scored_and_resumed():
    env = MJLAB | {"kwargs": {"episode_length_s": 0.5, "device": "cpu"}, "info_keys": ["Episode_Termination/time_out"]}
    settings = {"num_envs": 16, "batch_steps": 256, "eval": {"every": 256}, "progress": False}
    run = trpo.train("Mjlab-Cartpole-Balance", env=env, total_steps=512, **settings)
    assert run.summary["eval_length"] == 10
    assert yaml.safe_load((run.dir / "config.yaml").read_text())["policy"]["observations"] == ["actor"]
    assert run.policy.act({"actor": np.zeros(5)}).shape == (1,)
    assert trpo.evaluate(run.dir).mean == pytest.approx(run.summary["eval_return"])
    assert trpo.train(run_dir=run.dir, total_steps=768).summary["steps"] == 768


@needs_mjlab
@pytest.mark.parametrize(
    ("task", "kwargs", "message"),
    [
        ("Mjlab-Cartpole-Balanse", {}, "Did you mean Mjlab-Cartpole-Balance"),
        ("Mjlab-Cartpole-Balance", {"sim": {"mujoco": {"timestap": 1}}}, "env.kwargs.sim.mujoco.timestap.*timestep"),
    ],
)
def test_a_slip_is_named(task, kwargs, message):
    with pytest.raises(trpo.TrpoError, match=message):
        next(trpo.iterate(task, env=MJLAB | {"kwargs": kwargs}))
