"""A run, by sb3-contrib's RecurrentPPO."""

from collections.abc import Iterator

from gymnasium.spaces import Box
from sb3_contrib import RecurrentPPO
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.logger import Logger
from stable_baselines3.common.vec_env import VecNormalize
from torch import nn

from scoring.plan import MEMORY_WIDTH, Run
from scoring.with_sb3 import learn

# From hyperparams/ppo_lstm.yml of RL Baselines3 Zoo. It has none for POPGym, whose tasks take CartPole's.
_ZOO_PENDULUM = {
    "n_envs": 4,
    "n_steps": 1024,
    "gae_lambda": 0.95,
    "gamma": 0.9,
    "n_epochs": 10,
    "use_sde": True,
    "sde_sample_freq": 4,
}
_ZOO_CARTPOLE = {"n_envs": 8, "n_steps": 32, "batch_size": 256, "gae_lambda": 0.8, "gamma": 0.98, "n_epochs": 20}
_RATES = {"learning_rate": 1e-3, "clip_range": 0.2}
"""With CartPole's settings, both fall linearly to 0."""


def settings(run: Run) -> dict:
    return (_ZOO_PENDULUM if "Pendulum" in run.env else _ZOO_CARTPOLE) | _RATES


def train(run: Run) -> Iterator:
    zoo = settings(run)
    envs = make_vec_env(run.env, n_envs=zoo.pop("n_envs"), seed=run.seed)
    envs = VecNormalize(envs, norm_obs=isinstance(envs.observation_space, Box), gamma=zoo["gamma"])
    left = 1.0  # of the run. The peer's own measure of that starts anew with each call of `learn`.
    if "Pendulum" not in run.env:
        zoo |= {name: lambda _, rate=rate: rate * left for name, rate in _RATES.items()}
    networks = {"lstm_hidden_size": MEMORY_WIDTH, "net_arch": [64], "activation_fn": nn.ReLU, "ortho_init": False}
    model = RecurrentPPO("MlpLstmPolicy", envs, **zoo, policy_kwargs=networks, seed=run.seed, device="cpu")
    model.set_logger(Logger(None, []))
    for steps, start in learn(model, run.steps):
        left = max(1 - steps / run.steps, 0)
        yield steps, start
