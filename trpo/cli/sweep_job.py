"""One job of a sweep: an ordinary run in a process of its own, watched over by the process that Hydra launched."""

import json
import math
import os
import signal
import sys
import time
import traceback
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

from gymnasium.vector.utils import CloudpickleWrapper
from hydra.core.hydra_config import HydraConfig
from hydra.core.singleton import Singleton

import trpo.training.run  # noqa: F401 (once, for all the jobs that are forked from here)
from trpo.cli.job_process import SECONDS_TO_SAVE, JobProcess
from trpo.cli.ledger import Ending, Ledger
from trpo.envs.lookup import registered
from trpo.errors import TrpoError, concealed, describe
from trpo.report.costs import training_costs
from trpo.settings.request import Request
from trpo.storage.layout import METRICS, SUMMARY
from trpo.storage.run_folder import RunFolder
from trpo.team.processes import how_it_ended
from trpo.team.signals import STOP_SIGNALS, deferred, signal_of
from trpo.training.progress import Progress

_POLL_SECONDS = 0.1
_LINE_SECONDS = 30
_KILL_WAIT_SECONDS = 45
"""Slurm follows SIGTERM with submitit's signal to requeue, or by default after 30 seconds with SIGKILL."""

Train = Callable[[Request], dict[str, Any] | None]


def run_job(train: Train, request: Request, folder: Path, ledger: Ledger) -> float | None:
    """The score, or None for a job that did not finish: that is how Optuna learns of a failed trial."""
    progress = Progress(request.settings["progress"], folder.name)
    # Jobs may share a terminal, so each prints whole lines that name it, and no bar.
    request = request.updated(run_dir=str(folder), progress=False)
    call: Any = partial(_attempt, train, request, Singleton.get_state())
    attempt = CloudpickleWrapper(call)  # Hydra's state holds lambdas
    while not ledger.is_stopped:
        # The job is saved before the sweep, or submitit in order to requeue it, answers a signal.
        with deferred() as signals, ledger.page(HydraConfig.get().job.num, folder) as note:
            earlier_summary = _summary_bytes(folder)
            progress.say(f"Started   {folder.name}")
            try:
                ending = _watch(attempt, folder, ledger, progress, signals)
            except OSError as error:  # no process could be started
                ending = _failure(error)
            note(ending)
            _announce(ending, folder, progress)
            if ending.status == "failed":
                record_failure(folder, ending, request.as_typed(), earlier_summary)
            if ending.signal == signal.SIGUSR2 and "SUBMITIT_FOLDER" in os.environ:
                signals.append(signal.SIGUSR2)  # it asks for a requeue, whichever of the job's processes it reaches
        if not (ending.status == "stopped" and signal.SIGTERM in signals):
            return ending.score
        # Only submitit lets SIGTERM pass. It would not requeue a job that had returned.
        time.sleep(_KILL_WAIT_SECONDS)
    return None


def _attempt(train: Train, request: Request, hydra_state: Any) -> Ending:
    """In the job's own process."""
    Singleton.set_state(hydra_state)  # for interpolations, where the process is a new interpreter
    try:
        return Ending.finished(train(request))
    except KeyboardInterrupt as interrupt:
        return _stop(signal_of(interrupt))
    except (Exception, SystemExit) as error:
        return _failure(error)


def _stop(number: int) -> Ending:
    return Ending("stopped", f"{signal.Signals(number).name} stopped it.", signal=number)


def _failure(error: BaseException) -> Ending:
    trace = None if isinstance(error, TrpoError) else concealed(traceback.format_exc())
    return Ending("failed", describe(error), trace)


def _watch(
    attempt: Callable[[], Ending], folder: Path, ledger: Ledger, progress: Progress, signals: list[int]
) -> Ending:
    """Runs the job, passes a stop on to it, and says now and then how far it is."""
    last_line, told_at = time.monotonic(), math.inf
    with JobProcess(attempt) as process:
        while (exit_code := process.wait(_POLL_SECONDS)) is None:
            now = time.monotonic()
            if told_at > now and (signals or ledger.is_stopped):
                told_at = now
                process.interrupt()
            insisted = signals.count(signal.SIGINT) > 1
            if now - told_at > (1 if insisted else SECONDS_TO_SAVE):
                process.kill()
            if now - last_line >= _LINE_SECONDS:
                last_line = now
                _say_how_far(folder, progress)
    if process.value is not None:
        return process.value
    if -exit_code in STOP_SIGNALS and (signals or ledger.is_stopped):  # before its run began
        return _stop(-exit_code)
    return Ending("failed", f"Its process {how_it_ended(exit_code)}.")


def _say_how_far(folder: Path, progress: Progress) -> None:
    with suppress(OSError, IndexError, ValueError):  # there may be no whole line yet
        metrics = json.loads((folder / METRICS).read_bytes().rsplit(b"\n", 2)[-2])
        returned = [f"return {metrics['episode/return']:.5g}"] if "episode/return" in metrics else []
        state = ", ".join([f"{metrics['step']:,} steps", *returned, *training_costs(metrics)])
        progress.say(f"Running   {folder.name}: {state}")


def _announce(ending: Ending, folder: Path, progress: Progress) -> None:
    if ending.status == "finished":
        progress.say(f"Finished  {folder.name}{ending.result and ': '}{ending.result}")
    elif ending.status == "failed":
        print(f"Failed    {folder.name}: {ending.error}\n{ending.traceback or ''}", end="", file=sys.stderr, flush=True)


def _summary_bytes(folder: Path) -> bytes:
    with suppress(OSError):
        return (folder / SUMMARY).read_bytes()
    return b""


def record_failure(
    path: Path, ending: Ending, settings: dict[str, Any] | None = None, earlier_summary: bytes | None = None
) -> None:
    """A folder that is locked, is not a run's, or holds what an earlier job trained stays as it is."""
    cause: dict[str, Any] = {"error": ending.error, "traceback": ending.traceback}
    with suppress(TrpoError), RunFolder(str(path), path.name) as folder:
        summary = folder.summary()
        is_this_jobs = earlier_summary not in (None, _summary_bytes(path))
        if summary.get("status") == "running" or (is_this_jobs and summary.get("status") in ("failed", "stopped")):
            steps, seconds, warnings = summary["steps"], summary["train_seconds"], summary.get("warnings", [])
            folder.write_summary("failed", steps, seconds, warnings=warnings, **cause)
        elif settings is not None and not folder.has_trained:
            env = settings.get("env")
            if isinstance(env, dict) and (spec := registered(str(env.get("id")))):
                env["id"] = spec.id  # as the other jobs name it, so that a report shows them together
            folder.write_settings(settings)
            folder.write_summary("failed", **cause)
