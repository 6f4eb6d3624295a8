"""Bringing a team of learners up: the job that rank 0 sends, and what each rank makes of it."""

import pickle
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import gymnasium
import torch
from gymnasium.vector.utils import CloudpickleWrapper

from trpo.envs.contract import Envs
from trpo.envs.source import EnvSource
from trpo.errors import TrpoError
from trpo.models.policy import Policy
from trpo.models.policy_file import as_policy, start_from
from trpo.settings.names import working_directory_importable
from trpo.settings.schema import Config
from trpo.settings.seeding import Stream, isolated
from trpo.team.processes import Workers, under_torchrun
from trpo.team.ranks import Team, local_team, torchrun_team
from trpo.training.action_scale import Finding, find_action_scale
from trpo.training.devices import learning_device, own_device
from trpo.training.loop import follow_orders
from trpo.training.sizing import chosen_settings, with_settings
from trpo.training.state import Snapshot, State, observed_by_either
from trpo.training.update import Learner


class Job(NamedTuple):
    config: Config
    source: EnvSource
    state: Snapshot | None = None
    """Of the checkpoint that the run goes on from."""


@contextmanager
def join_team(config: Config, workers: Workers) -> Iterator[Team]:
    if under_torchrun():
        with torchrun_team() as team:
            if config.workers not in (1, team.size):
                raise TrpoError(f"workers={config.workers}, but torchrun started {team.size} ranks. Leave it unset.")
            if team.size > config.num_envs:
                raise TrpoError(f"torchrun started {team.size} ranks, which is more than num_envs={config.num_envs}.")
            yield team
    elif workers.size > 1:
        with local_team(workers.store_path, 0, workers.size, workers.first_death) as team:
            yield team
    else:
        yield Team()


def _pickled(item: Any) -> bytes:
    """Also lambdas, and classes defined in a script or a notebook."""
    return pickle.dumps(CloudpickleWrapper(item))


def _registered_specs() -> Iterator[bytes]:
    """Env specs for the workers, since a factory may call gymnasium.make with an id registered at run time."""
    for spec in gymnasium.registry.values():
        with suppress(pickle.PicklingError, TypeError):
            yield _pickled(spec)


def send_job(team: Team, job: Job | None) -> None:
    """From rank 0 to the ranks that `follow`. None means that there is nothing to do."""
    if team.size == 1:
        return
    if job and job.source.is_ready_made:
        raise TrpoError("An env that is already made cannot serve several workers. Pass a callable that makes it.")
    if job:  # only rank 0 uses these two, which may hold anything
        job = job._replace(config=replace(job.config, on_update=None, init_from=job.config.init_from and "rank 0"))
    try:
        message = _pickled((job, list(_registered_specs())))
    except (pickle.PicklingError, TypeError) as error:
        raise TrpoError(f"The env and the settings cannot be sent to the workers: {error}") from None
    team.broadcast(message)


def follow(team: Team) -> None:
    """All that a rank other than 0 does."""
    message = team.broadcast(b"")
    with working_directory_importable():
        job, specs = pickle.loads(message).fn
        for pickled in specs:
            with suppress(ImportError):  # of a module that this machine lacks, and that the job may not need
                spec = pickle.loads(pickled).fn
                gymnasium.registry.setdefault(spec.id, spec)
    if job:
        with start_learner(job, team) as learner:
            follow_orders(learner)


def _open_envs(job: Job, team: Team) -> Envs:
    config = job.config
    with isolated(config.seed, Stream.ENVS, team.rank):
        return job.source.open(team.share_of(config.num_envs), config.threads, partial(observed_by_either, config))


def _action_scale(config: Config, trained: Policy | None, envs: Envs, team: Team) -> Finding:
    """A `policy.std` of the user's is meant for the bounds as they are."""
    if "policy.action_scale" not in config.unsaid:
        return Finding()
    if config.init_from is not None:
        return Finding(team.broadcast(None if trained is None else trained.config.action_scale))
    return find_action_scale(envs, config, team) if "policy.std" in config.unsaid else Finding()


@contextmanager
def start_learner(job: Job, team: Team) -> Iterator[Learner]:
    config = job.config
    with own_device(config.device, team.rank) as asked, _open_envs(job, team) as envs:
        team.use_gpus(device := learning_device(asked, envs))
        envs.watch_costs(config.limits)
        chosen = chosen_settings(
            config, sum(team.gather(envs.count)), envs.observation_layout.space, envs.action_layout
        )
        starts_from = config.init_from is not None and job.state is None
        trained = as_policy(config.init_from, config.policy) if starts_from and team.rank == 0 else None
        scale, warning = _action_scale(with_settings(config, chosen), trained, envs, team)
        chosen |= {} if scale is None else {"policy.action_scale": scale}
        config = with_settings(config, chosen)
        state = State(config, envs, device, team.size)
        if job.state is not None:
            try:
                state.restore(job.state)
            except (RuntimeError, ValueError) as error:
                raise TrpoError(
                    f"The env's spaces or the networks have changed since the checkpoint. {error}"
                ) from None
        elif starts_from:
            if trained is not None:
                start_from(trained, state.policy)
            state.policy.load_state_dict(team.broadcast(state.policy.state_dict()))
        learner = Learner(config, state, envs, team, chosen, [warning] if warning else [])
        try:
            yield learner
        except torch.OutOfMemoryError:
            raise TrpoError(f"{device} ran out of memory. Lower batch_steps or learner_memory_mb.") from None
