"""From the `env` settings to running envs."""

import warnings
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import gymnasium
import torch
from gymnasium.envs.registration import EnvSpec
from gymnasium.vector import AsyncVectorEnv, SyncVectorEnv, VectorEnv

from trpo.envs import checkup, mjlab_tasks, pool
from trpo.envs.checkup import Fault, compare_copies, needs_a_seed_every_episode
from trpo.envs.contract import Envs, View
from trpo.envs.lockstep import Lockstep
from trpo.envs.lookup import is_made, look_up, name_of_object, registered
from trpo.envs.making import call_maker, count_parameter, is_trusted
from trpo.envs.seeds import SeedEveryEpisode
from trpo.envs.simulators import Keeper, Simulator, device_of, is_batched
from trpo.envs.tensors import Tensors
from trpo.envs.units import ENVPOOL_AIDS, in_own_units, refuse_false_units
from trpo.envs.vector import Vector, keeping_last_observations, killed_on_error
from trpo.envs.wrapping import close_gently, find_wrapper, replaced, with_time_limit
from trpo.errors import TrpoError, describe
from trpo.settings.schema import EnvConfig

_FEWEST_FOR_NUMPY = 9
"""Fewer envs than this step faster one by one than in gymnasium's numpy vector env."""


def _refuse_in_vector(fault: Fault | None) -> None:
    if fault:
        raise TrpoError(
            f"The envs inside the vector env {fault.value}. Pass the callable that makes one env, "
            "and set num_envs and workers to the same number."
        )


