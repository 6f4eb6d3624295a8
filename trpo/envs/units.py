"""Keeping scores in the task's own units, whatever wrappers help it to be learned."""

import copy
import re
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import gymnasium
from gymnasium.vector import AsyncVectorEnv, SyncVectorEnv

from trpo.envs.wrapping import layers, replaced
from trpo.errors import TrpoError

_RUNNING_STATISTICS = ("obs_rms", "return_rms", "ret_rms")
"""As gymnasium's normalising wrappers name them, and their many copies."""
_TRAINING_AID = re.compile(
    r"((Clip|Clipped|Normali[sz]ed?)Rewards?|Reward(Clip|Clipping|Normali[sz]er)|EpisodicLife)(Env|Wrapper)?"
)
"""The usual names of the wrappers that change the units of a return."""
ENVPOOL_AIDS = ("reward_clip", "episodic_life")
"""The options of envpool's Atari tasks that do."""


def _remove(wrapper: str) -> TrpoError:
    return TrpoError(
        f"Remove the {wrapper} wrapper. trpo normalises observations and values itself, "
        "saves the statistics with the policy, and reports returns in the env's own units."
    )


def refuse_false_units(env: Any) -> None:
    """Refuse running statistics, which are no part of the policy, and aids that evaluation cannot leave out."""
    for layer in layers(env):
        if vars(layer).keys() & _RUNNING_STATISTICS and getattr(layer, "update_running_mean", True):
            raise _remove(type(layer).__name__)
    inner: Any = env.unwrapped
    if isinstance(inner, SyncVectorEnv):
        refuse_false_units(inner.envs[0])
    elif isinstance(inner, AsyncVectorEnv):
        _refuse_aids_out_of_reach(inner)
    elif hasattr(inner, "all_env_ids") and (aids := [name for name in ENVPOOL_AIDS if inner.config.get(name)]):
        raise TrpoError(
            f"{aids[0]} would falsify the scores of a pool that is already set up. Name the task instead, "
            f"with env.backend=envpool and env.kwargs.{aids[0]}=true: evaluation then leaves it out."
        )


def _refuse_aids_out_of_reach(envs: AsyncVectorEnv) -> None:
    def attribute(name: str) -> Any:
        return envs.get_attr(name)[0] if all(envs.call("has_wrapper_attr", name)) else None

    names = re.findall(r"<(\w+)", envs.call("__str__")[0])
    if any(map(attribute, _RUNNING_STATISTICS)) and attribute("update_running_mean") is not False:
        raise _remove(next((name for name in names if "Normali" in name), "normalising"))
    aids = [*filter(_TRAINING_AID.fullmatch, names), *filter(attribute, ["terminal_on_life_loss"])]
    transforms = [name for name in names if "Reward" in name][:1] == ["TransformReward"]
    if transforms and _saturates(lambda reward: envs.call("reward", reward)[0]):
        aids.append("A TransformReward that clips")
    if aids:
        raise TrpoError(
            f"{aids[0]} would falsify the scores, and inside an AsyncVectorEnv evaluation cannot leave it out. "
            "Pass the callable that makes one env, and set workers to step its copies in parallel."
        )


def _saturates(transform: Callable[[float], Any]) -> bool:
    return bool(transform(1e6) == transform(1e9) > transform(-1e6))


def _clips_rewards(layer: Any) -> bool:
    if not isinstance(layer, gymnasium.RewardWrapper):
        return False
    try:
        return _saturates(copy.deepcopy(layer, {id(layer.env): layer.env}).reward)
    except Exception:  # it needs a running env, so it is more than a clip
        return False


class _AllLives(gymnasium.Wrapper):
    """Joins the episodes that an EpisodicLifeEnv further in makes of one game. Its resets restart the ball."""

    def __init__(self, env: gymnasium.Env, lives: Any) -> None:
        super().__init__(env)
        self._lives = lives

    def reset(self, **kwargs: Any) -> Any:
        self._lives.was_real_done = True
        return self.env.reset(**kwargs)

    def step(self, action: Any) -> Any:
        observation, reward, terminated, truncated, info = self.env.step(action)
        if terminated and not (truncated or self._lives.was_real_done):
            observation, info = self.env.reset()
            terminated = False
        return observation, reward, terminated, truncated, info


@contextmanager
def in_own_units(env: Any) -> Iterator[Any]:
    """The env, for a while without the wrappers that clip its rewards or end an episode when a life is lost."""
    with ExitStack() as stack:
        if isinstance(inner := env.unwrapped, SyncVectorEnv):
            plain = [stack.enter_context(in_own_units(each)) for each in inner.envs]
            stack.enter_context(replaced(inner, "envs", plain))
        lives = None
        for layer in reversed(list(layers(env))):
            if isinstance(layer, _AllLives):
                lives = None  # they are joined already
            elif "was_real_done" in vars(layer):
                lives = layer
                stack.callback(setattr, layer, "was_real_done", True)  # so that the next reset begins a game
            elif _TRAINING_AID.fullmatch(type(layer).__name__) or _clips_rewards(layer):
                continue
            elif vars(layer).get("terminal_on_life_loss"):
                stack.enter_context(replaced(layer, "terminal_on_life_loss", False))
            if getattr(layer, "env", inner) is not inner:
                stack.enter_context(replaced(layer, "env", inner))
            inner = layer
        yield inner if lives is None else _AllLives(inner, lives)
