"""Each measurement that benchmarks/gpu.py takes, by name, with the most telling first."""

import importlib
import statistics
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

from batched.checks import CHECKS
from batched.tasks import RACED, Free
from batched.work import STEPS_PER_ENV, Work

SIDES = ("trpo", "rsl_rl")
SMALL, LARGE = (64, 64), (512, 256, 128)


class Plan(NamedTuple):
    device: str
    envs: int
    hidden: tuple[int, ...]
    updates: int
    scores: int
    seeds: int = 3
    collected_envs: int = 4096
    rollouts: int = 6
    pong_steps: int = 2048


PLANS = {
    "cuda": Plan("cuda", 4096, LARGE, updates=100, scores=10),
    "cpu": Plan("cpu", 1024, SMALL, updates=150, scores=15, pong_steps=0),  # speed.py has Pong on the CPU
    "small": Plan("cpu", 32, SMALL, updates=2, scores=1, seeds=1, collected_envs=32, rollouts=2, pong_steps=0),
}


def _collection(side: str, work: Work) -> dict[str, int]:
    parts = importlib.import_module(f"batched.with_{side}").collect(work)
    return {part: round(STEPS_PER_ENV * work.envs / statistics.median(each[1:])) for part, each in parts.items()}


def _race(side: str, work: Work) -> dict[str, list[float]]:
    trainer = importlib.import_module(f"batched.with_{side}")
    if work.updates > 2:
        trainer.train(work._replace(updates=1, scores=1))  # imports and a GPU's first kernels are off the clock
    curve = trainer.train(work)
    return {"seconds": curve.seconds, "returns": curve.returns}


def _pong(side: str, plan: Plan) -> dict[str, int]:
    from timing import pong

    return {"whole": round(1 / pong.throughput(side, plan.device, plan.pong_steps)["seconds"])}


def jobs(plan: Plan) -> Iterator[tuple[str, Callable[[], Any]]]:
    for name, check in CHECKS.items():
        yield f"checks/{name}", partial(check, plan.device)
    for hidden in SMALL, LARGE:
        work = Work(Free, plan.device, plan.collected_envs, hidden, plan.rollouts)
        for side in SIDES:
            yield f"collection/{'-'.join(map(str, hidden))}/{side}", partial(_collection, side, work)
    for side in ("trpo", "sb3-contrib") if plan.pong_steps else ():
        yield f"pong/{side}", partial(_pong, side, plan)
    for seed in range(plan.seeds):
        for name, task in RACED.items():
            work = Work(task, plan.device, plan.envs, plan.hidden, plan.updates, seed, plan.scores)
            for side in SIDES:
                yield f"race/{name}/{side}/{seed}", partial(_race, side, work)
