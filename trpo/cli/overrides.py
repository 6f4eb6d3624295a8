"""The train command's arguments, checked and put into the form that Hydra wants."""

import os
from functools import cache
from typing import Any

from hydra._internal.utils import get_args_parser
from hydra.core.config_store import ConfigStore
from hydra.core.hydra_config import HydraConfig
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Override
from hydra.errors import HydraException
from omegaconf import DictConfig, OmegaConf

from trpo.cli.limit_overrides import for_hydra, info_key
from trpo.errors import TrpoError
from trpo.settings.conf import choices
from trpo.settings.hydra_text import quoted
from trpo.settings.own_presets import OwnPresets
from trpo.settings.presets import as_written, check_own_presets, is_own_rule
from trpo.settings.request import ALGO_NAME, ENV_ID, Place, Request, places_in
from trpo.settings.schema import setting_names, unknown_setting

_SETTINGS = setting_names()
_GROUPS = {name.partition(".")[0] for name in _SETTINGS if "." in name}
_CONTAINERS = ("kwargs", "env_kwargs", "observations", "hidden", "convolutions", "wrappers", "info_keys")


def prepare(arguments: list[str]) -> list[str]:
    """Overrides come first, since Hydra takes no flag between two of them."""
    parsed = get_args_parser().parse_intermixed_args(arguments)
    flags = [argument for argument in arguments if argument not in parsed.overrides]
    overrides = [_prepare_override(text, parsed.config_dir) for text in parsed.overrides]
    if not parsed.multirun:
        overrides += _preset_for_id(overrides)
    chosen = _choices_in(overrides, parsed.config_dir)
    for group, name in chosen:
        if group == "algo" and is_own_rule(name):  # Hydra takes algo= for the name of a file
            ConfigStore.instance().store(f"{name}.yaml", {"algo": {"name": name}}, "algo", package="_global_")
    if parsed.config_dir is not None:  # read as config_dir= is in Python, not in Hydra's way
        check_own_presets(parsed.config_dir, chosen, _names_an_env(overrides))
        overrides.append(OwnPresets.search_override(parsed.config_dir))
        given = (parsed.config_dir, "--config-dir", "-cd")
        flags = [flag for flag in flags if flag not in given and flag.partition("=")[0] not in given]
    return [*_plugin_defaults(overrides), *overrides, *flags]


def without_cfg_job(arguments: list[str]) -> list[str]:
    """Only the overrides, if all that the flags ask for is to see one run's settings."""
    parsed = get_args_parser().parse_args(arguments)
    return parsed.overrides if parsed.cfg == "job" and not (parsed.multirun or parsed.package) else arguments


def _typed(overrides: list[str]) -> dict[str, str]:
    return dict(text.lstrip("+").partition("=")[::2] for text in overrides)


def _preset_for_id(overrides: list[str]) -> list[str]:
    """`env.id=` alone chooses a preset as `env=` does. Otherwise CartPole's would apply to another task."""
    typed = _typed(overrides)
    return [f"env={typed['env.id']}"] if "env" not in typed and "$" not in typed.get("env.id", "$") else []


def _names_an_env(overrides: list[str]) -> bool:
    typed = _typed(overrides)
    return "env" in typed or "like" in typed or os.path.isdir(typed.get("run_dir", "").strip("'\""))


def _is_choice(override: Override, config_dir: str | None) -> bool:
    """Whether it chooses a preset, rather than setting a value."""
    key = override.key_or_group
    is_group = key in ("env", "algo") or (config_dir is not None and os.path.isdir(os.path.join(config_dir, key)))
    return is_group and not override.is_delete() and not isinstance(override.value(), dict)


def _choices_in(overrides: list[str], config_dir: str | None) -> list[tuple[str, str]]:
    return [
        (override.key_or_group, str(parse_override(f"choice={value}").value()))
        for override in map(parse_override, overrides)
        if _is_choice(override, config_dir)
        for value in swept_values(override)
    ]


def _plugin_defaults(overrides: list[str]) -> list[str]:
    """Adds the file in conf/hydra/ for each chosen plugin. A defaults list cannot see those choices."""
    chosen = _typed(overrides)
    return [
        f"+{group}_defaults={chosen[group]}"
        for group in ("hydra/launcher", "hydra/sweeper")
        if chosen.get(group) in choices(f"{group}_defaults")
    ]


@cache
def parse_override(text: str) -> Override:
    try:
        return OverridesParser.create().parse_overrides([text])[0]
    except HydraException as error:
        reason = str(error.__cause__ or error).strip().splitlines()[0]
        raise TrpoError(
            f"Could not read {text}: {reason}\nWrite key=value. Odd characters need quotes: \"key='a b'\"."
        ) from None


def swept_values(override: Override) -> list[str]:
    """Each value that the override takes, as Hydra writes it. An interval has none to list."""
    if override.is_choice_sweep() or override.is_range_sweep():
        return list(override.sweep_string_iterator())
    return [] if override.is_sweep_override() else [override.get_value_element_as_str()]


def _prepare_override(text: str, config_dir: str | None) -> str:
    override = parse_override(text := for_hydra(_quote_path(text)))
    key = override.key_or_group
    if key.startswith(("hydra", "limits.")) or override.is_delete():
        return text
    is_mapping = isinstance(override.value(), dict)
    if _is_choice(override, config_dir):
        return text
    # Left to Hydra, a mistyped key earns the advice to add it with a +.
    parts = key.split(".")
    in_container = len(parts) > 2 and parts[1] in _CONTAINERS
    if (name := ".".join(parts[:2]) if in_container else key) not in _SETTINGS:
        raise unknown_setting(name)
    adds_keys = name.endswith("kwargs") or (key in _GROUPS and is_mapping)
    return f"++{text.lstrip('+')}" if adds_keys else text


def _quote_path(text: str) -> str:
    """The folder of a sweep's job has = and , in its name, which Hydra would take for its own syntax."""
    key, _, value = text.partition("=")
    is_path = key == "run_dir" or (key in ("init_from", "like") and os.path.exists(value))
    if is_path and value not in ("", "null") and not value.startswith(("'", '"')):
        return f"{key}={quoted(value)}"
    return text


def request_of(composed: DictConfig) -> Request:
    """What the job that Hydra is running asks for."""
    hydra: Any = HydraConfig.get()
    own = [source.path for source in hydra.runtime.config_sources if source.schema == OwnPresets.scheme()]
    config_dir = own[0] if own else None
    typed: Any = OmegaConf.to_container(hydra.overrides.task)
    given: list[Place] = []
    chosen = {group: hydra.runtime.choices[group] for group in ("env", "algo")}
    for override in map(parse_override, typed):
        key = override.key_or_group
        if _is_choice(override, config_dir):
            chosen[key] = str(override.value())
            given += {"env": [ENV_ID], "algo": [ALGO_NAME]}.get(key, [])
        else:
            given += places_in(override.value(), tuple(map(info_key, key.split("."))))
    settings = as_written(composed, chosen["env"])
    if isinstance(limits := settings.get("limits"), dict):
        settings["limits"] = {info_key(key): limit for key, limit in limits.items()}
    request = Request(settings, tuple(given), tuple(chosen.items()), config_dir)
    if request.settings.get("run_dir") is None and hydra.run.dir != ".":
        return request.updated(run_dir=hydra.run.dir)
    return request
