"""What Hydra's plugins need beyond conf/hydra/: the settings that depend on the jobs or on the machine."""

import itertools
import logging
from contextlib import suppress
from importlib import import_module

from hydra import compose
from omegaconf import DictConfig, open_dict

from trpo.cli.overrides import parse_override, swept_values
from trpo.errors import TrpoError


def fit_plugins(config: DictConfig) -> None:
    launcher, sweeper = config.hydra.launcher, config.hydra.sweeper
    if launcher._target_.endswith(".JoblibLauncher"):
        joblib = import_module("joblib")
        if launcher.n_jobs == -1:  # joblib's count respects CPU affinity and container limits
            launcher.n_jobs = max(joblib.cpu_count() // _cores_per_job(config), 1)
        launcher.n_jobs = joblib.effective_n_jobs(launcher.n_jobs)
        with open_dict(launcher):
            launcher.initializer = {"_target_": "trpo.cli.sweep.prepare_pool_process", "_partial_": True}
    if launcher._target_.endswith(".LocalLauncher"):
        # submitit's controller answers Ctrl-C by killing its job. It also needs its shell to stay.
        with open_dict(launcher):
            launcher.setup = ["trap '' INT", "trap : EXIT"]
    if launcher._target_.endswith(".SlurmLauncher") and launcher.cpus_per_task is None:
        launcher.cpus_per_task = _cores_per_job(config)
    if is_search(config):
        if config.eval.episodes == 0:
            raise TrpoError("Optuna needs a score from each trial, so eval.episodes cannot be 0.")
        sweeper.direction = "maximize"  # a job returns its score
        if "seed" in sweeper.sampler and sweeper.sampler.seed is None:
            sweeper.sampler.seed = 0  # the same command then proposes the same trials, and so resumes
        # It calls a failed trial a bad return value. The sweep lists the real causes.
        logging.getLogger("hydra_plugins.hydra_optuna_sweeper").setLevel(logging.ERROR)
        import_module("optuna.logging").set_verbosity(logging.WARNING)


def is_search(config: DictConfig) -> bool:
    return bool(config.hydra.sweeper._target_.endswith(".OptunaSweeper"))


def _cores_per_job(config: DictConfig) -> int:
    """Of the job that needs most. A preset may set workers too."""
    params = [f"{key}={value}" for key, value in (config.hydra.sweeper.get("params") or {}).items()]
    overrides = map(parse_override, [*params, *config.hydra.overrides.task])
    alternatives = [
        [f"{override.get_key_element()}={value}" for value in values]
        for override in overrides
        if override.key_or_group in ("workers", "threads", *config.hydra.runtime.choices)
        and (values := swept_values(override))
    ]
    most = 1
    for job in itertools.product(*alternatives):
        settings = compose(config.hydra.job.config_name, [*config.hydra.overrides.hydra, *job])
        with suppress(TypeError, ValueError):  # that job will be refused by name
            most = max(most, int(settings.workers) * int(settings.threads))
    return most
