"""Settings from conf/, composed by Hydra, so that Python and the command line read the same files alike."""

import copy
import hashlib
import os
import re
import threading
from collections.abc import Container, Iterable, Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

import yaml
from hydra import compose, initialize_config_dir
from hydra.core.config_store import ConfigStore
from hydra.core.global_hydra import GlobalHydra
from hydra.core.plugins import Plugins
from hydra.core.singleton import Singleton
from hydra.core.utils import JobRuntime
from hydra.errors import HydraException, MissingConfigException
from hydra.version import VersionBase
from omegaconf import DictConfig, ListConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from trpo.errors import TrpoError, did_you_mean, missing_extra
from trpo.settings.conf import CONF, choices
from trpo.settings.hydra_text import quoted
from trpo.settings.own_presets import OwnPresets, check_found, say_unused
from trpo.settings.plain import flatten
from trpo.settings.references import REFERENCE, resolve
from trpo.settings.schema import BOOKKEEPING

Choices = tuple[tuple[str, str], ...]
"""Each group of presets, with its choice."""

NO_PRESET = "_none_"
_ENV_CHOICE = "${hydra:runtime.choices.env}"
_LONGEST_NAME = 200
_READING_ERRORS = (HydraException, OmegaConfBaseException, yaml.YAMLError, ValueError, OSError)
_PLUGIN_EXTRAS = {
    "hydra/launcher/joblib": "joblib",
    "hydra/launcher/submitit_local": "submitit",
    "hydra/launcher/submitit_slurm": "submitit",
    "hydra/sweeper/optuna": "optuna",
}
_HYDRA_LOCK = threading.Lock()


def folder_name(text: str) -> str:
    """`text` as one path component. Different texts get different names."""
    name = re.sub(r"[^\w=,.+\[\]-]", "_", text).lstrip(".")
    if name == text and len(name.encode()) <= _LONGEST_NAME:
        return name
    shortened = name.encode()[:_LONGEST_NAME].decode(errors="ignore")
    return f"{shortened}-{hashlib.sha256(text.encode()).hexdigest()[:6]}"


def task_of(env: object) -> str:
    versioned = re.fullmatch(r"(.+)-v\d+", str(env))
    return versioned[1] if versioned else NO_PRESET


def _job_folder(overrides: ListConfig, *, _root_: DictConfig) -> str:
    """Without the marks that sweepers add to what was typed: 2e5 comes as 200000.0, and a:b as a\\:b."""
    typed: Any = OmegaConf.to_container(overrides, resolve=REFERENCE not in str(_root_))  # it may be a secret
    plain = (re.sub(r"^\++|\\(?=:)|(?<=\d000)\.0$", "", override) for override in typed)
    named = sorted(override for override in plain if override.partition("=")[0] not in BOOKKEEPING)
    return folder_name(",".join(named) or "defaults")


def _sweep_folder(run_dir: object, now: str) -> str:
    return f"runs/sweep_{now}" if run_dir is None else os.path.expanduser(str(run_dir))


OmegaConf.register_new_resolver("trpo.task_of", task_of, replace=True)
OmegaConf.register_new_resolver("trpo.job_folder", _job_folder, replace=True)
OmegaConf.register_new_resolver("trpo.sweep_folder", _sweep_folder, replace=True)


def is_own_rule(algo: str) -> bool:
    return ":" in algo


def check_own_presets(config_dir: str, chosen: Iterable[tuple[str, str]], env_is_named: bool) -> None:
    """Hydra would pass over a misnamed file, or one that conf/ hides, without a word."""
    if os.path.isdir(config_dir) and not CONF.samefile(config_dir):
        found = [
            check_found(config_dir, group, {choice, task_of(choice)} - {NO_PRESET}, choices(group))
            for group, choice in chosen
        ]
        if not any(found):
            say_unused(config_dir, env_is_named)


def _missing_choice(path: str, options: Iterable[str]) -> TrpoError:
    group, _, name = path.rpartition("/")
    if path in _PLUGIN_EXTRAS:
        return missing_extra(f"{group}={name}", _PLUGIN_EXTRAS[path])
    if not options:
        return TrpoError(f"Could not read the settings: there is no {path}.yaml.")
    allowed = ", ".join([*options, *["or module:Class"] * (group == "algo")])
    return TrpoError(f"{group} must be one of {allowed}, not {name!r}.{did_you_mean(name, options)}")


@contextmanager
def reading_settings() -> Iterator[None]:
    """Turn what Hydra, OmegaConf and YAML raise into a short message."""
    try:
        yield
    except RecursionError:
        raise TrpoError("Could not read the settings: a preset includes itself, or is nested too deeply.") from None
    except _READING_ERRORS as error:
        if isinstance(error, MissingConfigException) and error.missing_cfg_file:
            raise _missing_choice(error.missing_cfg_file, error.options or ()) from None
        reasons = dict.fromkeys(str(each).strip() for each in (error, error.__cause__ or ""))
        raise TrpoError("Could not read the settings: " + "\n".join(filter(None, reasons))) from None


