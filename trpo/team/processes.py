"""Starting and ending the extra processes of `workers=N`.

This module does not import torch, so that a command can start its workers first and all import it at once.
They are fresh interpreters, not forks: that is safe with CUDA and threads, works inside a launcher's
own workers, and needs no `if __name__ == "__main__"` in the user's script.
"""

import os
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import suppress
from typing import Self

from trpo.errors import file_errors
from trpo.settings.schema import Config
from trpo.team.signals import STOP_SIGNALS, die_of

_GRACE_SECONDS = 2.0
"""What a worker gets to close its envs in."""


def under_torchrun() -> bool:
    return "TORCHELASTIC_RUN_ID" in os.environ and int(os.environ.get("WORLD_SIZE", 1)) > 1


def ranks_here(ranks: int) -> int:
    """How many of them are on this machine."""
    return int(os.environ.get("LOCAL_WORLD_SIZE", 1)) if under_torchrun() else ranks


def how_it_ended(exit_code: int) -> str:
    if exit_code >= 0:
        return f"exited with code {exit_code}"
    names = {number.value: number.name for number in signal.Signals}
    return f"was killed by {names.get(-exit_code, f'signal {-exit_code}')}"


def _clear_up_after(worker: "subprocess.Popen[bytes]") -> None:
    """End the processes that its envs started. Forked ones hold its sockets open, which would hide its death."""
    worker.wait()
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(worker.pid, signal.SIGKILL)


class Workers:
    """Ranks 1 to N - 1. Each ends when its standard input closes, so none outlives this process."""

    def __init__(self, config: Config) -> None:
        self.size = 1 if under_torchrun() else config.workers
        self._threads = config.threads
        self._processes: list[subprocess.Popen[bytes]] = []
        self.store_path = ""

    def __enter__(self) -> Self:
        if self.size == 1:
            return self
        path = os.pathsep.join([*map(os.path.abspath, sys.path), os.getcwd()])
        environment = {"OMP_NUM_THREADS": str(self._threads), **os.environ, "PYTHONPATH": path}
        with file_errors("start the workers"):
            self.store_path = os.path.join(tempfile.mkdtemp(prefix="trpo-"), "store")
            for rank in range(1, self.size):
                # A session of its own keeps Ctrl-C away: rank 0 decides how the run ends.
                command = [
                    sys.executable,
                    "-P",
                    "-m",
                    "trpo.training.worker",
                    self.store_path,
                    str(rank),
                    str(self.size),
                ]
                self._processes.append(
                    subprocess.Popen(command, stdin=subprocess.PIPE, env=environment, start_new_session=True)
                )
                threading.Thread(target=_clear_up_after, args=(self._processes[-1],), daemon=True).start()
        return self

    def first_death(self) -> str | None:
        for rank, process in enumerate(self._processes, 1):
            if (code := process.poll()) is not None:
                return f"Worker {rank} {how_it_ended(code)}."
        return None

    def __exit__(self, *error: object) -> None:
        for process in self._processes:
            assert process.stdin is not None
            process.stdin.close()
        deadline = time.monotonic() + _GRACE_SECONDS
        for process in self._processes:
            with suppress(subprocess.TimeoutExpired):
                process.wait(max(deadline - time.monotonic(), 0))
            process.kill()
            _clear_up_after(process)
        if self._processes:
            shutil.rmtree(os.path.dirname(self.store_path), ignore_errors=True)


def end_with_parent(store_path: str) -> None:
    """In a worker: when standard input closes, interrupt the main thread, and soon after end the process."""

    def watch() -> None:
        os.read(0, 1)
        os.kill(os.getpid(), signal.SIGINT)
        time.sleep(_GRACE_SECONDS)
        shutil.rmtree(os.path.dirname(store_path), ignore_errors=True)
        os.killpg(0, signal.SIGKILL)

    # A scheduler signals every process, and rank 0 answers it.
    worker = os.getpid()
    for each in STOP_SIGNALS:
        signal.signal(each, lambda number, _: None if os.getpid() == worker else die_of(number))
    signal.signal(signal.SIGINT, lambda *_: sys.exit(0))
    threading.Thread(target=watch, daemon=True).start()
