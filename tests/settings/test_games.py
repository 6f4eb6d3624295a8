import gymnasium
import numpy as np
import pytest
import yaml
from PIL import Image

import trpo
from tests.support import new_policy, open_envs
from trpo.models.layers import multiplications
from trpo.settings.request import load_config

TINY = {"total_steps": 8, "batch_steps": 8, "num_envs": 2, "progress": False, "eval": {"episodes": 1, "max_steps": 5}}
FRAMES = gymnasium.spaces.Box(0, 255, (4, 84, 84), np.uint8)


def test_a_game_trains_on_one_backend_and_plays_on_the_other():
    run = trpo.train("Breakout-v5", env={"backend": "envpool"}, **TINY)
    assert run.policy.observation_space == FRAMES and not run.policy.deterministic
    with pytest.warns(UserWarning, match="cut off"):
        assert trpo.evaluate(run.policy, "ALE/Breakout-v5", 1, max_steps=5).lengths.tolist() == [5]


def test_a_game_resumes_from_the_command_line(train_command):
    tiny = "batch_steps=8 num_envs=1 eval.episodes=0 run_dir=run"
    train_command(f"env=ALE/Pong-v5 env.kwargs.difficulty=1 total_steps=8 {tiny}")
    train_command(f"env=ALE/Pong-v5 env.kwargs.difficulty=1 total_steps=16 {tiny}")
    with open("run/config.yaml") as file:
        assert yaml.safe_load(file)["env"]["kwargs"] == {"frameskip": 1, "obs_type": "grayscale", "difficulty": 1}
    assert trpo.load("run").observation_space == FRAMES


@pytest.mark.parametrize(("game", "backend"), [("ALE/SpaceInvaders-v5", "gymnasium"), ("SpaceInvaders-v5", "envpool")])
def test_rewards_are_clipped_for_training_and_not_in_the_score(game, backend):
    with open_envs(game, 1, backend=backend) as envs:
        assert {float(envs.step([np.array([1])]).rewards[0]) for _ in range(200)} == {0, 1}
    with pytest.warns(UserWarning, match="cut off"):
        score = trpo.evaluate(lambda _: 1, {"id": game, "backend": backend}, 1, max_steps=200).mean
    assert score >= 15 and score % 5 == 0  # an invader is worth 5 to 30


@pytest.mark.parametrize(
    "env", [{"wrappers": []}, {"kwargs": {"obs_type": "ram"}}, {"wrappers": ["FlattenObservation"]}]
)
def test_preprocessing_of_ones_own_replaces_all_of_the_usual(env):
    config = load_config("ale_py:ALE/Pong-v5", {"env": env})
    assert (config.env.kwargs, list(config.env.wrappers)) == (env.get("kwargs", {}), env.get("wrappers", []))


def test_other_tasks_of_envpool_are_no_games():
    assert load_config("Hopper-v5", {"env": {"backend": "envpool"}}).env.kwargs == {}


@pytest.mark.filterwarnings("ignore:.*cut off")
def test_minatar_needs_no_module_and_can_be_filmed():
    trpo.evaluate(trpo.train("MinAtar/Asterix-v1", **TINY), episodes=1, video="game.gif")
    with Image.open("game.gif") as gif:
        assert np.array(gif.convert("RGB")).max() > 50


def test_convolutions_are_as_given_and_reach_every_pixel():
    image, two = gymnasium.spaces.Box(0, 255, (3, 21, 20), np.uint8), gymnasium.spaces.Discrete(2)
    policy = new_policy(image, two, convolutions=[[5, 4, 2], [6, 3, 2]], hidden=[7])
    # Padded to 24 x 20, it becomes 11 x 9 and then 5 x 4.
    assert [tuple(each.shape) for each in policy.parameters() if each.dim() > 1][:3] == [
        (5, 3, 4, 4),
        (6, 5, 3, 3),
        (6 * 5 * 4, 7),
    ]
    assert multiplications(image.shape, policy.config) == 11 * 9 * 5 * 48 + 5 * 4 * 6 * 45 + 120 * 7
    with pytest.raises(trpo.TrpoError, match="sides of at least 22, not 21 x 20"):
        new_policy(image, two, convolutions=[[5, 8, 2], [6, 8, 2]])


@pytest.mark.parametrize("layers", [[16, 3, 1], [[16, 3]], [[16, 0, 1]], [[1e6, 3, 1]]])
def test_bad_convolutions_are_refused(layers):
    with pytest.raises(trpo.TrpoError, match=r"policy\.convolutions"):
        load_config("CartPole", {"policy": {"convolutions": layers}})
