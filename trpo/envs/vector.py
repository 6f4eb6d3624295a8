"""Gymnasium vector envs, in each of the three autoreset modes."""

import copy
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from functools import partial
from typing import Any

import gymnasium
import numpy as np
import torch
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv, VectorEnv

from trpo.envs.autoreset import NextStepWatch, ReplayWatch
from trpo.envs.contract import MASK_KEY, MASK_METHOD, OTHER_APIS, STEP_RESULT, Envs, Transition, View
from trpo.envs.pool import Pool
from trpo.envs.seeds import replace_generators
from trpo.envs.spaces import Arrays, Misfit
from trpo.envs.wrapping import is_gymnasiums, layers, replaced
from trpo.errors import TrpoError, describe

FINAL_KEYS = ("final_obs", "final_observation", "terminal_observation")
"""Where the info of an env that resets in the same step holds an episode's last observation."""
_ATTRIBUTE_METHODS: dict[str, Any] = {"get_wrapper_attr": getattr, "set_wrapper_attr": setattr}
"""For a vector env with no envs inside it, such as the CartPole that takes the place of many single ones."""
_NO_LIMIT = 2**31 - 1
"""envpool's max_episode_steps for a task that has none."""


def _row(values: Any, env: int) -> Any:
    if isinstance(values, Mapping):
        return {key: _entry(values, key, env) for key in values}
    return values[env] if hasattr(values, "__len__") and getattr(values, "ndim", None) != 0 else values


def _entry(info: Any, key: str, env: int) -> Any:
    """One env's value in a batched info or a list of infos, or None where it reported none."""
    if not isinstance(info, Mapping):
        return (info[env] or {}).get(key)
    if key not in info or (f"_{key}" in info and not info[f"_{key}"][env]):
        return None
    return _row(info[key], env)


def _mentions(info: Any, key: str) -> bool:
    return key in info if isinstance(info, Mapping) else any(key in each for each in info)


def _own_call(envs: Any, name: str, /, *args: Any, **kwargs: Any) -> list[Any]:
    try:
        results = envs.call(name, *args, **kwargs)
    except AttributeError as error:
        if error.name != name:
            raise
        raise TrpoError(f"The vector env has no method {name}, nor have its envs.") from None
    return list(results) if isinstance(results, list | tuple) else [results]


class _KeepLastObservation(gymnasium.Wrapper):
    """In same-step mode gymnasium resets an env before it copies the last observation, which the env may overwrite."""

    def step(self, action: Any) -> Any:
        observation, reward, terminated, truncated, info = self.env.step(action)
        return (
            copy.deepcopy(observation) if terminated or truncated else observation,
            reward,
            terminated,
            truncated,
            info,
        )


def keeping_last_observations(envs: SyncVectorEnv) -> AbstractContextManager[None]:
    same_step = envs.autoreset_mode is AutoresetMode.SAME_STEP
    return replaced(envs, "envs", list(map(_KeepLastObservation, envs.envs)) if same_step else envs.envs)


@contextmanager
def killed_on_error(envs: AsyncVectorEnv) -> Iterator[None]:
    """After an error or a signal, its own close would wait for answers that may never come."""
    try:
        yield
    except BaseException as error:
        if not isinstance(error, GeneratorExit):
            for process in envs.processes:
                process.kill()
                process.join()
            envs.closed = True
        raise


