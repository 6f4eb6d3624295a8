"""What a command or a Python call asks for, and which of it the user said rather than the defaults."""

import copy
import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from omegaconf import DictConfig, ListConfig

from trpo.errors import TrpoError
from trpo.settings.limits import check_sizes
from trpo.settings.names import find
from trpo.settings.own_presets import INHERITED, OWN, MarkedPresets
from trpo.settings.plain import restore, store_by_name, texts_in
from trpo.settings.presets import (
    NO_PRESET,
    Choices,
    check_own_presets,
    compose_presets,
    further_defaults,
    is_own_rule,
    names_set_by,
    reading_settings,
    task_of,
    with_defaults,
)
from trpo.settings.references import Verbatim, map_leaves, resolve, to_container, unwrapped
from trpo.settings.schema import Config, parse, setting_names

Place = tuple[Any, ...]
"""The keys that lead to a setting, or into its value."""

ENV_ID, ALGO_NAME = ("env", "id"), ("algo", "name")
_ARGUMENT_DEPTH = len(("env", "kwargs", "name"))
_ROOTS = "|".join(name for name in setting_names() if "." not in name)
_INTERPOLATION = re.compile(rf"\$\{{\s*(\.|[\w.]+:|({_ROOTS})[.\[}}])")
"""In Python, other text with `${` in it is only text, such as a template for the env."""


@dataclass(frozen=True)
class Request:
    settings: dict[str, Any]
    """Defaults, presets and overrides. Interpolations are resolved last, so they see what was set after them."""
    given: tuple[Place, ...] = ()
    choices: Choices = ()
    config_dir: str | None = None
    has_defaults: bool = True
    """False once an earlier run's settings have taken their place."""

    def updated(self, **settings: Any) -> "Request":
        """With these values, which are taken as they are."""
        verbatim = {name: Verbatim(value) for name, value in settings.items()}
        return replace(self, settings=self.settings | verbatim, given=(*self.given, *((name,) for name in settings)))

    @cached_property
    def resolved(self) -> dict[str, Any]:
        with reading_settings():
            settings = resolve(self.settings)
            if self.has_defaults and (files := _further_defaults(settings)):
                return resolve(with_defaults(self.settings, files, self._said_names()))
            return settings

    def as_typed(self) -> dict[str, Any]:
        """For the folder of a job that was refused, perhaps for an interpolation."""
        try:
            return self.resolved
        except TrpoError:
            return dict(unwrapped(self.settings))

    def config(self) -> Config:
        settings = self.resolved
        if isinstance(settings["env"], dict) and settings["env"].get("id") is None:
            raise TrpoError('Name an env: a preset such as "CartPole", an id, or a callable that makes one.')
        config = parse(Config, settings, read=lambda name, value: restore(value, find))
        if self.has_defaults:
            unsaid = frozenset(setting_names()) - self._said_names()
            tuned = names_set_by((*self.choices, *self._inherited()), _further_defaults(settings))
            config = replace(config, unsaid=unsaid, untuned=unsaid - tuned)
        check_sizes(config)
        return config

    def _said_names(self) -> set[str]:
        return {".".join(map(str, place)) for place in self.said()}

    def said(self) -> list[Place]:
        """What the user set, by an override or in a preset of their own."""
        return [*(place for place in places_in(self._marked) if _at(self._marked, place) == OWN), *self.given]

    def _inherited(self) -> Choices:
        return tuple((group, name) for name, group in self._marked.get(INHERITED, {}).items())

    @cached_property
    def _marked(self) -> dict[str, Any]:
        return {} if self.config_dir is None else compose_presets(self.choices, self.config_dir, MarkedPresets)

    def over(self, stored: Mapping[str, Any], not_inherited: Iterable[str]) -> "Request":
        """What the user said, laid over a run's settings in place of the defaults and the built-in presets."""
        settings = map_leaves(copy.deepcopy(dict(stored)), _as_resolved)
        said = [*self.said(), *((name,) for name in not_inherited)]
        env = _at(self.settings, ENV_ID)
        if isinstance(env, str) and env == task_of(_at(stored, ENV_ID)):  # a newer version may have come out since
            said = [place for place in said if place != ENV_ID]
        if ALGO_NAME in said:
            _change_method(settings, _at(self.settings, ALGO_NAME))
        for place in said:
            _copy_setting(self.settings, settings, place)
        return replace(self, settings=settings, has_defaults=False)


def _further_defaults(settings: dict[str, Any]) -> list[str]:
    has_memory, limits = _at(settings, ("policy", "memory")) not in (0, _ABSENT), _at(settings, ("limits",))
    has_limits = isinstance(limits, dict) and any(limit is not None for limit in limits.values())
    return further_defaults(_at(settings, ENV_ID), _at(settings, ("env", "backend")), has_memory, has_limits)


