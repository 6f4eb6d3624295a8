"""rsl_rl's PPO, through its own runner, with the settings that mjlab's tasks give it."""

import io
from contextlib import redirect_stdout

import numpy as np
import torch
from rsl_rl.env import VecEnv
from rsl_rl.runners import OnPolicyRunner
from tensordict import TensorDict

from batched.work import STEPS_PER_ENV, Curve, Work, now

ENTROPY = {"Quadrotor": 0.005}
"""Where that scored better than the usual 0.01, on a seed that is not reported."""


class Wrapped(VecEnv):
    def __init__(self, work: Work) -> None:
        self.env, self.cfg = work.task(work.envs, work.device), {}
        self.num_envs, self.num_actions, self.device = work.envs, self.env.motors, work.device
        self.max_episode_length = self.env.max_episode_length
        self.env.reset(work.seed)

    @property
    def episode_length_buf(self) -> torch.Tensor:
        return self.env.episode_length_buf

    @episode_length_buf.setter
    def episode_length_buf(self, lengths: torch.Tensor) -> None:
        self.env.episode_length_buf = lengths

    def get_observations(self) -> TensorDict:
        return _grouped(self.env.observe())

    def step(self, actions: torch.Tensor) -> tuple:
        shown, rewards, failed, timed_out, _ = self.env.step(actions)
        return _grouped(shown), rewards, (failed | timed_out).long(), {"time_outs": timed_out & ~failed}


def _grouped(shown: torch.Tensor) -> TensorDict:
    return TensorDict({"all": shown}, batch_size=[len(shown)])


def _runner(work: Work) -> OnPolicyRunner:
    """The rest are its defaults: 5 epochs of 4 minibatches, and a step size that steers the KL to 0.01."""
    network = {"class_name": "MLPModel", "hidden_dims": work.hidden, "activation": "elu", "obs_normalization": True}
    settings = {
        "num_steps_per_env": STEPS_PER_ENV,
        "obs_groups": {"actor": ["all"], "critic": ["all"]},
        "actor": network | {"distribution_cfg": {"class_name": "GaussianDistribution", "init_std": 1.0}},
        "critic": network,
        "algorithm": {"class_name": "PPO", "entropy_coef": ENTROPY.get(work.task.__name__, 0.01)},
    }
    torch.manual_seed(work.seed)
    with redirect_stdout(io.StringIO()):
        return OnPolicyRunner(Wrapped(work), settings, device=work.device)


def train(work: Work) -> Curve:
    curve, runner = Curve(work), _runner(work)

    def act(shown: torch.Tensor) -> torch.Tensor:
        return runner.alg.actor(_grouped(shown))

    runner.iteration_callbacks.append(lambda _, done, *__: curve.note(done + 1, lambda: act))
    runner.learn(work.updates, init_at_random_ep_len=True)
    return curve


def collect(work: Work) -> dict[str, list[float]]:
    """The seconds of each iteration, when the update does nothing."""
    runner = _runner(work)
    runner.alg.update = lambda: (runner.alg.storage.clear() or {}, {})
    times = [now(work.device)]
    runner.iteration_callbacks.append(lambda *_: times.append(now(work.device)))
    runner.learn(work.updates)
    return {"whole": np.diff(times).tolist()}
