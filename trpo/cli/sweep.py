"""A multirun as the command sees it: claiming the folder, stopping the jobs, and saying how they ended."""

import atexit
import gc
import multiprocessing
import os
import shlex
import signal
import sys
import threading
import time
from pathlib import Path
from typing import Any, Self

from hydra.core.singleton import Singleton
from hydra.experimental.callback import Callback
from omegaconf import DictConfig

from trpo.cli.ledger import Entry, Ledger
from trpo.cli.messages import plain_errors
from trpo.cli.plugins import fit_plugins, is_search
from trpo.errors import TrpoError, file_errors
from trpo.settings.presets import reading_settings
from trpo.team.signals import STOP_SIGNALS, Stopped

_LEDGERS = ".sweep"
_WRITTEN_BY_HYDRA = ("multirun.yaml", "optimization_results.yaml")


class Sweep(Callback, metaclass=Singleton):
    """One of Hydra's singletons, because every launcher copies those to its jobs."""

    ledger: Ledger | None = None

    def on_multirun_start(self, config: DictConfig, **kwargs: Any) -> None:
        with plain_errors(), reading_settings():  # Hydra would turn an exception into a warning
            fit_plugins(config)
            self._folder = Path(config.hydra.sweep.dir)
            self._shown, self._is_search = config.progress, is_search(config)
            self._claim_folder()
        _handle_stop_signals(self._stop)
        self._say(f"Sweeping in {self._folder}")

    def _claim_folder(self) -> None:
        with file_errors(f"use {self._folder} for the sweep"):
            taken = [name for name in _WRITTEN_BY_HYDRA if (self._folder / name).exists()]
            if taken and not (self._folder / _LEDGERS).exists():
                raise TrpoError(f"A sweep would overwrite {self._folder / taken[0]}. Choose another run_dir.")
            self.ledger = Ledger(self._folder / _LEDGERS)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if self.ledger is None:
            return
        entries = self.ledger.entries()
        _handle_stop_signals(signal.default_int_handler)
        if not isinstance(error, Exception):  # submitit gives up on one lost job, while others are queued
            self.ledger.remove()
        self.ledger = None
        if isinstance(error, KeyboardInterrupt):
            self._list(_with_status(entries, "failed"), len(entries))
            self._say(f"Stopped. To resume, repeat the command with {shlex.quote(f'run_dir={self._folder}')}")
        else:
            self._conclude(entries, error)

    def _conclude(self, entries: list[Entry], error: BaseException | None) -> None:
        finished, lost = _with_status(entries, "finished"), _with_status(entries, "lost")
        unfinished = _with_status(entries, "failed", "stopped", "lost")
        for entry in lost:
            from trpo.cli.sweep_job import record_failure

            record_failure(entry.folder, entry.ending)
        if finished:
            self._say_what_next(finished, len(entries))
        self._list(unfinished, len(entries))
        nothing_to_rank = self._is_search and unfinished and not (finished or lost)  # Optuna raises then
        if isinstance(error, Exception) and not nothing_to_rank:
            raise TrpoError(f"The sweep ended early. {str(error).strip()}") from error
        if unfinished:
            sys.exit(1)

    def _say_what_next(self, finished: list[Entry], jobs: int) -> None:
        from trpo.training.progress import command

        self._say(f"\n{len(finished)} of {jobs} jobs finished.")
        scores = {each: each.ending.score for each in finished if each.ending.score is not None}
        if self._is_search and scores:
            best = max(scores, key=scores.__getitem__)  # of equal trials the first, as in Optuna's file
            self._say(f"Best trial    {best.folder.name}: {best.ending.result}")
        self._say(f"Sweep folder  {self._folder}")
        self._say(f"Next          {command('report', self._folder)}")
        self._say(f"              {shlex.join(['tensorboard', '--logdir', str(self._folder)])}")

    def _list(self, failures: list[Entry], jobs: int) -> None:
        if failures:
            print(f"\n{len(failures)} of {jobs} jobs in {self._folder} failed:", file=sys.stderr)
        for entry in failures:
            reason = entry.ending.error.replace("\n", "\n    ")
            print(f"  {entry.folder.name}\n    {reason}", file=sys.stderr)

    def _stop(self, number: int, frame: object) -> None:
        """Waits before it raises, since joblib answers an exception by killing the jobs."""
        _handle_stop_signals(signal.default_int_handler)  # a second signal ends the wait
        if self.ledger is not None:
            self.ledger.stop_jobs()
        raise Stopped(number)

    def _say(self, text: str) -> None:
        if self._shown:
            print(text, flush=True)


def _with_status(entries: list[Entry], *statuses: str) -> list[Entry]:
    return [entry for entry in entries if entry.ending.status in statuses]


def _handle_stop_signals(handler: Any) -> None:
    for number in STOP_SIGNALS:
        if number != signal.SIGHUP:  # closing the terminal leaves jobs on a cluster running
            signal.signal(number, handler)


def prepare_pool_process() -> None:
    """Runs first in each of joblib's processes."""
    _handle_stop_signals(signal.SIG_IGN)  # if an idle one died of Ctrl-C, joblib would kill the others unsaved
    multiprocessing.set_start_method(None, force=True)  # joblib's own cannot start a job's process
    atexit.register(gc.freeze)  # the sweep would wait for a last collection over all of torch's objects
    threading.Thread(target=_end_with_sweep, args=(os.getppid(),), daemon=True).start()


def _end_with_sweep(parent: int) -> None:
    while os.getppid() == parent:
        time.sleep(0.5)
    os._exit(1)  # its job then saves itself
