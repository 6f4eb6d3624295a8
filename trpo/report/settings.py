"""A run's settings under dotted keys: comparing them, and writing them as Hydra overrides."""

import re
import shlex
from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import Any

from trpo.errors import TrpoError
from trpo.settings.hydra_text import hydra_text
from trpo.settings.plain import flatten
from trpo.settings.presets import NO_PRESET, further_defaults, preset_settings
from trpo.settings.schema import BOOKKEEPING

Settings = dict[str, Any]

NOT_COMPARED = ("seed", "like", *BOOKKEEPING)

_PLAIN_KEY = re.compile(r"[A-Za-z][\w-]*", re.ASCII)


def by_override(settings: Mapping[Any, Any]) -> Settings:
    """Under the longest keys that an override can have, so that a label names only the argument that differs."""
    flat = flatten(settings, opens=lambda mapping: all(_PLAIN_KEY.fullmatch(str(key)) for key in mapping))
    # A refused job holds its settings as typed, with the null that removed a limit.
    return {key: value for key, value in flat.items() if value is not None or not key.startswith("limits")}


def limits_in(settings: Settings) -> dict[str, float]:
    numbers = {key: value for key, value in settings.items() if isinstance(value, int | float)}
    return {key.removeprefix("limits."): value for key, value in numbers.items() if key.startswith("limits.")}


def identity(settings: Settings) -> Hashable:
    """Equal for two runs when they differ in nothing that could change the result but the seed."""
    return frozenset((key, _comparable(value)) for key, value in settings.items() if key not in NOT_COMPARED)


def differing_keys(many: Sequence[Settings]) -> list[str]:
    keys = dict.fromkeys(key for settings in many for key in settings if key not in NOT_COMPARED)
    return [key for key in keys if len({_comparable(settings.get(key, ...)) for settings in many}) > 1]


def defaults(settings: Settings, env: str = NO_PRESET) -> Settings:
    """What the run's algo gives by default, with the preset of `env`."""
    try:
        algo, has_memory = str(settings.get("algo.name")), bool(settings.get("policy.memory"))
        has_limits = any(key.startswith("limits.") for key in settings)
        return by_override(preset_settings(env, algo, has_memory, settings.get("env.backend"), has_limits))
    except TrpoError:  # An unknown algo has no defaults, so every setting has to be spelt out.
        return {}


def overrides(settings: Settings, keys: Iterable[str]) -> list[str]:
    """`key=value` for those of the keys that the run has, and null for a limit that it has not."""
    return [f"{key}={hydra_text(settings.get(key))}" for key in keys if key in settings or key.startswith("limits.")]


def algo_choice(settings: Settings) -> str:
    return f"algo={hydra_text(settings.get('algo.name'))}"


def train_command(program: str, settings: Settings) -> str:
    """A line for a POSIX shell that trains with these settings."""
    presets = [f"env={hydra_text(settings['env.id'])}", algo_choice(settings)]
    changed = differing_keys([settings, defaults(settings, str(settings["env.id"]))])
    if "games/ale.yaml" in further_defaults(settings["env.id"], settings.get("env.backend"), False, False):
        changed = list(dict.fromkeys([*changed, "env.wrappers"]))  # even none: unsaid, the game's own would apply
    # Left unsaid, these would follow the task, and not stay at the default that the run had.
    following = ["batch_steps", "algo.max_kl", "policy.action_scale"]
    if {"policy.std", "policy.final_std"} & set(changed):
        following += ["policy.final_std", "adapt_noise"]
    changed = list(dict.fromkeys([*changed, *following]))
    # Only a preset's kwargs can be done without.
    deleted = [f"~{key}" for key in changed if key not in settings and ".kwargs." in key]
    return f"{program} {shlex.join(presets + deleted + overrides(settings, changed))}"


def _comparable(value: Any) -> Hashable:
    """Numbers compare by value, since a refused job holds them as typed: 2e5 for 200000."""
    match value:
        case list():
            return tuple(map(_comparable, value))
        case {"_tuple_": inner} | {"_path_": inner}:  # older runs hold a list or text in their place
            return _comparable(inner)
        case dict():
            return frozenset((key, _comparable(item)) for key, item in value.items())
        case float() if value.is_integer():
            return repr(int(value))
        case _:
            return repr(value)
