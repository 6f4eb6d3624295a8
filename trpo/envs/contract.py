"""What the rest of the trainer knows of environments."""

import math
import traceback
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import ExitStack, suppress
from types import TracebackType
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from gymnasium import Space
from gymnasium.spaces import Dict
from torch import Tensor

from trpo.envs.spaces import Arrays, Layout, Misfit, read_number
from trpo.errors import TrpoError, did_you_mean

View = Callable[[Space], Space]
"""From an env's observation space to the part of it that is read."""

MASK_KEY, MASK_METHOD = "action_mask", "action_masks"
_ENDLESS_STEPS = 10_000
STEP_RESULT = "(observation, reward, terminated, truncated, info dict)"
OTHER_APIS = {
    4: f"That is gym's old API. Return {STEP_RESULT}, with truncated for an episode that ran out of time.",
    6: f'Safety-Gymnasium\'s has the cost as its third. Return {STEP_RESULT}, with the cost in info["cost"], as the '
    "wrapper safety_gymnasium.wrappers:SafetyGymnasium2Gymnasium does, and set limits.cost.",
}
"""By the number of values that `step` returns."""


def _cure_for_unpacking(error: ValueError) -> str | None:
    """For one of gymnasium's wrappers or vector envs that came upon such a step first."""
    *_, (frame, _) = traceback.walk_tb(error.__traceback__)
    if not (frame.f_globals["__name__"].startswith("gymnasium.") and "values to unpack (expected 5" in str(error)):
        return None
    return OTHER_APIS[6 if "too many" in str(error) else 4]


def check_cost(key: str, cost: float) -> None:
    if not math.isfinite(cost):
        raise Misfit(f"info[{key!r}] = {cost}, where limits.{key} needs a finite number")


class Transition(NamedTuple):
    """One step of N envs, as arrays or as tensors on their device. The next step may overwrite them."""

    rewards: Any
    terminated: Any
    truncated: Any
    """True only where not terminated."""
    valid: Any
    """False where an env took no real step, as when it spent it on a reset. Such a row pays 0 and ends nothing."""
    infos: Any
    """[N, K]: a column for each of `info_keys`, then one for success at an episode's end. NaN where not reported."""
    last: list[Any] | None
    """The true last observations of the truncated envs, in env order. Tensors have a row for every other env too."""


