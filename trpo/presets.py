"""Settings from conf/, composed by Hydra, so that Python and the command line read the same files alike."""

import copy
import hashlib
import os
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any

import yaml
from hydra import compose, initialize_config_dir
from hydra.core.singleton import Singleton
from hydra.core.global_hydra import GlobalHydra
from hydra.core.utils import JobRuntime
from hydra.errors import HydraException
from hydra.version import VersionBase
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from trpo.config import Config, parse
from trpo.errors import TrpoError, did_you_mean

_PACKAGE = Path(__file__).resolve().parent
CONF = _PACKAGE / "conf" if (_PACKAGE / "conf").is_dir() else _PACKAGE.parent / "conf"
"""Inside the package once installed from a wheel, beside it in a checkout."""

NO_PRESET = "_none_"
_LONGEST_NAME = 120
_READING_ERRORS = (HydraException, OmegaConfBaseException, yaml.YAMLError, UnicodeDecodeError)


def choices(group: str) -> list[str]:
    return sorted(path.stem for path in (CONF / group).glob("*.yaml"))


def folder_name(text: str) -> str:
    """`text` as one path component. Different texts get different names."""
    name = re.sub(r"[^\w=,.+\[\]-]", "_", text).lstrip(".")
    if name == text and len(name.encode()) <= _LONGEST_NAME:
        return name
    return f"{name.encode()[:_LONGEST_NAME].decode(errors='ignore')}-{hashlib.sha256(text.encode()).hexdigest()[:6]}"


def _task_of(env: str) -> str:
    versioned = re.fullmatch(r"(.+)-v\d+", str(env))
    return versioned[1] if versioned else NO_PRESET


def _job_folder(overrides: Iterable[str]) -> str:
    named = sorted(override.lstrip("+") for override in overrides)
    return folder_name(",".join(each for each in named if not each.startswith("run_dir=")) or "defaults")


def _settings_help() -> str:
    settings = (CONF / "config.yaml").read_text().partition("\n\n")[2]
    settings = settings.replace("${hydra:runtime.choices.env}", "(from env=)    ")
    presets, algos = (", ".join(choices(group)) for group in ("env", "algo"))
    return f"Presets (env=): {presets}\nMethods (algo=): {algos}\n\nSettings, before any preset:\n\n{settings}"


for _name, _resolver in {
    "task_of": _task_of,
    "job_folder": _job_folder,
    "sweep_folder": lambda run_dir, now: str(run_dir or f"runs/sweep_{now}"),
    "settings_help": _settings_help,
}.items():
    OmegaConf.register_new_resolver(f"trpo.{_name}", _resolver, replace=True)  # type: ignore[arg-type]


def check_algo(name: Any) -> None:
    if name not in (known := choices("algo")):
        raise TrpoError(f"algo must be one of {', '.join(known)}, not {name!r}.{did_you_mean(str(name), known)}")


@contextmanager
def reading_settings() -> Iterator[None]:
    try:
        yield
    except _READING_ERRORS as error:
        cause = f"\n{error.__cause__}" if error.__cause__ else ""
        raise TrpoError(f"Could not read the settings: {str(error).strip()}{cause}") from None


@contextmanager
def _private_hydra() -> Iterator[None]:
    """Hydra keeps its state in singletons, and the caller may be a Hydra app of its own."""
    singletons: dict[Any, Any] = Singleton._instances
    kinds = (GlobalHydra, JobRuntime, VersionBase)
    callers = {kind: singletons.pop(kind) for kind in kinds if kind in singletons}
    try:
        with initialize_config_dir(str(CONF), version_base="1.3"):
            yield
    finally:
        for kind in kinds:
            singletons.pop(kind, None)
        singletons.update(callers)


def as_dict(composed: DictConfig, env: str) -> dict[str, Any]:
    """Hydra's result as plain data, given the `env=` choice."""
    settings = copy.deepcopy(composed)
    if isinstance(settings.get("env"), DictConfig) and OmegaConf.is_interpolation(settings.env, "id"):
        settings.env.id = env
    plain: Any = OmegaConf.to_container(settings, resolve=True)
    return plain


def _compose(env: str, algo: str, config_dir: str | None) -> dict[str, Any]:
    overrides = [f"env={_quoted(env)}", f"algo={algo}"]
    if config_dir is not None:
        overrides.append(f"hydra.searchpath=[{_quoted('file://' + os.path.abspath(config_dir))}]")
    with reading_settings(), _private_hydra():
        return as_dict(compose("config", overrides), env)


def _quoted(text: str) -> str:
    return "'" + text.replace("'", "\\'") + "'"


_compose_built_in = cache(_compose)


def preset_settings(env: str, algo: str = "trpo", config_dir: str | None = None) -> dict[str, Any]:
    """The settings that `env=` and `algo=` give when nothing else is set."""
    check_algo(algo)
    if config_dir is None:
        return copy.deepcopy(_compose_built_in(env, algo, None))
    if not os.path.isdir(config_dir):
        raise TrpoError(f"config_dir {config_dir} is not a folder.")
    return _compose(env, algo, config_dir)


def _merge(settings: dict[str, Any], overrides: Mapping[str, Any]) -> None:
    for key, value in overrides.items():
        if isinstance(value, Mapping) and isinstance(settings.get(key), dict):
            _merge(settings[key], value)
        else:
            settings[key] = value


def load_config(task: Any, overrides: Mapping[str, Any]) -> Config:
    """The settings of a Python call. `task`, `env` and `algo` choose presets as `env=` and `algo=` do."""
    overrides = dict(overrides)
    if task is None and not isinstance(overrides.get("env", {}), Mapping):
        task = overrides.pop("env")
    if task is None:
        task = overrides.get("env", {}).get("id")
    if task is None:
        raise TrpoError('Name an env: a preset such as "CartPole", an id, or a callable that makes one.')
    algo = overrides.get("algo", {})
    name = algo.get("name", "trpo") if isinstance(algo, Mapping) else overrides.pop("algo")
    settings = preset_settings(task if isinstance(task, str) else NO_PRESET, name, overrides.pop("config_dir", None))
    if not isinstance(task, str):
        settings["env"]["id"] = task
    _merge(settings, overrides)
    return parse(Config, settings)
