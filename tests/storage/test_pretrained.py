import sys
from pathlib import Path

import gymnasium as gym
import pytest

import trpo
from tests.support import last_update
from trpo import TrpoError
from trpo.cli import export
from trpo.settings.conf import choices
from trpo.storage.files import load_contents
from trpo.storage.pretrained import FOLDER, file_of


def test_together_they_are_under_a_megabyte():
    assert sum(file.stat().st_size for file in FOLDER.iterdir()) < 1e6


@pytest.mark.parametrize("preset", choices("env"))
def test_each_preset_has_one_that_gets_its_recorded_score(preset):
    if (file := file_of(preset)).stem not in gym.registry:
        pytest.skip("needs a newer gymnasium")
    recorded = load_contents(file)["score"]
    if "mujoco" in str(gym.spec(file.stem).entry_point) or preset == "BipedalWalker":
        # Their episodes are slow, and another CPU's rounding may turn any into a fall.
        reached = trpo.evaluate(f"pretrained:{preset}", episodes=4).returns.max()
    else:
        reached = trpo.evaluate(f"pretrained:{preset}").mean
    assert reached > recorded - 0.1 * abs(recorded)


def test_it_serves_wherever_a_path_does(monkeypatch):
    upright = [1.0, 0.0, 0.5]
    action = trpo.load("pretrained:Pendulum").act(upright)
    assert action == trpo.load(Path("pretrained:Pendulum-v1")).act(upright) < 0
    tuned = last_update("Pendulum", init_from="pretrained:Pendulum", total_steps=128, algo={"max_kl": 1e-8}).policy
    assert tuned.act(upright) == pytest.approx(action, abs=0.01)

    trpo.evaluate("pretrained:CartPole", episodes=1, env_kwargs={"max_episode_steps": 5}, video="pole.gif")
    monkeypatch.setattr(sys, "argv", ["trpo-export", "pretrained:CartPole"])
    export.main()
    assert sorted(file.name for file in Path().iterdir()) == ["CartPole-v1.onnx", "pole.gif"]


def test_the_train_command_starts_from_one(train_command):
    train_command("env=CartPole init_from=pretrained:CartPole total_steps=64 batch_steps=64 eval.episodes=0 run_dir=a")
    assert trpo.evaluate("a", episodes=2).mean > 300


@pytest.mark.parametrize("name", ["Hoper", "Hopper-v4", "../conf/config", ""])
def test_an_unknown_name_lists_the_known_ones(name):
    with pytest.raises(TrpoError, match=r"There is no pretrained:.*Choose from Acrobot, Ant, "):
        trpo.load(f"pretrained:{name}")


def test_a_users_own_file_of_that_name_comes_first():
    trpo.load("pretrained:CartPole").save("pretrained:Pendulum")
    assert trpo.load("pretrained:Pendulum").action_space == gym.spaces.Discrete(2)
