"""From the `env` settings to running envs."""

import importlib.util
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import gymnasium
from gymnasium.envs.registration import EnvSpec, find_highest_version, get_env_id, parse_env_id
from gymnasium.vector import VectorEnv

from trpo import names
from trpo.config import EnvConfig
from trpo.envs import pool
from trpo.envs.contract import Envs
from trpo.envs.lockstep import Lockstep
from trpo.envs.vector import Vector
from trpo.errors import TrpoError, did_you_mean, missing_extra

_EXTRAS = {"gymnasium.envs.mujoco": ("mujoco", "mujoco"), "gymnasium.envs.box2d": ("Box2D", "box2d")}
_FEWEST_FOR_NUMPY = 9
"""Fewer envs than this step faster one by one than in gymnasium's numpy vector env."""


def _registered(name: str) -> EnvSpec | None:
    """The spec of an id. One without a version means the newest."""
    if name in gymnasium.registry:
        return gymnasium.registry[name]
    try:
        namespace, task, version = parse_env_id(name)
    except gymnasium.error.Error:
        return None
    newest = get_env_id(namespace, task, find_highest_version(namespace, task))
    return gymnasium.registry.get(newest) if version is None else None


def _check_installed(spec: EnvSpec) -> None:
    for package, (module, extra) in _EXTRAS.items():
        if str(spec.entry_point).startswith(package) and importlib.util.find_spec(module) is None:
            raise missing_extra(spec.id, extra)


def _look_up(name: str) -> Any:
    module, _, inner = name.rpartition(":")
    if module:
        names.import_module(module)
        try:
            return names.find(name)
        except TrpoError:
            if spec := _registered(inner):
                return spec
            raise
    if spec := _registered(name):
        _check_installed(spec)
        return spec
    raise TrpoError(f"There is no preset or gymnasium env {name}.{did_you_mean(name, gymnasium.registry)}")


def _wrapper(entry: Any) -> Callable[[gymnasium.Env], gymnasium.Env]:
    arguments = dict(entry) if isinstance(entry, Mapping) else {"name": entry}
    wrapper = arguments.pop("name")
    if isinstance(wrapper, str):
        wrapper = names.find(wrapper if ":" in wrapper else f"gymnasium.wrappers:{wrapper}")
    return partial(names.call_with, "env.wrappers", wrapper, kwargs=arguments)


@dataclass(frozen=True)
class EnvSource:
    """Makes the envs that the settings describe, in this process or, once pickled, in another."""

    config: EnvConfig
    name: str
    origin: Any
    """An EnvSpec, a class or factory, a ready env, or None for a task that only envpool has."""
    wrappers: tuple[Callable[[gymnasium.Env], gymnasium.Env], ...]

    @classmethod
    def find(cls, config: EnvConfig) -> "EnvSource":
        given, pooled = config.id, config.backend == "envpool"
        if pooled and (not isinstance(given, str) or ":" in given or config.wrappers):
            raise TrpoError("env.backend=envpool runs envpool's own tasks: it takes an id, and no wrappers.")
        if isinstance(given, str):
            origin = _registered(given) if pooled else _look_up(given)
            name = origin.id if isinstance(origin, EnvSpec) and ":" not in given else given
        else:
            origin, name = given, given.id if isinstance(given, EnvSpec) else names.name_of(given)
        if pooled:
            pool.check_task(name)
        elif not (callable(origin) or isinstance(origin, EnvSpec | gymnasium.Env | VectorEnv)):
            raise TrpoError(f"env must be an id, an env or a callable that makes one, not {origin!r}.")
        source = cls(config, name, origin, tuple(map(_wrapper, config.wrappers)))
        if source.is_ready_made and config.kwargs:
            raise TrpoError("env.kwargs cannot apply to an env that is already made.")
        return source

    @property
    def is_ready_made(self) -> bool:
        """True for an env object of the caller's, of which there can be no second copy."""
        return isinstance(self.origin, gymnasium.Env | VectorEnv)

    def on_gymnasium(self) -> "EnvSource":
        """The same task on gymnasium's own env where there is one. Scores are taken there."""
        return replace(self, config=replace(self.config, backend="gymnasium")) if self.origin else self

    def open(self, count: int, threads: int = 1) -> Envs:
        """`count` envs, unless the source is a vector env or a ready env, which brings its own number."""
        keys = self.config.info_keys
        with ExitStack() as on_failure:
            first = self._make_pool(count, threads) if self.config.backend == "envpool" else self._make_first(count)
            owned = not self.is_ready_made
            if owned:
                on_failure.callback(first.close)
            if isinstance(first, VectorEnv):
                envs: Envs = Vector(first, keys, owned)
            else:
                singles = [first]
                for _ in range(count - 1 if owned else 0):
                    singles.append(on_failure.enter_context(self.make_one()))
                if len({id(env.unwrapped) for env in singles}) < len(singles):
                    raise TrpoError(f"{self.name} returns the same env each time. It must make a new one.")
                envs = Lockstep(singles, keys, owned)
            on_failure.pop_all()
        return envs

    def make_one(self, **extra_kwargs: Any) -> Any:
        """One env with its wrappers and time limit, or the vector env that a factory returns."""
        kwargs, limit = self.config.kwargs | extra_kwargs, self.config.max_episode_steps
        if isinstance(self.origin, EnvSpec):
            # Every value that an env returns is checked by Envs, which can say more than gymnasium's checker.
            make = partial(gymnasium.make, self.origin, max_episode_steps=limit, disable_env_checker=True)
            env, limit = self._call(make, kwargs), None
        else:
            env = self.origin if self.is_ready_made else self._call(self.origin, kwargs)
        if isinstance(env, VectorEnv):
            if self.wrappers or limit:
                raise TrpoError("env.wrappers and env.max_episode_steps cannot apply to a vector env.")
            return env
        if not isinstance(env, gymnasium.Env):
            raise TrpoError(f"{self.name} made a {type(env).__name__}, not a gymnasium.Env or VectorEnv.")
        if limit:
            env = gymnasium.wrappers.TimeLimit(env, limit)
        for wrap in self.wrappers:
            env = wrap(env)
        return env

    def _call(self, make: Callable[..., Any], kwargs: Mapping[str, Any]) -> Any:
        try:
            with names.working_directory_importable():
                return names.call_with("env.kwargs", make, kwargs=kwargs)
        except gymnasium.error.DependencyNotInstalled as error:
            raise TrpoError(f"{self.name} cannot be made: {error}") from None

    def _make_first(self, count: int) -> Any:
        spec = self.origin
        # Other packages' vector entry points may preprocess observations, unlike their single envs.
        in_numpy = isinstance(spec, EnvSpec) and "gymnasium.envs.classic_control" in str(spec.vector_entry_point)
        if not in_numpy or self.wrappers or count < _FEWEST_FOR_NUMPY:
            return self.make_one()
        return self._call(partial(gymnasium.make_vec, spec, count), self._kwargs_with_limit())

    def _make_pool(self, count: int, threads: int) -> VectorEnv:
        with ExitStack() as stack:
            twin = stack.enter_context(self.make_one()) if self.origin else None
            return pool.Pool(self.name, count, threads, self._kwargs_with_limit(), twin)

    def _kwargs_with_limit(self) -> dict[str, Any]:
        limit = self.config.max_episode_steps
        return self.config.kwargs | ({"max_episode_steps": limit} if limit else {})
