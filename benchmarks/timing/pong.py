"""Pong: trpo's Atari preset, and SB3's PPO with RL Zoo's Atari settings."""

import time
from contextlib import closing
from itertools import islice

import torch
import zoo

import trpo

_PEERS_NETWORK = {"convolutions": None, "hidden": [512]}


def throughput(
    side: str, device: str = "cpu", steps: int = 4096, backend: str = "gymnasium", peers_network: bool = False
) -> dict[str, float]:
    """Seconds per env step on one core, over the whole batches in `steps` that follow a first.

    They are CPU time, unless there is a GPU to wait for.
    """
    torch.set_num_threads(1)
    clock = time.process_time if device == "cpu" else time.perf_counter
    if side == "trpo":
        game, network = "Pong-v5" if backend == "envpool" else "ALE/Pong-v5", _PEERS_NETWORK if peers_network else {}
        with closing(
            trpo.iterate(game, env={"backend": backend}, device=device, policy=network, critic=network)
        ) as run:
            first, start = next(run).metrics["step"], clock()
            *_, last = islice(run, max(steps // first, 1))
            return {"seconds": (clock() - start) / (last.metrics["step"] - first)}

    from stable_baselines3.common.env_util import make_atari_env
    from stable_baselines3.common.vec_env import VecFrameStack

    envs = VecFrameStack(make_atari_env("ale_py:PongNoFrameskip-v4", zoo.ATARI["n_envs"], seed=0), 4)
    model = zoo.sb3_atari_ppo(envs, zoo.ATARI, 0, device).learn(1, log_interval=None)
    first, start = model.num_timesteps, clock()
    model.learn(steps, log_interval=None, reset_num_timesteps=False)
    return {"seconds": (clock() - start) / (model.num_timesteps - first)}
