import importlib.util
import sys

import numpy as np
import pytest
import yaml

import trpo

MJLAB = {"backend": "mjlab"}
needs_mjlab = pytest.mark.skipif(not importlib.util.find_spec("mjlab"), reason="needs mjlab")


def test_a_missing_mjlab_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "mjlab", None)
    monkeypatch.setitem(sys.modules, "mjlab.tasks", None)
    with pytest.raises(trpo.TrpoError, match="pip install mjlab"):
        trpo.iterate("Mjlab-Cartpole-Balance", env=MJLAB)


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
