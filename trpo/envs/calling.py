"""Calling what makes an env, with the user's arguments."""

import inspect
import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import gymnasium

from trpo.envs.wrapping import is_gymnasiums, layers
from trpo.errors import TrpoError
from trpo.settings import names


def is_trusted(env: gymnasium.Env) -> bool:
    """gymnasium's own envs and wrappers keep apart and follow their seeds."""
    return all(is_gymnasiums(type(layer)) for layer in (*layers(env), env.unwrapped))


@contextmanager
def _mujoco_warnings_as_python(origin: Any) -> Iterator[None]:
    """Loading a model, MuJoCo would print each warning for each env, and write MUJOCO_LOG.TXT."""
    if not str(getattr(origin, "entry_point", "")).startswith("gymnasium.envs.mujoco"):
        yield
        return
    import mujoco

    messages: list[str] = []
    callers = mujoco.get_mju_user_warning()
    mujoco.set_mju_user_warning(messages.append)
    try:
        yield
    finally:
        mujoco.set_mju_user_warning(callers)
    for message in messages:
        if "deprecat" not in message.lower():  # in gymnasium's own models, which the user cannot change
            warnings.warn(f"MuJoCo: {message}", stacklevel=1)


def _own_containers(value: Any) -> Any:
    """Each env gets its own lists and dicts, and shares any other object, such as a data set."""
    if type(value) is dict:
        return {key: _own_containers(item) for key, item in value.items()}
    return list(map(_own_containers, value)) if type(value) is list else value


def count_parameter(make: Any) -> inspect.Parameter | None:
    """`num_envs`, of a class or factory that takes it by name."""
    try:
        parameter = inspect.signature(make).parameters.get("num_envs")
    except (TypeError, ValueError):  # not callable, or compiled
        return None
    return parameter if parameter and parameter.kind is not parameter.POSITIONAL_ONLY else None


def call_maker(name: str, origin: Any, make: Callable[..., Any], kwargs: Mapping[str, Any], setting: str) -> Any:
    """`setting` is where the arguments came from."""
    try:
        with names.working_directory_importable(), _mujoco_warnings_as_python(origin):
            return names.call_with(setting, make, kwargs=_own_containers(dict(kwargs)))
    except (gymnasium.error.DependencyNotInstalled, ImportError) as error:
        if isinstance(error, ImportError) and not is_gymnasiums(getattr(origin, "entry_point", None)):
            raise
        raise TrpoError(f"{name} cannot be made: {error}") from None
