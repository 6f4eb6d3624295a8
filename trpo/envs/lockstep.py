"""Ordinary gymnasium envs, stepped in turn."""

import random
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import gymnasium
import numpy as np

from trpo.envs.contract import MASK_KEY, MASK_METHOD, OTHER_APIS, STEP_RESULT, Envs, Transition, View
from trpo.envs.seeds import replace_generators
from trpo.envs.spaces import Arrays, Misfit, read_number
from trpo.errors import TrpoError

_NUMBERS = (float, int, np.floating)


def _attribute(env: gymnasium.Env, name: str) -> Any:
    return env.get_wrapper_attr(name) if env.has_wrapper_attr(name) else None


class Lockstep(Envs):
    """Resets an env the moment its episode ends, and reads only the parts of `info` that are wanted."""

    plays_in_sequence = False
    """Whether the env ignores its seed, so that its copy in another worker plays the same episodes."""

    def __init__(self, envs: Sequence[gymnasium.Env], info_keys: Sequence[str] = (), view: View | None = None) -> None:
        super().__init__(len(envs), envs[0].observation_space, envs[0].action_space, info_keys, view)
        self.envs = envs
        self.time_limit = _attribute(envs[0], "_max_episode_steps")
        leaves = self.observation_layout.leaves
        self._readers = [(leaf.read, array) for leaf, array in zip(leaves, self.observations, strict=True)]
        self._mask_methods = [_attribute(env, MASK_METHOD) for env in envs] if self._method(MASK_METHOD) else None
        self._one_episode = False
        self._retired: list[int] = []
        self._terminated, self._truncated, self._valid = self._flags = np.zeros((3, self.count), bool)
        self._plain_flags = np.repeat([[False], [False], [True]], self.count, axis=1)

    def _reset(self, seeds: Sequence[int], one_episode: bool) -> None:
        self._one_episode, self._retired = one_episode, []
        self._start_episodes(dict(enumerate(seeds)))

    def restart(self, numbers: list[int]) -> bool:
        self._start_episodes(dict.fromkeys(numbers))
        self._check()
        return True

    def _start_episodes(self, seeds: Mapping[int, int | None]) -> None:
        for index, seed in seeds.items():
            try:
                self._start_episode(index, seed)
            except Misfit as misfit:
                raise self._fault(index, misfit) from None

    def _start_episode(self, index: int, seed: int | None) -> None:
        env = self.envs[index]
        if seed is not None:
            replace_generators(env, seed)
        if self.plays_in_sequence and self.first_number:
            for _ in range(random.randint(0, 2 * self.first_number)):
                env.reset()
        result = env.reset() if seed is None else env.reset(seed=seed)
        if not (isinstance(result, tuple) and len(result) == 2 and isinstance(result[1], dict)):
            raise Misfit(f"{result!r:.200} from reset(), not (observation, info dict)")
        self._observe(index, result[0], result[1].get(MASK_KEY))

    def _observe(self, index: int, observation: Any, mask: Any) -> None:
        for read, array in self._readers:
            array[index] = read(observation)
        if mask is None and self._mask_is_observed:
            mask = observation.get(MASK_KEY)
        if mask is None and self._mask_methods:
            mask = self._mask_methods[index]()
        if mask is not None or self.masks is not None:
            self._set_mask(index, mask)

    def _step(self, actions: Arrays) -> Transition:
        rewards: list[Any] = [0.0] * self.count
        last = []
        self._flags[:] = self._plain_flags
        try:
            for index, action in enumerate(self.action_layout.members(actions)):
                if index in self._retired:
                    self._valid[index] = False
                    continue
                result = self.envs[index].step(action)
                try:
                    observation, reward, terminated, truncated, info = result
                    ended, mask = bool(terminated or truncated), info.get(MASK_KEY)
                except (TypeError, ValueError, AttributeError):
                    raise self._bad_step(index, result) from None
                rewards[index] = reward if isinstance(reward, _NUMBERS) else read_number(reward, "reward")
                if ended or self.info_keys:
                    self._read_info(index, info, ended)
                if not ended:
                    self._observe(index, observation, mask)
                    continue
                if terminated:
                    self._terminated[index] = True
                else:
                    self._truncated[index] = True
                    last.append(self.observation_layout.batch_of_one(observation))
                if self._one_episode:
                    self._retired.append(index)
                else:
                    self._start_episode(index, None)
        except Misfit as misfit:
            raise self._fault(index, misfit) from None
        joined = list(map(np.concatenate, zip(*last, strict=True))) if last else None
        paid = np.array(rewards, np.float64)
        return Transition(paid, self._terminated, self._truncated, self._valid, self._infos, joined)

    def _bad_step(self, index: int, result: Any) -> TrpoError:
        if isinstance(result, Sequence) and len(result) in OTHER_APIS:
            return self._fault(index, f"{len(result)} values from step()", OTHER_APIS[len(result)])
        return self._fault(index, f"{result!r:.200} from step(), not {STEP_RESULT}")

    def _method(self, name: str) -> Callable[..., list[Any]] | None:
        methods = [_attribute(env, name) for env in self.envs]
        if not all(map(callable, methods)):
            return None
        return lambda *args, **kwargs: [method(*args, **kwargs) for method in methods]