class Envs(ABC):
    """A batch of envs. After `reset` and each `step`, `observations` and `masks` are what to act on next.

    Both are this object's own copies, as arrays or as tensors on `device`. The next step may overwrite them.
    """

    time_limit: int | None = None
    device = torch.device("cpu")
    """Where the envs live, and so where a policy best acts on them."""
    native: Any = staticmethod(Tensor.numpy)
    """From a tensor on `device` to the kind of array that these envs give and take, in the same memory."""
    look_every = 1
    """Steps after which it is worth waiting for the device, to see how the episodes stand."""
    may_idle = False
    """Whether an env spends a step on each reset."""
    cost_keys: tuple[str, ...] = ()
    shares_simulator = False
    """Whether another copy of the env in this process would disturb these."""
    play_alike = False
    """Whether a policy would play the same episode in all of them, so that only one may count in a score."""

    def __init__(
        self, count: int, observation_space: Space, action_space: Space, info_keys: Sequence[str], view: View | None
    ) -> None:
        self.count, self.info_keys = count, tuple(info_keys)
        self.logged_keys = self.info_keys
        """Those that were asked for, and not only for a limit."""
        self.reported_keys: set[str] = set()
        """Every key in the infos that were read."""
        self.first_number = 0
        """What messages call env 0: with several workers, the envs are numbered through."""
        self.observation_layout = Layout(view(observation_space) if view else observation_space, "observation")
        self.action_layout = Layout(action_space, "action")
        self.observations: list[Any] = self.observation_layout.empty(count)
        self.shown: dict[str, Tensor] = self.observation_layout.by_name(map(torch.from_numpy, self.observations))
        """The observations as a policy reads them."""
        self.masks: Any = None
        self._mask_is_observed = isinstance(observation_space, Dict) and MASK_KEY in observation_space.spaces
        self._infos = np.empty((count, len(info_keys) + 1))
        self._steps = 0
        self.on_close = ExitStack()

    def reset(self, seeds: Sequence[int], one_episode: bool = False) -> None:
        """With `one_episode`, an env may stay idle once its episode has ended."""
        self._steps = 0
        self._reset(seeds, one_episode)
        self._check()

    def step(self, actions: list[Any]) -> Transition:
        self._steps += 1
        self._infos.fill(np.nan)
        try:
            transition = self._step(actions)
        except ValueError as error:
            if not (cure := _cure_for_unpacking(error)):
                raise
            raise TrpoError(f"The env's step() does not return 5 values. {cure}") from error
        rewards = transition.rewards
        if not math.isfinite(sum(rewards.tolist())):
            env = int(np.isfinite(rewards).argmin())
            raise self._fault(env, f"{'NaN' if np.isnan(rewards[env]) else rewards[env]} in reward")
        self._check()
        if transition.last and (fault := self.observation_layout.first_fault(transition.last)):
            raise self._fault(transition.truncated.nonzero()[0][fault[0]], fault[1])
        return transition

    def restart(self, numbers: list[int]) -> bool:
        """Give up the episodes of these envs for new ones. False if they can only be reset all together."""
        return False

    def check(self) -> None:
        """Raise the first fault since the last call, if `step` has not. It leaves those on a device unread."""
        return

    def of_truncated(self, last: Sequence[Sequence[Any]], truncated: Tensor) -> list[Tensor]:
        """From each `Transition.last` of a run of steps to one row for each flag in `truncated` [T, N]."""
        leaves = zip(self.observation_layout.empty(0), *last, strict=True)
        return [torch.from_numpy(np.concatenate(leaf)) for leaf in leaves]

    @property
    def is_disturbed(self) -> bool:
        """Whether an evaluation has used the same simulator since `reset`, so that the episodes are gone."""
        return False

    def watch_costs(self, keys: Iterable[str]) -> None:
        """Make these the first `info_keys`. Where a step reports one, it must be a finite number."""
        self.cost_keys = tuple(keys)
        self.info_keys = tuple(dict.fromkeys((*self.cost_keys, *self.info_keys)))
        self._infos = np.empty((self.count, len(self.info_keys) + 1))

    def to_score(self, episodes: int) -> Any:
        """The numbers of the envs whose episodes count, if not all are needed."""
        return np.arange(episodes)

    def absent_costs(self) -> str:
        """Words on the first cost that no step has reported, if there is one."""
        known = sorted(key for key in self.reported_keys if isinstance(key, str) and not key.startswith("_"))
        for key in self.cost_keys:
            if key not in self.reported_keys:
                others = f"Its info has {', '.join(known) or 'no keys':.500}.{did_you_mean(key, known)}"
                return f"the env never reported info[{key!r}], which limits.{key} needs. {others}"
        return ""

    def step_cap(self, asked: int | None) -> int:
        """The steps after which to give up on an episode that is being scored."""
        return asked or self.time_limit or _ENDLESS_STEPS

    def call(self, name: str, /, *args: Any, **kwargs: Any) -> list[Any]:
        """What the method `name` returns, from every env. A vector env with no envs inside it is called once."""
        if (method := self._method(name)) is None:
            raise TrpoError(f"The env has no method {name}, nor have its wrappers.")
        return method(*args, **kwargs)

    @abstractmethod
    def _reset(self, seeds: Sequence[int], one_episode: bool) -> None: ...

    @abstractmethod
    def _step(self, actions: Arrays) -> Transition: ...

    @abstractmethod
    def _method(self, name: str) -> Callable[..., list[Any]] | None:
        """A function that calls `name` on every env, if they have it."""

    def close(self) -> None:
        self.on_close.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        self.on_close.__exit__(kind, error, trace)

    def _takes_masks(self) -> bool:
        layout = self.action_layout
        if not layout.mask_width and any(leaf.space.dtype.kind in "iu" for leaf in layout.leaves):
            raise Misfit(f"an action mask for {layout.space} (a mask needs Discrete or MultiDiscrete)")
        return bool(layout.mask_width)

    def _set_mask(self, env: int, mask: Any) -> None:
        if mask is not None and self._takes_masks():
            if self.masks is None:
                self.masks = np.ones((self.count, self.action_layout.mask_width), bool)
            self.masks[env] = self.action_layout.read_mask(mask)
        elif self.masks is not None:
            self.masks[env] = True

    def _read_info(self, env: int, info: Mapping[str, Any], ended: bool) -> None:
        self.reported_keys.update(info)
        for column, key in enumerate(self.info_keys):
            if (value := info.get(key)) is not None or (key in info and key in self.cost_keys):
                self._infos[env, column] = number = read_number(value, f"info[{key!r}]")
                if key in self.cost_keys:
                    check_cost(key, number)
        if ended and (value := info.get("is_success")) is not None:
            self._infos[env, -1] = read_number(value, "info['is_success']")
        elif ended and (value := info.get("success")) is not None:
            with suppress(Misfit, ValueError):  # so plain a word may mean something else
                self._infos[env, -1] = read_number(value, "success")

    def _check(self) -> None:
        if fault := self.observation_layout.first_fault(self.observations):
            raise self._fault(*fault)
        if self.masks is not None and (env := self.action_layout.first_dead_end(self.masks)) is not None:
            raise self._fault(env, "an action mask with no legal action")

    def _fault(self, env: int | None, what: object, cure: str = "") -> TrpoError:
        who = "The vector env" if env is None else f"Env {self.first_number + env}"
        when = f"step {self._steps}" if self._steps else "its first reset"
        return TrpoError(f"{who} returned {what}, at {when}. {cure}".strip())