def _change_method(settings: dict[str, Any], method: Any) -> None:
    """Another method inherits neither the arguments of the first, nor what its preset set, such as a step size."""
    earlier, env = _at(settings, ALGO_NAME), ("env", task_of(_at(settings, ENV_ID)))
    if earlier in (method, store_by_name(method, keeps_references=False)):
        return
    old, new = (compose_presets((env, ("algo", _preset_of(name)))) for name in (earlier, method))
    for place in places_in(new):
        if _at(old, place) != _at(new, place) or place == ("algo", "kwargs"):
            _copy_setting(new, settings, place)


def _preset_of(method: Any) -> str:
    return method if isinstance(method, str) and not is_own_rule(method) else "trpo"


_ABSENT = object()


def _at(tree: Any, place: Place) -> Any:
    for key in place:
        if type(tree) is list and str(key).isdigit() and int(key) < len(tree):
            tree = tree[int(key)]
        else:
            tree = tree.get(key, _ABSENT) if type(tree) is dict else _ABSENT
    return tree


def _copy_setting(source: dict[str, Any], target: dict[str, Any], place: Place) -> None:
    value, holder = _at(source, place), _at(target, place[:-1])
    if type(holder) is dict and value is _ABSENT:
        holder.pop(place[-1], None)
    elif type(holder) is dict:
        holder[place[-1]] = value
    elif type(holder) is list and _at(target, place) is not _ABSENT and value is not _ABSENT:
        holder[int(place[-1])] = value
    else:
        _copy_setting(source, target, place[:-1])


def places_in(value: Any, place: Place = ()) -> Iterator[Place]:
    """Each setting in a value. An argument in kwargs counts as one, whatever it holds, and so do empty kwargs."""
    if type(value) is dict and len(place) < _ARGUMENT_DEPTH - (not value):
        for key, item in value.items():
            yield from places_in(item, (*place, key))
    else:
        yield place


def _as_resolved(value: Any) -> Any:
    return Verbatim(value) if isinstance(value, str) and "${" in value else value


def _as_typed(value: Any) -> Any:
    return value if isinstance(value, str) and _INTERPOLATION.search(value) else _as_resolved(value)


def _as_on_command_line(value: Any, depth: int = 0) -> Any:
    """The caller's mappings as dicts and sequences as lists, down to the arguments, which stay what they are."""
    if depth < _ARGUMENT_DEPTH:
        if isinstance(value, DictConfig | ListConfig):
            return to_container(value, _as_resolved)
        if isinstance(value, Mapping):
            return {key: _as_on_command_line(item, depth + 1) for key, item in value.items()}
        if type(value) in (list, tuple):
            return [_as_on_command_line(item, depth + 1) for item in value]
    return map_leaves(value, _as_typed)


def _merge(settings: dict[str, Any], overrides: Mapping[str, Any], depth: int = 1) -> None:
    for key, value in overrides.items():
        if type(value) is dict and type(settings.get(key)) is dict:
            _merge(settings[key], value, depth + 1)
        else:
            is_data = depth >= _ARGUMENT_DEPTH and type(value) in (dict, list) and "${" not in "".join(texts_in(value))
            settings[key] = Verbatim(value) if is_data else value  # OmegaConf would hand on a copy


def python_request(task: Any, arguments: Mapping[str, Any]) -> Request:
    """`task`, `env` and `algo` choose presets as `env=` and `algo=` do."""
    overrides = _as_on_command_line(dict(arguments))
    config_dir = overrides.pop("config_dir", None)
    if overrides.get("limits") == {}:  # merged, it would leave those of a preset or an earlier run
        overrides["limits"] = None
    if task is None:
        has_group = type(overrides.get("env", {})) is dict
        task = overrides.get("env", {}).get("id") if has_group else overrides.pop("env")
    chooses_algo = type(overrides.get("algo", {})) is not dict
    method = overrides.pop("algo") if chooses_algo else overrides.get("algo", {}).get("name", "trpo")
    given = (*[ENV_ID] * (task is not None), *[ALGO_NAME] * chooses_algo, *places_in(overrides))
    env_preset = task if isinstance(task, str) and "${" not in task else NO_PRESET
    choices = (("env", env_preset), ("algo", _preset_of(method)))
    if config_dir is not None:
        check_own_presets(config_dir := str(config_dir), choices, env_is_named=True)
    settings = compose_presets(choices, config_dir)
    if env_preset is NO_PRESET:
        settings["env"]["id"] = task
    if method != _preset_of(method):
        settings["algo"]["name"] = method
    _merge(settings, overrides)
    return Request(settings, given, choices, config_dir)


def load_config(task: Any, arguments: Mapping[str, Any]) -> Config:
    """The settings of a Python call that involves no earlier run."""
    return python_request(task, arguments).config()
