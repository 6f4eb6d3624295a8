"""`train` and `iterate`: the wiring of settings, team, learner and run folder."""

import warnings
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from trpo.envs.source import EnvSource
from trpo.errors import TrpoError, describe
from trpo.models.policy import Policy
from trpo.models.policy_file import load
from trpo.settings.plain import own_changes_ignored
from trpo.settings.request import python_request
from trpo.settings.schema import Config, to_plain
from trpo.storage.run_folder import RunFolder
from trpo.team.processes import Workers
from trpo.team.ranks import Team
from trpo.team.signals import StopSignals
from trpo.training.evaluator import Evaluator
from trpo.training.loop import Stopwatch, Update, find_hook, lead
from trpo.training.progress import Progress
from trpo.training.recorder import Recorder
from trpo.training.session import Job, follow, join_team, send_job, start_learner
from trpo.training.settle import settle
from trpo.training.sizing import as_the_env_would_have
from trpo.training.state import is_over


@dataclass(frozen=True)
class Run:
    dir: Path
    policy: Policy
    summary: dict[str, Any]
    """As in summary.json."""

    def __fspath__(self) -> str:
        return str(self.dir)


def train(task: Any = None, /, **settings: Any) -> Run | None:
    """Train in a run folder, or resume the run that `run_dir` holds.

    `task` is a preset, an id, `module:name`, a callable that makes an env, or an env. The settings are
    those of the command line, with a mapping for each group: `algo={"max_kl": 0.02}`.
    A run that has begun keeps its own settings, so `run_dir` alone resumes it, and `like` starts a new run with them.
    Under torchrun, ranks other than 0 get None.
    """
    config = settle(python_request(task, settings))
    with Workers(config) as workers:
        return run(config, workers)


def iterate(task: Any = None, /, **settings: Any) -> Iterator[Update]:
    """Train as `train` does, but yield after each update, and neither write files nor evaluate."""
    config = settle(request := python_request(task, settings))
    if config.run_dir is not None or (config.eval.every and ("eval", "every") in request.given):
        raise TrpoError("iterate writes no files and does not evaluate, so it takes neither run_dir nor eval.every.")
    return _iterate(Job(config, EnvSource.find(config.env)))


def _iterate(job: Job) -> Iterator[Update]:
    with Workers(job.config) as workers, join_team(job.config, workers) as team:
        if team.rank:
            follow(team)
            return
        job = job._replace(config=as_the_env_would_have(job.config, job.source, team.size))
        send_job(team, job)
        with start_learner(job, team) as learner:
            stopwatch, hook = Stopwatch(), find_hook(job.config)
            for update in lead(learner, stopwatch):
                with stopwatch.paused():
                    for warning in update.warnings:
                        warnings.warn(warning, stacklevel=2)
                    update.show_to(hook)
                    yield update


def run(config: Config, workers: Workers) -> Run | None:
    source = EnvSource.find(config.env)
    with StopSignals() as signals, join_team(config, workers) as team:
        if team.rank:
            follow(team)
            return None
        config = as_the_env_would_have(config, source, team.size)
        with (
            RunFolder(config.run_dir, source.name) as folder,
            own_changes_ignored(lambda: to_plain(config)) as settings,
        ):
            _fill_in(settings, config, source, folder, team)
            try:
                return _lead(Job(config, source), settings, team, folder, signals)
            except Exception as error:
                if not folder.has_trained:
                    with suppress(TrpoError):
                        folder.record_failure(settings, describe(error))
                raise


def _fill_in(settings: dict[str, Any], config: Config, source: EnvSource, folder: RunFolder, team: Team) -> None:
    """What only became known as the run started."""
    settings["workers"] = team.size
    if "run_dir" not in config.references:
        settings["run_dir"] = str(folder.shown)
    if source.is_ready_made:
        settings["env"]["id"] = f"{source.name[:-1]} {settings['env']['id'].split()[-1]}"  # with its fingerprint
    elif "id" not in config.env.references and not callable(config.env.id):
        settings["env"]["id"] = source.name


def _lead(job: Job, settings: dict[str, Any], team: Team, folder: RunFolder, signals: StopSignals) -> Run:
    config, progress = job.config, Progress(job.config.progress, job.source.name)
    checkpoint = folder.checkpoint_for(config, settings) or {"learner": None, "seconds": 0.0}
    job, summary = job._replace(state=checkpoint["learner"]), folder.summary()
    is_trained = job.state and is_over(job.state, config)
    if is_trained and summary.get("status") == "finished" and checkpoint["settings"]["eval"] == settings["eval"]:
        send_job(team, None)
        progress.say(f"{folder.shown} is finished, at step {summary['steps']:,}. A larger total_steps extends it.")
        return Run(folder.path, load(folder.path, config.policy.network, config.policy.kwargs), summary)

    hook, evaluator = find_hook(config), Evaluator(config, settings, job.source, folder.path, job.state is not None)
    with evaluator, ExitStack() as training:
        send_job(team, job)
        learner = training.enter_context(start_learner(job, team))
        job = job._replace(config=learner.config)
        for name, value in learner.chosen.items():
            group, _, key = name.rpartition(".")
            (settings[group] if group else settings)[key] = value
        if not is_trained:
            folder.date_exports(learner.state.steps)
        start = Update(learner, {"step": learner.state.steps, "seconds": checkpoint["seconds"]}, [])
        with Recorder(folder, job, settings, progress, evaluator, start) as recorder:
            progress.say(f"Policy      {learner.state.policy.network}\nCritic      {learner.state.critic.network}")
            if learner.chosen:
                progress.say("Chosen      " + " ".join(f"{name}={value}" for name, value in learner.chosen.items()))
            try:
                stopwatch = Stopwatch(checkpoint["seconds"])
                for update in lead(learner, stopwatch):
                    try:
                        with stopwatch.paused():
                            recorder.evaluate_if_due(update)
                            update.show_to(hook)
                    finally:  # an evaluation or a hook that fails or is stopped does not cost the update
                        with signals.held():
                            recorder.add(update)
                with signals.held():
                    recorder.save()
                team.part()
                if not evaluator.is_periodic:  # it has yet to make its envs, and a simulator may allow only so many
                    training.close()
                summary = recorder.finish()
            except BaseException as error:
                with signals.ignored():
                    recorder.end_early(error)
                raise
            if config.eval.video:
                training.close()
                recorder.record_video()
    return Run(folder.path, recorder.latest.policy, summary)
