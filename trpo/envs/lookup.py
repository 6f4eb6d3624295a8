"""What the name of an env refers to."""

import importlib.metadata
import importlib.util
import re
from contextlib import suppress
from typing import Any

import gymnasium
from gymnasium.envs.registration import EnvSpec, find_highest_version, get_env_id, parse_env_id

from trpo.errors import TrpoError, did_you_mean, import_extra, missing_extra
from trpo.settings import names

_EXTRAS = {"gymnasium.envs.mujoco": ("mujoco", "mujoco"), "gymnasium.envs.box2d": ("Box2D", "box2d")}


def registered(name: str) -> EnvSpec | None:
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


def _package_that_registers(name: str) -> str | None:
    """Found by reading the installed packages that build on gymnasium. None of them is imported."""
    stem = re.split(r"(?<=/)|-v\d+$|(?<=-)", name)[0]
    mention = re.compile(rb"""["']%b""" % re.escape(stem.encode()) + (b"" if stem.endswith(("/", "-")) else rb"[-{]"))
    for package in importlib.metadata.distributions():
        if any(re.match(r"gymnasium\b", needed, re.I) for needed in package.requires or ()) and package.name not in (
            "gymnasium",
            "envpool",
        ):
            for file in package.files or ():
                if file.suffix == ".py" and re.search(r"__init__|regist", file.name) and file.parts[0].isidentifier():
                    with suppress(OSError):
                        source = file.read_binary()
                        if b"register(" in source and mention.search(source):
                            return file.parts[0]
    return None


def _register_games(name: str) -> None:
    """Of the two suites that have presets, so that their ids need no module."""
    if name.startswith("ALE/") or "NoFrameskip-v" in name:
        import_extra("ale_py", name, "atari")
    elif name.startswith("MinAtar/") and not any(known.startswith("MinAtar/") for known in gymnasium.registry):
        import_extra("minatar.gym", name, "minatar").register_envs()


def look_up(name: str) -> Any:
    module, _, inner = name.rpartition(":")
    _register_games(inner)
    if module:
        names.import_module(module)
        try:
            return names.find(name)
        except TrpoError:
            if spec := registered(inner):
                return spec
            raise
    if spec := registered(name):
        _check_installed(spec)
        return spec
    if package := _package_that_registers(name):
        raise TrpoError(f"There is no env {name} until {package} is imported. Name it as {package}:{name}")
    hint = did_you_mean(name, gymnasium.registry)
    raise TrpoError(
        f"There is no preset or gymnasium env {name}.{hint} "
        f"An env that another package registers is named with its module, as module:{name}"
    )


def is_made(env: Any) -> bool:
    """Whether it is an env, and not what makes one. A simulator may be of any class."""
    return not isinstance(env, type) and callable(getattr(env, "step", None))


def name_of_object(env: Any) -> str:
    if is_made(env):
        inner = getattr(env, "unwrapped", env)
        return f"<{getattr(getattr(inner, 'spec', None), 'id', None) or names.name_of(type(inner))}>"
    return env.id if isinstance(env, EnvSpec) else names.name_of(env)
