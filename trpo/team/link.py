"""A rank's gloo group, and how a rank that waits on it learns that another has failed.

Gloo alone would wait for ever: Python handles no signal meanwhile, and on macOS a closed socket wakes nobody.
So every wait here is cut into short ones, with a look for bad news between them.
"""

import threading
import time
import traceback
from collections.abc import Callable
from concurrent import futures
from contextlib import suppress
from datetime import timedelta
from typing import Any

import torch.distributed as dist
from torch import Tensor

from trpo.errors import TrpoError

_GLANCE = timedelta(seconds=0.1)
_GLANCES_FOR_A_CAUSE = 5
"""A process's sockets close a moment before its exit code can be read."""
_FAREWELL_PATIENCE = timedelta(seconds=10)


class RankLost(TrpoError):
    """Another rank failed or died."""


class Link:
    """The group is our own, which leaves the caller's default group alone.

    `first_death` says how a rank ended that had no chance to say so itself, as whoever started the processes knows.
    """

    def __init__(self, store: dist.Store, rank: int, size: int, first_death: Callable[[], str | None]) -> None:
        self.rank, self.size, self._store, self._first_death = rank, size, store, first_death
        self._group: Any = None
        self._gpu_group: Any = None
        self._work: Any = None

    def connect(self, patience: timedelta) -> None:
        connected: futures.Future[Any] = futures.Future()

        def join() -> None:
            try:
                connected.set_result(dist.ProcessGroupGloo(self._store, self.rank, self.size, patience))
            except RuntimeError as error:
                connected.set_exception(error)

        threading.Thread(target=join, daemon=True).start()
        while not futures.wait([connected], _GLANCE.total_seconds()).done:
            self._raise_bad_news()
        if error := connected.exception():
            self._wait_for_a_cause()
            raise RankLost(f"The workers could not connect: {error}")
        self._group = connected.result()

    def connect_gpus(self) -> None:
        store, options = dist.PrefixStore("gpus", self._store), dist.ProcessGroupNCCL.Options()
        self._gpu_group = dist.ProcessGroupNCCL(store, self.rank, self.size, options)

    @property
    def has_gpus(self) -> bool:
        return self._gpu_group is not None

    def sum_on_gpus(self, tensor: Tensor) -> Tensor:
        """In place. A wait with a timeout would abort an NCCL group, so this polls."""
        work, glanced = self._gpu_group.allreduce(tensor), time.monotonic()
        while not work.is_completed():
            if time.monotonic() - glanced > _GLANCE.total_seconds():
                self._raise_bad_news()
                glanced = time.monotonic()
        work.wait()
        return tensor

    def run(self, collective: Callable[[Any], Any]) -> None:
        """Start a collective on the group, and wait for its end."""
        self._work = collective(self._group)
        while not self._work.is_completed():
            try:
                self._work.wait(_GLANCE)
            except RuntimeError:
                self._raise_bad_news()
        try:
            self._work.wait()
        except RuntimeError:
            raise RankLost(f"Worker {self._call_the_roll()} died or fell silent.") from None
        self._work = None

    def _raise_bad_news(self) -> None:
        death = self._first_death()  # asked first, since a rank reports its failure and then exits
        try:
            cause = self._store.get("failure").decode() if self._store.check(["failure"]) else death
        except RuntimeError:
            cause = death or "Worker 0 died or fell silent."  # the store went with it
        if cause:
            raise RankLost(cause) from None

    def _wait_for_a_cause(self) -> None:
        for _ in range(_GLANCES_FOR_A_CAUSE):
            self._raise_bad_news()
            time.sleep(_GLANCE.total_seconds())

    def _call_the_roll(self) -> str:
        """A failed collective does not say whose fault it was. It was not that of a rank that has seen it fail."""
        others = [rank for rank in range(self.size) if rank != self.rank]
        with suppress(RuntimeError):
            self._store.set(f"here {self.rank}", "")
        self._wait_for_a_cause()
        with suppress(RuntimeError):
            others = [rank for rank in others if not self._store.check([f"here {rank}"])] or others
        return " or ".join(map(str, others))

    def close(self, error: BaseException | None) -> None:
        """The first error in the team is passed on to the others."""
        if self._group is None:
            return
        with suppress(RuntimeError):
            if error is None:
                # Closing a socket can drop a message that the other end has not yet read.
                self._store.set(f"done {self.rank}", "")
                self._store.wait([f"done {rank}" for rank in range(self.size)], _FAREWELL_PATIENCE)
            else:
                self._store.compare_set("failure", "", _report(self.rank, error))
        if self.has_gpus:  # after an error, a sum may be under way that would never end
            (self._gpu_group.shutdown if error is None else self._gpu_group.abort)()
        if self._work is not None:
            threading.Thread(target=_keep_until_done, args=(self._group, self._work), daemon=True).start()
        self._group = self._gpu_group = self._work = None


def _keep_until_done(group: object, work: Any) -> None:
    """Freeing a group waits for its collectives, and an abandoned one may never end."""
    while not work.is_completed():
        time.sleep(_GLANCE.total_seconds())


def _report(rank: int, error: BaseException) -> str:
    if isinstance(error, RankLost):
        return str(error)
    if isinstance(error, TrpoError):
        return f"Worker {rank} failed: {error}"
    if isinstance(error, Exception):
        return f"Worker {rank} failed:\n{''.join(traceback.format_exception(error))}"
    return f"Worker {rank} was stopped."
