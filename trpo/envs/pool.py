"""envpool's simulators, presented as a gymnasium vector env."""

import warnings
from typing import Any

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Dict, Discrete, MultiDiscrete
from gymnasium.vector import AutoresetMode, VectorEnv

from trpo.envs.contract import MASK_KEY
from trpo.errors import TrpoError, did_you_mean, import_extra
from trpo.settings.names import call_with
from trpo.settings.seeding import derive_seeds


def check_task(task: str) -> None:
    known = import_extra("envpool", "env.backend=envpool", "envpool").list_all_envs()
    if task not in known:
        raise TrpoError(f"envpool has no {task}.{did_you_mean(task, known)}")


def _spread(rows: Any, chosen: np.ndarray) -> Any:
    """envpool gives rows for only the chosen envs, where gymnasium gives one for each."""
    if isinstance(rows, tuple):
        return tuple(_spread(part, chosen) for part in rows)
    if isinstance(rows, dict):
        return {key: _spread(part, chosen) for key, part in rows.items()}
    return rows[(chosen.cumsum() - 1).clip(min=0)]


class Pool(VectorEnv):
    def __init__(self, task: str, count: int, threads: int, kwargs: dict[str, Any], twin: gymnasium.Env | None):
        """`twin` is gymnasium's env of the same task. Its spaces are used, as envpool's Box2D bounds are wrong."""
        self.num_envs, self.metadata = count, {"autoreset_mode": AutoresetMode.NEXT_STEP}
        self._task, self._options = task, {**kwargs, "num_envs": count, "num_threads": threads}
        self._pool = self._make(0)
        self.max_episode_steps = self._pool.config["max_episode_steps"]
        with warnings.catch_warnings(action="ignore"):  # envpool gives float64 bounds to float32 spaces
            own = self._pool.observation_space, self._pool.action_space
        twins = (twin.observation_space, twin.action_space) if twin else own
        if [space.shape for space in own] != [space.shape for space in twins]:
            raise TrpoError(f"envpool's {task} has other spaces than gymnasium's, so a policy would not carry over.")
        self.single_observation_space, self.single_action_space = twins
        self._grid: tuple[int, ...] | None = None
        observed, actions = twins
        if isinstance(observed, Dict) and MASK_KEY in observed.spaces and isinstance(actions, Box):
            self.single_action_space = self._as_choices(actions, observed[MASK_KEY].shape or ())

    def _as_choices(self, actions: Box, mask_shape: tuple[int, ...]) -> gymnasium.Space:
        """Jumanji's tasks declare choices as a Box, which no mask applies to."""
        counts = (actions.high + 1).astype(np.int64)
        if mask_shape != tuple(counts.ravel()):
            return MultiDiscrete(counts, actions.dtype.type)
        self._grid = mask_shape  # it has a flag for each combination, so the combinations are what is chosen
        return Discrete(counts.prod())

    def _make(self, seed: int) -> Any:
        make = import_extra("envpool", "env.backend=envpool", "envpool").make_gymnasium
        options = self._options | {"seed": derive_seeds(self.num_envs, seed)}
        return call_with("env.kwargs", make, self._task, kwargs=options)

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> Any:
        if seed is not None:  # a pool takes its seeds only when it is made
            self._pool.close()
            self._pool = self._make(seed)
        if options is None:
            return self._pool.reset()
        chosen = options["reset_mask"]
        return _spread(self._pool.reset(chosen.nonzero()[0].astype(np.int32)), chosen)

    def step(self, actions: np.ndarray) -> Any:
        if self._grid:
            actions = np.stack(np.unravel_index(actions, self._grid), 1)
        return self._pool.step(actions)

    def close_extras(self, **kwargs: Any) -> None:
        self._pool.close()
