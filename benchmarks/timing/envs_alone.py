"""The limit set by the simulators: envs stepped with ready-made actions, and nothing else."""

import multiprocessing
import tempfile
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from contextlib import closing
from itertools import islice, pairwise
from pathlib import Path
from time import perf_counter

import gymnasium as gym
import numpy as np

from timing.work import Work

WARM_UP_STEPS = 10


def random_actions(env: str, updates: int, processes: int) -> dict[str, float]:
    """Seconds per step on actions like an untrained policy's: uniform choices, or clipped unit noise."""
    work, generator = Work(env), np.random.default_rng(0)
    space = work.make_env().action_space
    shape = (updates * work.batch // work.num_envs, work.num_envs, *space.shape)
    if isinstance(space, gym.spaces.Discrete):
        return replay(work, generator.integers(space.n, size=shape), processes)
    return replay(work, generator.standard_normal(shape, np.float32).clip(-1, 1) * space.high, processes)


def preset_actions(env: str, updates: int, processes: int) -> dict[str, float]:
    """Seconds per step on the actions that the preset's policy takes during its timed updates."""
    work = Work(env)
    recording = Path(tempfile.gettempdir(), f"{env}.npy")  # The folder lasts for one run of the benchmark.
    if not recording.exists():
        np.save(recording, record(work, updates))
    return replay(work, np.load(recording), processes)


def record(work: Work, updates: int) -> np.ndarray:
    """Actions by step and env. Each policy acts for as many steps as it does in training."""
    import trpo  # Only here, so that the peers can be compared with the envs without it.

    envs = [work.make_env() for _ in range(work.num_envs)]
    observations = [env.reset(seed=seed)[0] for seed, env in enumerate(envs)]
    rows = []
    with closing(trpo.iterate(work.env, seed=0)) as run:
        steps_so_far = ((update.metrics["step"], update.policy) for update in islice(run, updates + 1))
        for (before, _), (after, policy) in pairwise(steps_so_far):
            for _ in range((after - before) // work.num_envs):
                rows.append([policy.act(observation, deterministic=False) for observation in observations])
                observations = list(map(step, envs, rows[-1]))
    return np.array(rows)


def step(env: gym.Env, action: np.ndarray) -> np.ndarray:
    observation, _, terminated, truncated, _ = env.step(action)
    return env.reset()[0] if terminated or truncated else observation


def replay(work: Work, actions: np.ndarray, processes: int) -> dict[str, float]:
    """Share the envs among processes that start together and never meet again."""
    context = multiprocessing.get_context("fork")
    shares = np.array_split(np.arange(work.num_envs), processes)
    with context.Manager() as manager, ProcessPoolExecutor(processes, context) as pool:
        ready = manager.Barrier(processes).wait
        futures = [pool.submit(play, work, seeds.tolist(), actions[:, seeds], ready) for seeds in shares]
        steps, seconds = zip(*(future.result() for future in futures), strict=True)
    return {"seconds": max(seconds) / sum(steps)}


def play(work: Work, seeds: list[int], actions: np.ndarray, ready: Callable[[], object]) -> tuple[int, float]:
    """Real steps taken, and seconds. Seeded as in the recording, the envs go through the same states."""
    make_player = vectorised if gym.spec(work.env).vector_entry_point else one_by_one
    make_player(work, seeds)(actions[:WARM_UP_STEPS])
    player = make_player(work, seeds)
    ready()
    start = perf_counter()
    return player(actions), perf_counter() - start


def one_by_one(work: Work, seeds: list[int]) -> Callable[[np.ndarray], int]:
    envs = [work.make_env() for _ in seeds]
    for env, seed in zip(envs, seeds, strict=True):
        env.reset(seed=seed)

    def player(actions: np.ndarray) -> int:
        for row in actions:
            for env, action in zip(envs, row, strict=True):
                step(env, action)
        return len(actions) * len(envs)

    return player


def vectorised(work: Work, seeds: list[int]) -> Callable[[np.ndarray], int]:
    """The task's own numpy vector env, which is faster. It spends a step on each reset: those don't count."""
    envs = gym.make_vec(work.env, len(seeds))
    envs.reset(seed=seeds[0])

    def player(actions: np.ndarray) -> int:
        ends = [np.logical_or(*envs.step(row)[2:4]) for row in actions]
        return len(actions) * len(seeds) - int(np.sum(ends[:-1]))

    return player
