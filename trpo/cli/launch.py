"""From the train command's arguments, through Hydra, to a run for each job."""

import gc
import os
import sys
from pathlib import Path
from typing import Any

import hydra
import yaml
from hydra.core.hydra_config import HydraConfig
from omegaconf import DictConfig

from trpo.cli.ledger import Ending
from trpo.cli.messages import plain_errors
from trpo.cli.overrides import prepare, request_of, without_cfg_job
from trpo.cli.sweep import Sweep
from trpo.settings.conf import CONF
from trpo.settings.presets import reading_settings
from trpo.settings.request import Request
from trpo.settings.schema import to_plain
from trpo.team.processes import Workers
from trpo.training.settle import settle


def train_once(request: Request) -> dict[str, Any] | None:
    config = settle(request)
    with Workers(config) as workers:
        from trpo.training.run import run  # only now, so that the workers import torch at the same time

        result = run(config, workers)
    return None if result is None else result.summary


def job(composed: DictConfig) -> float | None:
    """Returns the run's standing, for sweepers to optimise."""
    if os.getcwd() not in sys.path:
        sys.path.append(os.getcwd())  # users' modules may import their neighbours at any time
    request = request_of(composed)
    if ledger := Sweep().ledger:
        from trpo.cli.sweep_job import run_job

        return run_job(train_once, request, Path(HydraConfig.get().runtime.output_dir), ledger)
    with plain_errors():  # further out, an env's ValueError would be taken for a fault in the settings
        return Ending.finished(train_once(request)).score


def show(composed: DictConfig) -> None:
    """What the run would go by. Hydra's own --cfg job knows nothing of a folder's settings."""
    with plain_errors():
        print(yaml.safe_dump(to_plain(settle(request_of(composed))), sort_keys=False, allow_unicode=True), end="")


def launch() -> None:
    os.environ["HYDRA_FULL_ERROR"] = "1"  # Hydra raises its errors, rather than printing them
    with plain_errors(), Sweep(), reading_settings():
        arguments = prepare(sys.argv[1:])
        sys.argv[1:] = without_cfg_job(arguments)
        hydra.main(str(CONF), "config", version_base="1.3")(job if sys.argv[1:] == arguments else show)()
    gc.freeze()  # spares the exit a last collection over all of torch's objects
