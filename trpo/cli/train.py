"""`trpo-train`: one run, or a sweep of them."""

import gc
import os
import sys
from typing import Any

import hydra
from hydra.core.hydra_config import HydraConfig
from hydra.types import RunMode
from omegaconf import DictConfig

from trpo.cli import sweep
from trpo.cli.messages import plain_errors
from trpo.config import Config, parse, setting_names, unknown_setting
from trpo.presets import CONF, as_dict, reading_settings
from trpo.processes import Workers

_OPEN_MAPPINGS = ("env.kwargs", "policy.kwargs", "critic.kwargs")


def _prepare(arguments: list[str]) -> list[str]:
    """Catch a mistyped key before Hydra suggests adding it with +, and let kwargs go without the +."""
    known, prepared = setting_names(), []
    for argument in arguments:
        key, is_override, _ = argument.partition("=")
        if is_override and key.startswith(_OPEN_MAPPINGS):
            argument = f"++{argument}"
        elif is_override and key[:1].isalpha() and not key.startswith("hydra") and key not in known:
            raise unknown_setting(key)
        prepared.append(argument)
    return prepared


def train_once(settings: dict[str, Any]) -> float | None:
    config = parse(Config, settings)
    with Workers(config) as workers:
        from trpo.training import run  # only now, so that the workers import torch at the same time

        result = run(config, workers)
    return None if result is None else result.summary["eval_return"]


def job(composed: DictConfig) -> float | None:
    """Returns the run's score, for sweepers to optimise."""
    if os.getcwd() not in sys.path:
        sys.path.append(os.getcwd())  # users' modules may import their neighbours at any time
    launch = HydraConfig.get()
    with plain_errors():
        with reading_settings():
            settings = as_dict(composed, launch.runtime.choices["env"])
        if launch.mode is RunMode.MULTIRUN:
            return sweep.run_job(train_once, settings, launch)
        return train_once(settings)


def main() -> None:
    with plain_errors():
        sys.argv[1:] = _prepare(sys.argv[1:])
        hydra.main(str(CONF), "config", version_base="1.3")(job)()
    gc.freeze()  # spares the exit a last collection over all of torch's objects
