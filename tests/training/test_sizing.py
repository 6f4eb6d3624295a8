import gymnasium as gym
import pytest
import yaml

import trpo

QUICK = {"eval": {"episodes": 0}, "progress": False}


def stored(run):
    return yaml.safe_load((run.dir / "config.yaml").read_text())


@pytest.mark.parametrize("task", ["CartPole", lambda: gym.make_vec("CartPole-v1", 4096)], ids=["preset", "vector"])
def test_sizes_follow_the_envs_and_stay_with_the_run(task, capsys):
    envs = {"num_envs": 4096} if task == "CartPole" else {}
    settings = {"critic": {"epochs": 1}, "algo": {"cg_iters": 1}, "eval": {"episodes": 0}, "run_dir": "run"}
    first = stored(run := trpo.train(task, total_steps=1, **envs, **settings))
    assert run.summary["steps"] >= 4096
    assert first["batch_steps"] > 8 * 4096
    assert first["critic"]["minibatch"] > 2048
    assert first["algo"]["max_kl"] > 0.03
    assert f"batch_steps={first['batch_steps']}" in capsys.readouterr().out
    assert stored(trpo.train(task, total_steps=1e5, **envs, **settings)) == first | {"total_steps": 1e5}


def test_what_the_user_set_is_kept_though_it_is_the_default():
    given = {"batch_steps": 2048, "total_steps": 1, "algo": {"max_kl": 0.03}, "critic": {"minibatch": 256}}
    settings = stored(trpo.train("CartPole", num_envs=1024, **given, **QUICK))
    assert (settings["batch_steps"], settings["algo"]["max_kl"], settings["critic"]["minibatch"]) == (2048, 0.03, 256)


def test_a_run_on_many_envs_is_not_over_after_one_update():
    updates = trpo.iterate("CartPole", num_envs=2048, critic={"epochs": 1}, algo={"cg_iters": 1})
    assert next(updates).metrics["step"] > 28_000
    assert next(updates).metrics["update/max_kl"] > 0.05


def test_a_batch_that_the_user_made_too_small_is_refused():
    with pytest.raises(trpo.TrpoError, match="num_envs=4096 is more than batch_steps=2048"):
        trpo.train("CartPole", num_envs=4096, batch_steps=2048)
