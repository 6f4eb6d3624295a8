"""The cost of trpo's Python interfaces other than the training loop."""

import json
import tempfile
from contextlib import closing
from time import perf_counter
from timeit import timeit

import trpo
from timing.with_trpo import matched_settings, task
from timing.work import Work


def young_policy(work: Work) -> trpo.Policy:
    with closing(trpo.iterate(task(work), **matched_settings(work), seed=0)) as updates:
        return next(updates).policy


def act(env: str, calls: int) -> dict[str, float]:
    """Seconds per `policy.act` on one observation."""
    work = Work(env)
    policy, (observation, _) = young_policy(work), work.make_env().reset(seed=0)
    policy.act(observation)
    return {"seconds": timeit(lambda: policy.act(observation), number=calls) / calls}


def evaluate(episodes: int) -> dict[str, float]:
    """Seconds per step of `trpo.evaluate` on CartPole, where an episode's return is its length."""
    work = Work("CartPole-v1")
    policy = young_policy(work)
    trpo.evaluate(policy, work.env, episodes=1)
    start = perf_counter()
    steps = trpo.evaluate(policy, work.env, episodes=episodes).mean * episodes
    return {"seconds": (perf_counter() - start) / steps}


def train(env: str, updates: int, batch: int = Work.batch, **settings: object) -> dict[str, float]:
    """Seconds per env step of `trpo.train`, files included, from its first update to its last."""
    work = Work(env, batch=batch)
    settings = matched_settings(work) | {"total_steps": (updates + 1) * work.batch} | settings
    run = trpo.train(task(work), **settings, seed=0, threads=1, run_dir=tempfile.mkdtemp(), progress=False)
    first, *_, last = map(json.loads, (run.dir / "metrics.jsonl").read_text().splitlines())
    return {"seconds": (last["seconds"] - first["seconds"]) / (last["step"] - first["step"])}