@dataclass(frozen=True)
class EnvSource:
    """Makes the envs that the settings describe, in this process or, once pickled, in another."""

    config: EnvConfig
    name: str
    origin: Any
    """An EnvSpec, a class or factory, a ready env, or None for a task that only envpool has."""
    wrappers: tuple[Callable[[gymnasium.Env], gymnasium.Env], ...]
    scoring: bool = False
    found: list[str] = field(default_factory=list, compare=False)
    """The warnings that the check-up has given in this process."""
    keeper: Keeper = field(default_factory=Keeper, compare=False)

    @classmethod
    def find(cls, config: EnvConfig) -> "EnvSource":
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

    def for_scoring(self, kwargs: Mapping[str, Any]) -> "EnvSource":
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

    def open(self, count: int, threads: int = 1, view: View | None = None) -> Envs:
        """`count` envs that have been checked up, or a single one if more would give wrong results.

        A vector env or a ready env brings its own number.
        """
        with ExitStack() as stack:
            first, device = self.keeper.kept or self._make_and_place(count, threads, stack)
            first = self._as_played(first, stack)
            if isinstance(first, VectorEnv):
                envs: Envs = self._open_vector(first, device, view, stack)
            else:
                count = 1 if self.is_ready_made else count
                singles = self._with_copies(first, count, stack)
                if self.scoring:
                    envs = self._open_for_scoring(singles, count, view, stack)
                else:
                    envs = self._open_for_training(singles, view, stack)
            envs.on_close = stack.pop_all()
        return envs

    def _make_and_place(self, count: int, threads: int, stack: ExitStack) -> tuple[Any, torch.device | None]:
        """The first env, and its device if it gives tensors."""
        if self.config.backend == "envpool":
            return self._owned(self._make_pool(count, threads), stack), None
        first = self._owned(self._make_first(count), stack)
        device = device_of(first) if isinstance(first, VectorEnv) else None
        if device is not None:
            self.keeper.offer(first, device, stack)
        return first, device

    def _owned(self, env: Any, stack: ExitStack) -> Any:
        if not self.is_ready_made:
            stack.callback(close_gently, env)
        return env

    def _adopt(self, env: Any, stack: ExitStack) -> Any:
        return self._as_played(self._owned(env, stack), stack)

    def _as_played(self, env: Any, stack: ExitStack) -> Any:
        refuse_false_units(env)
        return stack.enter_context(in_own_units(env)) if self.scoring else env

    def _start_afresh(self, singles: list[gymnasium.Env], stack: ExitStack) -> gymnasium.Env:
        """One new copy in place of them all, as they may have left things in a simulator."""
        stack.close()
        singles[:] = [self._adopt(self.make_one(), stack)]
        return singles[0]

    def _open_for_training(self, singles: list[gymnasium.Env], view: View | None, stack: ExitStack) -> Envs:
        if is_trusted(singles[0]):
            return Lockstep(singles, self.config.info_keys, view)
        fault, start_afresh = None, partial(self._start_afresh, singles, stack)
        if len(singles) > 1 and (fault := compare_copies(singles[0], singles[1], view)):
            self.found.append(
                f"The copies of {self.name} {fault.value}. So each process steps only one, "
                "whatever num_envs says. To step more, raise workers."
            )
            warnings.warn(self.found[-1], stacklevel=1)
        elif len(singles) == 1 and not self.is_ready_made:
            fault = checkup.compare_successive(singles[0], start_afresh, view)
        needs_seeds = needs_a_seed_every_episode(singles[0], view)
        if fault is Fault.SHARED:
            start_afresh()
        elif fault:
            del singles[:-1]
        envs = Lockstep(list(map(SeedEveryEpisode, singles)) if needs_seeds else singles, self.config.info_keys, view)
        envs.plays_in_sequence = fault is Fault.ALIKE
        return envs

    def _open_for_scoring(self, singles: list[gymnasium.Env], count: int, view: View | None, stack: ExitStack) -> Envs:
        is_shared = len(singles) < count
        if len(singles) > 1 and not is_trusted(singles[0]):
            is_shared |= compare_copies(singles[0], singles[1], view) is Fault.SHARED
            if is_shared:
                self._start_afresh(singles, stack)
            elif not checkup.follows_its_seed(singles[0], view):  # then one that has yet to play takes every episode
                singles = singles[2:3] or self._with_copies(singles[0], 2, stack)[-1:]
        envs = Lockstep(singles, self.config.info_keys, view)
        envs.shares_simulator = is_shared
        return envs

    def _open_vector(self, vector: VectorEnv, device: torch.device | None, view: View | None, stack: ExitStack) -> Envs:
        inner = vector.unwrapped
        if isinstance(inner, SyncVectorEnv):
            stack.enter_context(keeping_last_observations(inner))
        elif isinstance(inner, AsyncVectorEnv) and not self.is_ready_made:
            stack.enter_context(killed_on_error(inner))
        keys = self.config.info_keys
        envs = Vector(vector, keys, view) if device is None else Tensors(vector, device, keys, view)
        if self.scoring and isinstance(inner, SyncVectorEnv | AsyncVectorEnv):
            envs.play_alike = checkup.rows_play_alike(envs if device is None else Vector(inner))
        elif isinstance(inner, AsyncVectorEnv):
            _refuse_in_vector(checkup.compare_rows(envs if device is None else Vector(inner)))
        if isinstance(inner, SyncVectorEnv) and not is_trusted(inner.envs[0]):
            self._check_inside(inner, view, stack)
        return envs

    def _check_inside(self, vector: SyncVectorEnv, view: View | None, stack: ExitStack) -> None:
        if vector.num_envs > 1:
            _refuse_in_vector(compare_copies(vector.envs[0], vector.envs[1], view))
        if not self.scoring and needs_a_seed_every_episode(vector.envs[0], view):
            stack.enter_context(replaced(vector, "envs", list(map(SeedEveryEpisode, vector.envs))))

    def _with_copies(self, first: gymnasium.Env, count: int, stack: ExitStack) -> list[gymnasium.Env]:
        """A score can do with fewer, if no more can be made."""
        singles, made = [first], {id(first.unwrapped)}
        while len(singles) < count:
            try:
                another = self.make_one()
            except Exception as error:
                if self.scoring:
                    break
                raise TrpoError(
                    f"{self.name} could not be made more than {len(singles)} time(s): {describe(error)}. If its "
                    "simulator allows one env in a process, set num_envs and workers to the same number."
                ) from error
            if id(another.unwrapped) in made:
                raise TrpoError(f"{self.name} returns the same env each time. It must make a new one.")
            made.add(id(another.unwrapped))
            singles.append(self._adopt(another, stack))
        return singles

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
