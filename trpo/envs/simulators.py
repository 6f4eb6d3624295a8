"""Batched simulators: telling one from a single env, presenting it as gymnasium's, and keeping the one there may be."""

from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from typing import Any

import gymnasium
import numpy as np
import torch
from gymnasium import spaces
from gymnasium.vector import VectorEnv

from trpo.envs.wrapping import is_gymnasiums, layers
from trpo.errors import TrpoError

_NEEDED = ("num_envs", "single_observation_space", "single_action_space", "reset", "step")


def _attribute(env: Any, name: str, default: Any = None) -> Any:
    """Of the outermost layer that has it."""
    homes = (*layers(env), getattr(env, "unwrapped", env))
    return next((getattr(home, name) for home in homes if hasattr(home, name)), default)


def is_batched(env: Any) -> bool:
    """Isaac Lab's envs are a gymnasium.Env although they step many, and mjlab's are no class of gymnasium's."""
    has_rows = _attribute(env, "is_vector_env") or _attribute(env, "num_envs", 1) != 1
    return not isinstance(env, gymnasium.Env) or (bool(has_rows) and _attribute(env, "single_action_space") is not None)


def _as_gymnasiums(space: Any) -> Any:
    """A simulator's own kind of space is known by its attributes."""
    if isinstance(space, gymnasium.Space):
        return space
    parts = getattr(space, "spaces", space)
    if isinstance(parts, Mapping):
        return spaces.Dict({key: _as_gymnasiums(part) for key, part in parts.items()})
    if isinstance(parts, list | tuple):
        return spaces.Tuple(map(_as_gymnasiums, parts))
    if hasattr(space, "nvec"):
        return spaces.MultiDiscrete(space.nvec)
    if hasattr(space, "n"):
        return spaces.Discrete(space.n)
    if not hasattr(space, "shape"):
        raise TrpoError(f"The vector env has {space!r:.80} for a space. Use those of gymnasium.spaces.")
    shape, dtype = tuple(space.shape), str(getattr(space, "dtype", "float32")).removeprefix("torch.")
    low, high = (
        np.broadcast_to(torch.as_tensor(getattr(space, name, default)).cpu(), shape).astype(dtype)
        for name, default in (("low", -np.inf), ("high", np.inf))
    )
    return spaces.Box(low, high, shape, np.dtype(dtype).type)


class Simulator(VectorEnv):
    """A batched env of any class, as a gymnasium vector env."""

    def __init__(self, env: Any) -> None:
        if missing := [name for name in _NEEDED if _attribute(env, name) is None]:
            raise TrpoError(
                f"The env is a {type(env).__name__}, not a gymnasium.Env or VectorEnv. To be stepped as a vector "
                f"env, it needs {', '.join(missing)}. Or pass a callable that makes one env, and set num_envs."
            )
        self.simulator, self.num_envs = env, int(_attribute(env, "num_envs"))
        self.single_observation_space = _as_gymnasiums(_attribute(env, "single_observation_space"))
        self.single_action_space = _as_gymnasiums(_attribute(env, "single_action_space"))
        self.metadata, self.render_mode = _attribute(env, "metadata", {}), _attribute(env, "render_mode")

    def __getattr__(self, name: str) -> Any:
        if name == "simulator" or (found := _attribute(self.simulator, name)) is None:
            raise AttributeError(name)
        return found

    def reset(self, **arguments: Any) -> Any:
        return self.simulator.reset(**arguments)

    def step(self, actions: Any) -> Any:
        return self.simulator.step(actions)

    def render(self) -> Any:
        return self.simulator.render()

    def close(self, **kwargs: Any) -> None:
        getattr(self.simulator, "close", tuple)()

    def __del__(self) -> None:
        """gymnasium 1.1 would close the simulator, which may be the caller's."""


def innermost(envs: VectorEnv) -> Any:
    inner = envs.simulator if isinstance(envs, Simulator) else envs
    return getattr(inner, "unwrapped", inner)


def _tensors_in(value: Any) -> Iterator[torch.Tensor]:
    if isinstance(value, torch.Tensor):
        yield value
    elif isinstance(value, Mapping | tuple):
        for part in value.values() if isinstance(value, Mapping) else value:
            yield from _tensors_in(part)


def device_of(envs: VectorEnv) -> torch.device | None:
    """Where its observations are, if they are tensors. That takes a reset to see."""
    if envs is envs.unwrapped and is_gymnasiums(type(envs)):
        return None
    result: Any = envs.reset(seed=0)
    if not (isinstance(result, tuple) and len(result) == 2):
        raise TrpoError(f"The vector env returned {result!r:.200} from reset(), not (observations, info dict).")
    return next((tensor.device for tensor in _tensors_in(result[0])), None)


class Keeper:
    """Holds a run's simulator open, for training and evaluation in turn: a process may be allowed only one, ever."""

    def __init__(self) -> None:
        self.count: int | None = None
        """How many envs it is to have, whoever is first to ask for it."""
        self.kept: tuple[VectorEnv, torch.device] | None = None
        self._closing = ExitStack()

    @contextmanager
    def keeping(self, count: int) -> Iterator[None]:
        self.count = count
        try:
            with self._closing:
                yield
        finally:
            self.count = self.kept = None

    def offer(self, envs: VectorEnv, device: torch.device, closing: ExitStack) -> None:
        if self.count is not None:
            self.kept = envs, device
            self._closing.push(closing.pop_all())

    def __reduce__(self) -> Any:
        return Keeper, ()  # a worker makes its own simulator
