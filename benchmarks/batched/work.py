"""What both sides of a comparison are given, and the clock that they share."""

import time
from collections.abc import Callable
from typing import NamedTuple

import torch

from batched.tasks import Task, score

STEPS_PER_ENV = 24


class Work(NamedTuple):
    task: type[Task]
    device: str
    envs: int
    hidden: tuple[int, ...]
    updates: int
    seed: int = 0
    scores: int = 15


def now(device: str) -> float:
    """On the CPU, each side has one thread and is timed by the process's CPU time, which other work disturbs less."""
    if device == "cpu":
        return time.process_time()
    torch.cuda.synchronize()
    return time.perf_counter()


class Curve:
    """Scores of the likeliest action, taken off the clock."""

    def __init__(self, work: Work) -> None:
        self._work, self._every, self._zero = work, max(work.updates // work.scores, 1), now(work.device)
        self.seconds: list[float] = []
        self.returns: list[float] = []

    def note(self, updates: int, make_act: Callable[[], Callable]) -> None:
        work = self._work
        if updates % self._every == 0 or updates == work.updates:
            seconds = now(work.device) - self._zero
            self.seconds.append(round(seconds, 3))
            self.returns.append(round(score(work.task, make_act(), work.device), 2))
            self._zero = now(work.device) - seconds
