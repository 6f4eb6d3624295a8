"""Gymnasium wrappers: those from the settings, and those that an env already has."""

import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from typing import Any

import gymnasium
from gymnasium import wrappers

from trpo.errors import describe
from trpo.settings import names


def is_gymnasiums(thing: Any) -> bool:
    """Of a class, a function or an entry point."""
    return str(getattr(thing, "__module__", thing)).startswith("gymnasium.")


def find_wrapper(entry: Any) -> Callable[[gymnasium.Env], gymnasium.Env]:
    arguments = dict(entry) if isinstance(entry, Mapping) else {"name": entry}
    wrapper = arguments.pop("name")
    if isinstance(wrapper, str):
        wrapper = names.find(wrapper if ":" in wrapper else f"gymnasium.wrappers:{wrapper}")
    if is_gymnasiums(wrapper) and isinstance(arguments.get("shape"), list):  # as a command line or YAML gives it
        arguments["shape"] = tuple(arguments["shape"])
    return partial(names.call_with, "env.wrappers", wrapper, kwargs=arguments)


def layers(env: Any) -> Iterator[Any]:
    """The wrappers, outermost first. A simulator may have no `unwrapped`, or keep what it wraps to itself."""
    while env is not (inner := getattr(env, "unwrapped", env)):
        yield env
        env = getattr(env, "env", inner)


def with_time_limit(env: gymnasium.Env, limit: int) -> gymnasium.Env:
    existing = [layer for layer in layers(env) if isinstance(layer, wrappers.TimeLimit)]
    for layer in existing:
        layer._max_episode_steps = limit
    return env if existing else wrappers.TimeLimit(env, limit)


@contextmanager
def replaced(owner: Any, name: str, value: Any) -> Iterator[None]:
    """An env of the caller's is handed back as it came."""
    before = getattr(owner, name)
    setattr(owner, name, value)
    try:
        yield
    finally:
        setattr(owner, name, before)


def close_gently(env: Any) -> None:
    """What was learned or scored is worth more than a clean end of the simulator."""
    try:
        env.close()
    except (Exception, SystemExit) as error:
        warnings.warn(f"The env's close() failed, which does not affect the results. {describe(error)}", stacklevel=1)
