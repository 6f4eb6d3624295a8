import gymnasium as gym
import numpy as np
import pytest
import yaml

import trpo
from trpo.envs.spaces import Layout
from trpo.settings.request import load_config
from trpo.training.sizing import chosen_settings

QUICK = {"eval": {"episodes": 0}, "progress": False}
CHOICE = Layout(gym.spaces.Discrete(2), "action")


def stored(run):
    return yaml.safe_load((run.dir / "config.yaml").read_text())


@pytest.mark.parametrize("task", ["CartPole", lambda: gym.make_vec("CartPole-v1", 4096)], ids=["preset", "vector"])
def test_sizes_follow_the_envs_and_stay_with_the_run(task, capsys):
    envs = {"num_envs": 4096} if task == "CartPole" else {}
    settings = {"critic": {"epochs": 1}, "algo": {"cg_iters": 1}, "eval": {"episodes": 0}, "run_dir": "run"}
    first = stored(run := trpo.train(task, total_steps=1, **envs, **settings))
    assert run.summary["steps"] >= 4096
    assert first["batch_steps"] > 8 * 4096
    assert first["critic"]["minibatch"] == 2048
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


def test_a_wide_batch_speeds_up_the_critic_unless_that_is_wide_too():
    def chosen(envs, **settings):
        return chosen_settings(load_config("NoPreset", settings), envs, gym.spaces.Box(0, 1, (3,)), CHOICE)

    assert "critic.lr" not in chosen(255)
    assert chosen(1024)["critic.lr"] == 0.006
    assert chosen(1024, critic={"hidden": [512, 256]})["critic.lr"] == 0.0021
    assert [chosen(envs)["critic.epochs"] for envs in (256, 4096)] == [4, 2]


@pytest.mark.parametrize(
    ("task", "dimensions", "settings", "expected"),
    [
        ("NoPreset", 0, {"total_steps": 1e5}, {}),
        ("NoPreset", 0, {"total_steps": 1e9}, {"batch_steps": 8192}),
        ("NoPreset", 3, {"total_steps": 1e5}, {"batch_steps": 1024}),
        ("NoPreset", 12, {}, {"algo.max_kl": 0.06}),
        ("NoPreset", 12, {"algo": {"max_kl": 0.03}}, {}),
        ("NoPreset", 1, {"policy": {"final_std": 0.25}}, {"adapt_noise": False}),
        ("NoPreset", 1, {"policy": {"std": 0.1}}, {"adapt_noise": False, "policy.final_std": 0.05}),
        ("NoPreset", 1, {"algo": "ppo"}, {}),
        ("NoPreset", 1, {"limits": {"cost": 1}}, {}),
        ("NoPreset", 12, {"policy": {"memory": 8}, "total_steps": 1e5}, {}),
        ("HalfCheetah-v4", 3, {}, {}),
    ],
)
def test_plain_defaults_follow_the_task_and_tuned_ones_stay(task, dimensions, settings, expected):
    actions = Layout(gym.spaces.Box(-1, 1, (dimensions,)), "action") if dimensions else CHOICE
    assert chosen_settings(load_config(task, settings), 16, gym.spaces.Box(0, 1, (3,)), actions) == expected


def test_a_tiny_batch_gets_no_more_envs_than_it_has_steps():
    assert stored(trpo.train("CartPole", batch_steps=8, total_steps=8, **QUICK))["num_envs"] == 8


def effort(side, **settings):
    image = gym.spaces.Box(0, 255, (side, side, 3), np.uint8)
    space = gym.spaces.Dict(camera=image, state=gym.spaces.Box(0, 1, (3,)))
    chosen = chosen_settings(load_config("NoPreset", settings), 8, space, CHOICE)
    return chosen.get("algo.fisher_fraction"), chosen.get("critic.epochs")


def test_effort_falls_with_what_each_network_costs():
    assert [effort(side) for side in (10, 32, 84)] == [(None, None), (0.5, 4), (0.1, 2)]
    assert effort(84, critic={"observations": ["state"]}) == (0.1, None)
    assert effort(84, policy={"observations": ["state"]}) == (None, 2)
    assert effort(84, batch_steps=400) == (0.5, 2)
    assert effort(84, algo={"fisher_fraction": 1.0}, critic={"epochs": 10}) == (None, None)


def test_a_run_on_images_stores_its_effort():
    def camera():
        image = gym.spaces.Box(0, 255, (3, 36, 36), np.uint8)
        return gym.wrappers.TransformObservation(gym.make("CartPole-v1"), lambda _: image.sample(), image)

    assert stored(trpo.train(camera, total_steps=8, batch_steps=8, **QUICK))["critic"]["epochs"] == 4


def test_many_envs_get_the_time_for_an_episode_before_a_warning():
    settings = {"num_envs": 128, "batch_steps": 256, "total_steps": 3072, "critic": {"epochs": 1}}
    assert not any(update.warnings for update in trpo.iterate(lambda: gym.make_vec("MountainCar-v0", 128), **settings))


def test_a_preset_that_builds_on_a_built_in_one_keeps_its_tuning(tmp_path):
    (tmp_path / "env").mkdir()
    (tmp_path / "env" / "Mine.yaml").write_text("defaults: [HalfCheetah]\nenv: {id: Pendulum-v1}")
    config, actions = load_config("Mine", {"config_dir": tmp_path}), Layout(gym.spaces.Box(-1, 1, (12,)), "action")
    assert chosen_settings(config, 16, gym.spaces.Box(0, 1, (3,)), actions) == {"algo.max_kl": 0.06}
