"""A MinAtar run, by Stable-Baselines3's PPO."""

from collections.abc import Iterator

import gymnasium as gym
import minatar.gym
import torch
import zoo
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
from torch import nn

from scoring.plan import Run
from scoring.with_sb3 import learn

if "MinAtar/Breakout-v1" not in gym.registry:
    minatar.gym.register_envs()


class Convolution(BaseFeaturesExtractor):
    """The network of MinAtar's authors, which the policy and the critic share as in SB3's CnnPolicy."""

    def __init__(self, space: gym.spaces.Box) -> None:
        super().__init__(space, features_dim=128)
        self.layers = nn.Sequential(
            nn.Conv2d(space.shape[2], 16, 3), nn.ReLU(), nn.Flatten(), nn.Linear(16 * 8 * 8, 128), nn.ReLU()
        )

    def forward(self, observations: torch.Tensor) -> torch.Tensor:
        return self.layers(observations.movedim(3, 1))


def settings(run: Run) -> dict:
    """The Zoo has none for MinAtar. These two changes to its Atari settings doubled an early score on a trial seed."""
    return zoo.ATARI | {"learning_rate": 1e-3, "clip_range": 0.2}


def train(run: Run) -> Iterator:
    envs = make_vec_env(lambda: gym.make(run.env), n_envs=zoo.ATARI["n_envs"], seed=run.seed)
    network = {"features_extractor_class": Convolution, "net_arch": []}
    return learn(zoo.sb3_atari_ppo(envs, settings(run), run.seed, policy_kwargs=network), run.steps)
