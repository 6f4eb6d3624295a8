"""From the `env` settings to env objects."""

from collections.abc import Callable, Mapping
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, Self

import gymnasium
from gymnasium.envs.registration import EnvSpec
from gymnasium.vector import VectorEnv

from trpo.envs import mjlab_tasks, pool
from trpo.envs.calling import call_maker, count_parameter
from trpo.envs.lookup import is_made, look_up, name_of_object, registered
from trpo.envs.simulators import Keeper, Simulator, is_batched
from trpo.envs.units import ENVPOOL_AIDS
from trpo.envs.wrapping import find_wrapper, with_time_limit
from trpo.errors import TrpoError
from trpo.settings.schema import EnvConfig

_FEWEST_FOR_NUMPY = 9
"""Fewer envs than this step faster one by one than in gymnasium's numpy vector env."""


@dataclass(frozen=True)
class Maker:
    """Makes the envs that the settings describe, in this process or, once pickled, in another."""

    config: EnvConfig
    name: str
    origin: Any
    """An EnvSpec, a class or factory, a ready env, or None for a task that only envpool has."""
    wrappers: tuple[Callable[[gymnasium.Env], gymnasium.Env], ...]
    scoring: bool = False
    keeper: Keeper = field(default_factory=Keeper, compare=False)

    @classmethod
    def find(cls, config: EnvConfig) -> Self:
        given, pooled = config.id, config.backend == "envpool"
        if config.backend != "gymnasium" and (not isinstance(given, str) or ":" in given or config.wrappers):
            raise TrpoError(
                f"env.backend={config.backend} runs {config.backend}'s own tasks: it takes an id, and no wrappers."
            )
        origin: Any
        if config.backend == "mjlab":
            origin, name = mjlab_tasks.Task(given), given
        elif isinstance(given, str):
            origin = registered(given) if pooled else look_up(given)
            name = origin.id if isinstance(origin, EnvSpec) and ":" not in given else given
        else:
            origin, name = given, name_of_object(given)
        if pooled:
            pool.check_task(name)
        elif not (callable(origin) or isinstance(origin, EnvSpec) or is_made(origin)):
            raise TrpoError(f"env must be an id, an env or a callable that makes one, not {origin!r}.")
        source = cls(config, name, origin, tuple(map(find_wrapper, config.wrappers)))
        if source.is_ready_made and config.kwargs:
            raise TrpoError("env.kwargs cannot apply to an env that is already made.")
        return source

    @property
    def is_ready_made(self) -> bool:
        """True for an env object of the caller's, of which there can be no second copy."""
        return is_made(self.origin)

    def usual_settings(self, workers: int) -> dict[str, Any]:
        """What the env's maker would have, for the settings that the user leaves alone."""
        usual = self.origin.usual_settings(self.config.kwargs) if self.config.backend == "mjlab" else {}
        parameter = None if self.is_ready_made else count_parameter(self.origin)
        count = parameter and self.config.kwargs.get("num_envs", usual.get("num_envs", parameter.default))
        return usual | ({"num_envs": count * workers} if type(count) is int and count > 1 else {})

    def for_scoring(self, kwargs: Mapping[str, Any]) -> Self:
        """The task as it is scored: with `kwargs` over its own, in its own units, on gymnasium's env if it has one."""
        if self.is_ready_made and kwargs:
            raise TrpoError(
                "eval.env_kwargs cannot apply to an env that is already made. Pass a callable that makes it."
            )
        config = replace(self.config, kwargs={**self.config.kwargs, **kwargs})
        if config.backend == "envpool":
            own = {name: value for name, value in config.kwargs.items() if name not in ENVPOOL_AIDS}
            config = replace(config, kwargs=own, backend="gymnasium" if self.origin else "envpool")
        return replace(self, config=config, scoring=True, keeper=Keeper() if kwargs else self.keeper)

    def make_one(self, count: int = 1) -> Any:
        """One env with its wrappers and time limit, or the vector env that a factory returns, of `count` if it can."""
        kwargs, limit = self.config.kwargs, self.config.max_episode_steps
        if isinstance(self.origin, EnvSpec):
            # Envs calls in the right order and checks every value, so gymnasium's two checkers would only cost time.
            spec = replace(self.origin, order_enforce=False, disable_env_checker=True)
            make = partial(gymnasium.make, spec, max_episode_steps=limit)
            env, limit = self._call(make, kwargs), None
        elif self.is_ready_made:
            env = self.origin
        else:
            size = {"num_envs": self.keeper.count or count} if count_parameter(self.origin) else {}
            env = self._call(self.origin, size | kwargs)
        if not is_made(env):
            raise TrpoError(f"{self.name} made a {type(env).__name__}, not a gymnasium.Env or VectorEnv.")
        if is_batched(env):
            if self.wrappers or self.config.max_episode_steps:
                raise TrpoError("env.wrappers and env.max_episode_steps cannot apply to a vector env.")
            return env if isinstance(env, VectorEnv) else Simulator(env)
        if limit:
            env = with_time_limit(env, limit)
        for wrap in self.wrappers:
            env = wrap(env)
        return env

    def _call(self, make: Callable[..., Any], kwargs: Mapping[str, Any]) -> Any:
        setting = "env.kwargs or eval.env_kwargs" if self.scoring else "env.kwargs"
        return call_maker(self.name, self.origin, make, kwargs, setting)

    def _make_first(self, count: int) -> Any:
        spec = self.origin
        # Other packages' vector entry points may preprocess observations, unlike their single envs.
        in_numpy = isinstance(spec, EnvSpec) and "gymnasium.envs.classic_control" in str(spec.vector_entry_point)
        is_only_vector = isinstance(spec, EnvSpec) and spec.entry_point is None
        if self.wrappers or not (is_only_vector or (in_numpy and count >= _FEWEST_FOR_NUMPY)):
            return self.make_one(count)
        size = (self.keeper.count or count) if is_only_vector else count
        return self._call(partial(gymnasium.make_vec, spec, size), self._kwargs_with_limit())

    def _make_pool(self, count: int, threads: int) -> VectorEnv:
        with ExitStack() as stack:
            twin = stack.enter_context(self.make_one()) if self.origin else None
            return pool.Pool(self.name, count, threads, self._kwargs_with_limit(), twin)

    def _kwargs_with_limit(self) -> dict[str, Any]:
        limit = self.config.max_episode_steps
        return self.config.kwargs | ({"max_episode_steps": limit} if limit else {})
