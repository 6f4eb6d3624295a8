"""The work, done by sb3-contrib."""

import math
from collections.abc import Iterator
from contextlib import closing
from time import perf_counter

import torch
from gymnasium.spaces import Box
from sb3_contrib import TRPO
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.logger import Logger
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
from stable_baselines3.common.vec_env import DummyVecEnv, SubprocVecEnv, VecEnv, VecNormalize

from timing import cnn
from timing.work import Lap, Work


class Convolutions(BaseFeaturesExtractor):
    def __init__(self, observation_space: Box) -> None:
        super().__init__(observation_space, cnn.FEATURES)
        self.layers = cnn.convolutions()

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        return self.layers(images)


class LastEnvStep(BaseCallback):
    """Notes when collection ends. The rollout's own end comes later, after the advantages."""

    def _on_step(self) -> bool:
        self.time = perf_counter()
        return True


def build(work: Work, vector_env: VecEnv) -> TRPO:
    networks = {"net_arch": {"pi": work.hidden, "vf": work.hidden}, "activation_fn": torch.nn.Tanh}
    if work.has_images:
        networks |= {"features_extractor_class": Convolutions, "share_features_extractor": False}
    else:
        vector_env = VecNormalize(vector_env, norm_reward=False)
    action_dims = 1
    if isinstance(actions := vector_env.action_space, Box):
        action_dims = actions.shape[0]
        # The other sides scale actions to their bounds. Equal noise keeps the simulators equally busy.
        networks["log_std_init"] = math.log(actions.high[0])
    return TRPO(
        "MlpPolicy",
        vector_env,
        n_steps=work.batch // work.num_envs,
        gamma=work.gamma,
        gae_lambda=work.gae_lambda,
        # sb3-contrib averages the KL over action dimensions, which also divides its Fisher matrix.
        target_kl=work.max_kl / action_dims,
        cg_damping=work.cg_damping / action_dims,
        cg_max_steps=work.cg_iters,
        n_critic_updates=work.critic_epochs,
        batch_size=work.critic_minibatch,
        learning_rate=work.critic_lr,
        policy_kwargs=networks,
        seed=0,
        device="cpu",
    )


def laps(work: Work, threads: int = 1, envs: str = "in-process") -> Iterator[Lap]:
    torch.set_num_threads(threads)
    makers = [work.make_env] * work.num_envs
    with closing(SubprocVecEnv(makers, "fork") if envs == "subprocess" else DummyVecEnv(makers)) as vector_env:
        model = build(work, vector_env)
        model.set_logger(Logger(None, []))
        last_step = LastEnvStep()
        while True:
            model.learn(work.batch, last_step, log_interval=None, reset_num_timesteps=False)
            yield Lap(model.num_timesteps, perf_counter() - last_step.time)