class Vector(Envs):
    def __init__(self, envs: VectorEnv, info_keys: Sequence[str] = (), view: View | None = None) -> None:
        super().__init__(envs.num_envs, envs.single_observation_space, envs.single_action_space, info_keys, view)
        self.envs, inner = envs, envs.unwrapped
        limit = getattr(inner, "max_episode_steps", None) or getattr(inner, "max_episode_length", None)
        self.time_limit = None if limit is None or (most := int(torch.as_tensor(limit).max())) == _NO_LIMIT else most
        declared = getattr(inner, "autoreset_mode", None) or envs.metadata.get("autoreset_mode")
        self._mode = None if declared is None else AutoresetMode(declared)
        self.may_idle = self._mode in (None, AutoresetMode.NEXT_STEP)
        self._watch: NextStepWatch | None = None
        self._replays: ReplayWatch | None = None
        self._is_general = isinstance(inner, SyncVectorEnv | AsyncVectorEnv)
        """Whether it is one of gymnasium's two that hold ordinary envs."""
        self._ask_masks = self._method(MASK_METHOD, surely=True)
        self._whole_costs: set[str] = set()
        self._fractional_costs: set[str] = set()
        self._all_valid = np.ones(self.count, bool)
        self._valid: Any = self._all_valid

    def _reset_all(self, seeds: Sequence[int]) -> Any:
        if isinstance(inner := self.envs.unwrapped, SyncVectorEnv):
            for env, its_seed in zip(inner.envs, seeds, strict=True):
                replace_generators(env, its_seed)
        seed: Any = list(seeds) if self._is_general else seeds[0]
        return self.envs.reset(seed=seed)

    def _reset(self, seeds: Sequence[int], one_episode: bool) -> None:
        observations, info = self._reset_all(seeds)
        self._valid = self._all_valid
        try:
            self._read_observations(observations)
            self._read_masks(observations, info)
        except Misfit as misfit:
            raise self._fault(None, misfit) from None
        # A first episode is the same in every mode.
        self._watch = NextStepWatch(self.observations) if self._mode is None and not one_episode else None
        is_out_of_reach = isinstance(self.envs.unwrapped, AsyncVectorEnv)
        self._replays = ReplayWatch(self.observations) if is_out_of_reach and not one_episode else None

    def restart(self, numbers: list[int]) -> bool:
        # Some of gymnasium's vector wrappers refuse a reset of only a few envs, and other vector envs ignore the mask.
        if not (self._mode is AutoresetMode.DISABLED or isinstance(self.envs, SyncVectorEnv | AsyncVectorEnv | Pool)):
            return False
        chosen = np.isin(np.arange(self.count), numbers)
        try:
            self._reset_some(chosen)
        except Misfit as misfit:
            raise self._fault(None, misfit) from None
        except Exception as error:
            raise TrpoError(
                f"The vector env failed to reset only some of its envs: {describe(error)}. Set stagger=false."
            ) from error
        self._valid = self._valid | chosen
        self._check()
        return True

    def _reset_some(self, chosen: np.ndarray) -> None:
        observations, info = self.envs.reset(options={"reset_mask": chosen})
        self._read_observations(observations, chosen)
        self._read_masks(observations, info, chosen)

    def _step(self, actions: Arrays) -> Transition:
        try:
            return self._read_step(*self._step_all(actions))
        except Misfit as misfit:
            raise self._fault(None, misfit) from None
        except (EOFError, ConnectionError):
            if not isinstance(self.envs.unwrapped, AsyncVectorEnv):
                raise
            raise TrpoError(f"A subprocess of the vector env died at step {self._steps}.") from None

    def _step_all(self, actions: list[Any]) -> Any:
        result = self.envs.step(self.action_layout.nest(actions))
        if len(result) != 5:
            cure = OTHER_APIS.get(len(result), f"Return {STEP_RESULT}.")
            raise self._fault(None, f"{len(result)} values from step()", cure)
        if self.cost_keys:
            self._note_keys(result[4])
        return result

    def _note_keys(self, info: Any) -> None:
        if isinstance(info, Mapping):
            self.reported_keys.update(info)
            self._note_keys(info.get("final_info"))
        elif isinstance(info, list | tuple | np.ndarray):
            for each in info:
                self._note_keys(each)

    def _read_step(self, observations: Any, reward: Any, terminated: Any, truncated: Any, info: Any) -> Transition:
        rewards, valid = np.array(reward, np.float64).ravel(), self._valid
        if len(rewards) != self.count:
            raise Misfit(f"reward of shape {np.shape(reward)}, where one number for each env is needed")
        terminated, ended = np.array(terminated, bool), np.logical_or(terminated, truncated)
        if self._mode is None and any(_mentions(info, key) for key in FINAL_KEYS):
            self._mode, self._watch = AutoresetMode.SAME_STEP, None
        if self._watch:
            shown = [np.asarray(leaf.pick(observations)) for leaf in self.observation_layout.leaves]
            self._watch.see(rewards, ended, valid, shown)
        if valid is not self._all_valid:
            rewards[~valid], terminated, ended = 0, terminated & valid, ended & valid
        truncated, ended_envs = ended ^ terminated, ended.nonzero()[0].tolist()
        self._read_infos(info, ended, valid.nonzero()[0].tolist() if self.info_keys else ended_envs)

        last, self._valid = None, self._all_valid
        cut_short = [env for env in ended_envs if truncated[env]]
        if not ended_envs or self._mode is AutoresetMode.SAME_STEP:
            if cut_short:
                finals = (self._final_observation(info, env) for env in cut_short)
                last = list(map(np.concatenate, zip(*finals, strict=True)))
            self._read_observations(observations)
            self._read_masks(observations, info)
        else:
            # Nothing acts on a last observation, so its mask may be all zeros, and a terminated one may be anything.
            self._read_observations(observations, ~terminated)
            last = [array[cut_short] for array in self.observations] if cut_short else None
            self._read_masks(observations, info, ~ended)
            if self._mode is AutoresetMode.DISABLED:
                self._reset_some(ended)
            else:
                self._valid = ~ended
        if self._replays and not self._replays.is_done:
            self._replays.see(self.observations, ~valid if self._mode is AutoresetMode.NEXT_STEP else ended)
        return Transition(rewards, terminated, truncated, valid, self._infos, last)

    def _final_observation(self, info: Any, env: int) -> Arrays:
        """Where the env does not give it, the one before is the nearest there is."""
        for key in FINAL_KEYS:
            if (final := _entry(info, key, env)) is not None:
                return self.observation_layout.batch_of_one(final)
        return [array[env : env + 1] for array in self.observations]

    def _read_observations(self, observations: Any, rows: np.ndarray | None = None) -> None:
        for leaf, array in zip(self.observation_layout.leaves, self.observations, strict=False):
            if rows is None:
                array[:] = leaf.read(observations, (self.count,))
            else:
                leaf.read_rows(observations, rows, array)

    def _read_masks(self, observations: Any, info: Any, rows: np.ndarray | None = None) -> None:
        if self.masks is None and not (self._mask_is_observed or self._ask_masks or _mentions(info, MASK_KEY)):
            return
        asked = None
        for env in range(self.count) if rows is None else rows.nonzero()[0].tolist():
            mask = _entry(info, MASK_KEY, env)
            if mask is None and self._mask_is_observed:
                mask = _entry(observations, MASK_KEY, env)
            if mask is None and self._ask_masks:
                asked = asked or self._ask_masks()
                mask = asked[env] if self._is_general and len(asked) == self.count else _row(asked[0], env)
            self._set_mask(env, mask)

    def _read_infos(self, info: Any, ended: np.ndarray, envs: list[int]) -> None:
        keys = (*self.info_keys, "is_success", "success")
        if not envs or not any(_mentions(info, key) for key in (*keys, "final_info")):
            return
        for env in envs:
            final = _entry(info, "final_info", env) if ended[env] else None
            own = {key: _entry(info, key, env) for key in keys} if final is None else final
            try:
                self._read_info(env, {key: value for key, value in own.items() if value is not None}, ended[env])
            except Misfit as misfit:
                raise self._fault(env, misfit) from None
            if self._is_general:
                self._refuse_rounded_costs(own)

    def _refuse_rounded_costs(self, info: Mapping[str, Any]) -> None:
        """Gymnasium gives all envs' values the type of the first env's, so a 0 there turns another's 0.5 into 0."""
        for key in self.cost_keys:
            if isinstance(cost := info.get(key), np.integer | np.bool_):
                self._whole_costs.add(key)
            elif isinstance(cost, np.floating) and cost % 1:
                self._fractional_costs.add(key)
        if mixed := self._whole_costs & self._fractional_costs:
            raise TrpoError(
                f"info[{min(mixed)!r}] is an int at some steps and a fraction at others, which gymnasium's vector env "
                "then rounds. Always report a float, such as 0.0, or pass the callable that makes one env."
            )

    def _method(self, name: str, surely: bool = False) -> Callable[..., list[Any]] | None:
        """With `surely`, a `call` that cannot tell whether the method exists does not count."""
        inner: Any = self.envs.unwrapped
        # Asked for a method that its envs lack, AsyncVectorEnv would end its subprocesses.
        if self._is_general and all(inner.call("has_wrapper_attr", name)):
            return lambda *args, **kwargs: list(inner.call(name, *args, **kwargs))
        for layer in (*layers(self.envs), inner):
            if callable(method := getattr(layer, name, None)):
                return lambda *args, **kwargs: [method(*args, **kwargs)]
        if name in _ATTRIBUTE_METHODS and is_gymnasiums(type(inner)):
            return lambda *args: [_ATTRIBUTE_METHODS[name](inner, *args)]
        return partial(_own_call, inner, name) if hasattr(inner, "call") and not (surely or self._is_general) else None