@contextmanager
def _private_hydra() -> Iterator[None]:
    """Hydra keeps its state in singletons, and the caller may be a Hydra app of its own."""
    kinds = (GlobalHydra, JobRuntime, VersionBase, ConfigStore)
    with _HYDRA_LOCK:
        Plugins.instance()  # they register only once, and that must be in the caller's store
        singletons: dict[Any, Any] = Singleton._instances
        callers = {kind: singletons.pop(kind) for kind in kinds if kind in singletons}
        # A schema that the caller stored as "config" would be applied to our config.yaml.
        stored = callers[ConfigStore].repo
        ConfigStore.instance().repo["hydra"] = stored["hydra"]
        try:
            with initialize_config_dir(str(CONF), version_base="1.3"):
                yield
        finally:
            for kind in kinds:
                singletons.pop(kind, None)
            singletons.update(callers)


def as_written(composed: DictConfig, env: str) -> dict[str, Any]:
    """Hydra's result as plain data with its interpolations, given the `env=` choice."""
    settings: Any = OmegaConf.to_container(composed)
    if isinstance(settings.get("env"), dict) and settings["env"].get("id") == _ENV_CHOICE:
        settings["env"]["id"] = env
    return dict(settings)


def _compose(chosen: Choices, *more: str) -> dict[str, Any]:
    overrides = [
        f"{'' if group in ('env', 'algo') else '+'}{group}={quoted(choice)}"
        for group, choice in chosen
        if not (group == "algo" and is_own_rule(choice))
    ]
    with reading_settings(), _private_hydra():
        return as_written(compose("config", [*overrides, *more]), dict(chosen)["env"])


_compose_built_in = cache(_compose)


def compose_presets(
    chosen: Choices, config_dir: str | None = None, source: type[OwnPresets] = OwnPresets
) -> dict[str, Any]:
    """The defaults and the chosen presets, with their interpolations."""
    if config_dir is None:
        return copy.deepcopy(_compose_built_in(chosen))
    return _compose(chosen, source.search_override(config_dir))


def _read(file: str) -> Any:
    return OmegaConf.to_container(OmegaConf.load(CONF / file))


def names_set_by(chosen: Choices, files: Iterable[str]) -> set[str]:
    """The built-in ones of these presets, and these further files of conf/."""
    presets = [
        f"{group}/{name}.yaml"
        for group, choice in chosen
        for name in choices(group)
        if name in (choice, task_of(choice))
    ]
    return {name for file in (*presets, *files) for name in flatten(_read(file))}


def with_defaults(settings: dict[str, Any], files: Iterable[str], said: Container[str] = ()) -> dict[str, Any]:
    """Composed settings, with these files of conf/ in place of each default that no preset and no user has set."""
    settings = {name: dict(value) if type(value) is dict else value for name, value in settings.items()}
    defaults = flatten(compose_presets((("env", NO_PRESET), ("algo", "trpo"))))
    for file in files:
        given = _read(file)
        if "env" in given:
            _prepare_env(settings["env"], given.pop("env"), said)
        for name, value in flatten(given).items():
            group, _, key = name.rpartition(".")
            holder = settings.get(group) if group else settings
            if name not in said and type(holder) is dict and holder.get(key) == defaults[name]:
                holder[key] = value
    return settings


def _prepare_env(env: dict[str, Any], usual: dict[str, Any], said: Container[str]) -> None:
    """Wrappers rely on the arguments that come with them, so they apply as a whole or not at all."""
    if type(own := env.get("kwargs")) is dict:
        has_own_way = "env.wrappers" in said or own.keys() & usual["kwargs"].keys()
        if not ("wrappers" in usual and has_own_way):
            env.update(usual, kwargs=usual["kwargs"] | own)


def further_defaults(env: object, backend: object, has_memory: bool, has_limits: bool) -> list[str]:
    """The files that hold them, the strongest first. One serves all the games of a suite."""
    games, name = [], env.rpartition(":")[2] if isinstance(env, str) else ""
    if backend == "envpool":
        import gymnasium  # which the report starts without

        games = ["atari", "envpool"] * (name.endswith("-v5") and name not in gymnasium.registry)  # as MuJoCo's are
    elif re.fullmatch(r"ALE/\w+(-v5)?|\w+NoFrameskip-v\d", name):
        games = ["atari", "ale"]
    elif name.startswith("MinAtar/"):
        games = ["minatar"]
    features = ["with_memory.yaml"] * has_memory + ["with_limits.yaml"] * has_limits
    return [*(f"games/{game}.yaml" for game in games), *features]


def preset_settings(
    env: str, algo: str = "trpo", has_memory: bool = False, backend: object = None, has_limits: bool = False
) -> dict[str, Any]:
    """The settings that `env=` and `algo=` give when nothing else is set, but for a game's wrappers."""
    settings = compose_presets((("env", env), ("algo", algo)))
    settings["algo"]["name"] = algo
    return resolve(
        with_defaults(settings, further_defaults(env, backend, has_memory, has_limits), said=["env.wrappers"])
    )
