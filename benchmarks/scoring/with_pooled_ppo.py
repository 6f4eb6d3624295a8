"""A run of the suite, by Stable-Baselines3's PPO with its defaults, or by MaskablePPO where there is a mask."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from gymnasium.spaces import Box, Dict, Discrete, Space, flatdim
from sb3_contrib import MaskablePPO
from stable_baselines3 import PPO
from stable_baselines3.common.logger import Logger
from stable_baselines3.common.vec_env import VecEnv, VecNormalize

from scoring import pools
from scoring.plan import Run

_ENVS = 8


def _flat(space: Space, observations: Any) -> np.ndarray:
    """What SB3's own extractor does with a Dict. Its CNN cannot take a 7x7 grid, so that is flattened too."""
    if isinstance(space, Dict):
        return np.concatenate([_flat(part, observations[key]) for key, part in space.items()], axis=1)
    if isinstance(space, Discrete):
        return np.eye(space.n, dtype=np.float32)[observations]
    return observations.reshape(len(observations), -1).astype(np.float32)


class Pooled(VecEnv):
    """SB3 wants an env reset in the step that ends its episode."""

    def __init__(self, task: str, seed: int) -> None:
        self._pool = pools.make(task, _ENVS, seed)
        self.seen_space, self.masks = self._pool.observation_space, None
        flat = Box(-np.inf, np.inf, (flatdim(self.seen_space),))
        super().__init__(_ENVS, flat, self._pool.action_space)

    def reset(self) -> np.ndarray:
        observations, _ = self._pool.reset()
        self.masks = pools.mask_in(observations)
        return _flat(self.seen_space, observations)

    def step_async(self, actions: np.ndarray) -> None:
        self._actions = actions

    def step_wait(self) -> tuple:
        observations, rewards, terminated, truncated, _ = self._pool.step(self._actions)
        flat, self.masks = _flat(self.seen_space, observations), pools.mask_in(observations)
        infos, done = [{} for _ in range(_ENVS)], terminated | truncated
        if len(ended := np.flatnonzero(done)):
            for env in ended:
                infos[env] = {"terminal_observation": flat[env].copy(), "TimeLimit.truncated": not terminated[env]}
            fresh, _ = self._pool.reset(ended.astype(np.int32))
            flat[ended] = _flat(self.seen_space, fresh)
            if self.masks is not None:
                self.masks[ended] = pools.mask_in(fresh)
        return flat, rewards, done, infos

    def env_method(self, method_name: str, *args: Any, **kwargs: Any) -> list:
        """MaskablePPO's `action_masks` is the only method that is called."""
        return list(self.masks)

    def get_attr(self, attr_name: str, indices: Any = None) -> list:
        return [None] * _ENVS

    def set_attr(self, attr_name: str, value: Any, indices: Any = None) -> None:
        raise NotImplementedError

    def env_is_wrapped(self, wrapper_class: type, indices: Any = None) -> list[bool]:
        return [False] * _ENVS

    def close(self) -> None:
        self._pool.close()


def settings(run: Run) -> dict:
    return {"n_envs": _ENVS}


def train(run: Run) -> Iterator[tuple[int, Callable]]:
    pooled = Pooled(run.env, _ENVS * run.seed)
    envs = VecNormalize(pooled)
    masked = isinstance(pooled.seen_space, Dict) and pools.MASK in pooled.seen_space.spaces
    model = (MaskablePPO if masked else PPO)("MlpPolicy", envs, seed=run.seed, device="cpu")
    model.set_logger(Logger(None, []))

    def act(observations: Any) -> np.ndarray:
        masks = {"action_masks": pools.mask_in(observations)} if masked else {}
        seen = envs.normalize_obs(_flat(pooled.seen_space, observations))
        return model.predict(seen, deterministic=True, **masks)[0]

    model.learn(run.steps, log_interval=None)
    yield model.num_timesteps, lambda: act
