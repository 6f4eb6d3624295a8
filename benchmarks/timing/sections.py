"""The tables. Each section yields its rows, asking the bench for the figures as it goes.

Figures are costs in seconds, so a speed-up is the other side's figure over ours.
"""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
import zoo
from page import Row, duration, number, rate, share, times

from timing.bench import Bench, Figure, words
from timing.work import Work

TASKS = {
    "CartPole": "CartPole-v1",
    "Pendulum": "Pendulum-v1",
    **{task: f"{task}-v5" for task in ("HalfCheetah", "Hopper", "Walker2d", "Ant", "Humanoid")},
}
PRESET_TASKS = ("Hopper", "Walker2d", "Ant", "Humanoid")
DEFAULT_TASKS = ("Pendulum", "HalfCheetah")
NETWORKS = {"64x64": {"env": "vector"}, "256x256": {"env": "vector", "width": 256}, "CNN": {"env": "image"}}
TINY_BATCH = 64

PEERS = ("sb3-contrib", "tianshou")
THREADS = [{"threads": 1}, {"threads": 2}]
IN_PROCESS = [{"envs": "in-process"} | threads for threads in THREADS]
PEER_CHOICES = IN_PROCESS + [{"envs": "subprocess"} | threads for threads in THREADS]


class Plan(NamedTuple):
    """How much to measure. The defaults are sized for 20 minutes on 2 cores."""

    tasks: Sequence[str] = tuple(TASKS)
    updates: int = 3
    preset_updates: int = 6
    ppo_steps: int = 4_096
    large_batch: int = 50_000
    scaling_batch: int = 4_000
    sequence_steps: int = 32
    calls: int = 2_000
    episodes: int = 100


QUICK = Plan(
    updates=1,
    preset_updates=1,
    ppo_steps=1,
    large_batch=2_400,
    scaling_batch=400,
    sequence_steps=2,
    calls=10,
    episodes=2,
)


def matched(bench: Bench, plan: Plan) -> Iterator[Row]:
    for task in plan.tasks:
        measure = partial(bench.measure, env=TASKS[task], updates=plan.updates)
        train = partial(measure, "training:throughput")
        one, two = (train(side="trpo", workers=workers).seconds for workers in (1, 2))
        sb3, tianshou = (train(PEER_CHOICES, side=side) for side in PEERS)
        sb3_in_process = train(IN_PROCESS, side="sb3-contrib").seconds
        alone = [measure("envs_alone:random_actions", processes=count).seconds for count in (1, 2)]
        ours, peer, limit = np.min([one, two]), np.min([sb3.seconds, tianshou.seconds]), np.min(alone)
        yield {
            "Task": task,
            "trpo, 1 worker": rate(one),
            "trpo, 2 workers": rate(two),
            "sb3-contrib": with_choice(rate(sb3.seconds), sb3),
            "Tianshou": with_choice(rate(tianshou.seconds), tianshou),
            "Envs alone, 1 process": rate(alone[0]),
            "Envs alone, 2 processes": rate(alone[1]),
            "Over the fastest peer": times(peer / ours),
            "Share of envs alone": share(limit / ours),
            "1 worker over sb3-contrib in 1 process": times(sb3_in_process / one),
        }


def presets(bench: Bench, plan: Plan) -> Iterator[Row]:
    for task in (task for task in plan.tasks if task in PRESET_TASKS):
        measure = partial(bench.measure, env=TASKS[task], updates=plan.preset_updates)
        train = partial(measure, "training:throughput", side="trpo", preset=True)
        one, two = (train(workers=workers).seconds for workers in (1, 2))
        alone = measure("envs_alone:preset_actions", processes=2).seconds
        yield {
            "Preset": task,
            "1 worker": rate(one),
            "2 workers": rate(two),
            "Envs alone, 2 processes": rate(alone),
            "Share of envs alone": share(alone / two),
            "2 workers over 1": times(one / two),
        }


def defaults(bench: Bench, plan: Plan) -> Iterator[Row]:
    for task in (task for task in plan.tasks if task in DEFAULT_TASKS):
        train = partial(bench.measure, "training:throughput", side="trpo", env=TASKS[task], updates=plan.preset_updates)
        one, two = (train(defaults=True, workers=workers).seconds for workers in (1, 2))
        yield {"Task": task, "1 worker": rate(one), "2 workers": rate(two)}


def ppo(bench: Bench, plan: Plan) -> Iterator[Row]:
    for env in zoo.PPO:
        measure = partial(bench.measure, "ppo:throughput", env=env, steps=plan.ppo_steps)
        ours, peer = (measure(side=side).seconds for side in ("trpo", "sb3-contrib"))
        yield {"Task": env, "`algo=ppo`": rate(ours), "Stable-Baselines3": rate(peer), "Ratio": times(peer / ours)}


def pong(bench: Bench, plan: Plan) -> Iterator[Row]:
    measure = partial(bench.measure, "pong:throughput", steps=plan.ppo_steps)
    peer = measure(side="sb3-contrib").seconds
    variants = {
        "`env=ALE/Pong-v5`": {},
        "`env=Pong-v5 env.backend=envpool`": {"backend": "envpool"},
        "`env=ALE/Pong-v5` with the peer's network": {"peers_network": True},
    }
    for name, variant in variants.items():
        ours = measure(side="trpo", **variant).seconds
        yield {
            "Run": name,
            "trpo": number(1 / ours),
            "Stable-Baselines3": number(1 / peer),
            "Ratio": times(peer / ours),
        }


def update(bench: Bench, plan: Plan) -> Iterator[Row]:
    def cost(figure: Figure) -> str:
        return with_choice(f"{duration(figure.seconds)}, {number(figure.peak_mb)} MB", figure)

    def measure(network: str, batch: int, choices: list[dict], side: str) -> Figure:
        is_large, is_heavy = batch > Work.batch, network != "64x64"
        if is_large and is_heavy:  # Too slow to try every choice, and the small batch already fills 2 cores.
            choices = [measure(network, Work.batch, choices, side).choice]
        size = {"num_envs": 16, "batch": batch, "updates": 1 if is_large else plan.updates}
        settings = {"side": side, **NETWORKS[network], **size}
        return bench.measure("training:update_cost", choices, is_large or is_heavy, cold=True, **settings)

    for batch in (Work.batch, plan.large_batch):
        for network in NETWORKS:
            ours = [measure(network, batch, choices, "trpo") for choices in (THREADS, [{"workers": 2}])]
            peers = [measure(network, batch, THREADS, side) for side in PEERS]
            peer = peers[np.argmin([figure.seconds for figure in peers])]
            best = min(ours, key=lambda figure: figure.seconds)
            yield {
                "Network": network,
                "Batch": number(batch),
                "trpo, 1 worker": cost(ours[0]),
                "trpo, 2 workers": cost(ours[1]),
                "sb3-contrib": cost(peers[0]),
                "Tianshou": cost(peers[1]),
                "Speed and memory over the fastest peer's": (
                    f"{times(peer.seconds / best.seconds)}, {share(best.peak_mb / peer.peak_mb)}"
                ),
            }


def scaling(bench: Bench, plan: Plan) -> Iterator[Row]:
    measure = partial(bench.measure, "training:throughput", cold=True, side="trpo", env="vector", updates=1)
    base = measure(batch=plan.scaling_batch, num_envs=Work.num_envs)
    for batch_factor, envs_factor in ((1, 1), (10, 1), (1, 10), (10, 10)):
        batch, num_envs = plan.scaling_batch * batch_factor, Work.num_envs * envs_factor
        figure = measure(batch=batch, num_envs=num_envs)
        time, memory = batch_factor * figure.seconds / base.seconds, figure.added_mb / base.added_mb
        yield {
            "Batch": number(batch),
            "Envs": number(num_envs),
            "Collection and update": duration(figure.seconds * batch),
            "Memory added": f"{number(figure.added_mb)} MB",
            "Time over the first row's": times(time),
            "Memory over the first row's": times(memory),
        }


def sequences(bench: Bench, plan: Plan) -> Iterator[Row]:
    measure = partial(
        bench.measure, "training:throughput", cold=True, side="trpo", env="vector", updates=1, num_envs=32
    )
    base = None
    for steps in (plan.sequence_steps, 10 * plan.sequence_steps):
        figure = measure(batch=32 * steps, memory=64)
        seconds = 32 * steps * figure.seconds
        base = base or (seconds, figure.added_mb)
        yield {
            "Steps in a sequence": number(steps),
            "Collection and update": f"{duration(seconds)} ({times(seconds / base[0])})",
            "Memory added": f"{number(figure.added_mb)} MB ({times(figure.added_mb / base[1])})",
        }


def limits(bench: Bench, plan: Plan) -> Iterator[Row]:
    for task in ("HalfCheetah", "Hopper", "Walker2d", "Ant"):
        figure = bench.measure("limited:throughput", once=True, env=TASKS[task], updates=5 * plan.preset_updates)
        free, limited = figure.plain_seconds, figure.seconds
        yield {"Task": task, "No limit": rate(free), "One limit": rate(limited), "Lost": share(1 - free / limited)}


def ranks(bench: Bench, plan: Plan) -> Iterator[Row]:
    alone = None
    for workers in (1, 2, 8):
        measure = partial(bench.measure, "ranks:busiest", cold=True, workers=workers, width=256)
        figure, small = measure(batch=plan.large_batch), measure(batch=Work.batch)
        seconds, for_batch = figure.seconds, figure.added_mb - small.added_mb
        alone = alone or (seconds, for_batch)
        yield {
            "Ranks": number(workers),
            "CPU time in an update": f"{duration(seconds)} ({share(seconds / alone[0])})",
            "Memory added": f"{number(figure.added_mb)} MB",
            "Of that, for the batch": f"{number(for_batch)} MB ({share(for_batch / (alone[1] or np.nan))})",
        }


def interfaces(bench: Bench, plan: Plan) -> Iterator[Row]:
    def seconds(function: str, **settings: object) -> float:
        return bench.measure(function, **settings).seconds

    def python(arguments: str) -> Figure:
        return bench.measure("commands:python", cold=True, arguments=arguments)

    def row(what: str, cost: str, comparison: str = "") -> Row:
        return {"What": what, "Cost": cost, "Comparison": comparison}

    def beside(what: str, cost: float, other: str, other_cost: float) -> Row:
        return row(what, duration(cost), f"{times(cost / other_cost)} {other}")

    iterate = partial(seconds, "training:throughput", side="trpo", updates=plan.updates)
    act = partial(seconds, "calls:act", calls=plan.calls)
    for doing, measure in (("A training step", iterate), ("`policy.act`", act)):
        vector = measure(env="vector")
        yield row(f"{doing} on a vector", duration(vector))
        yield beside(f"{doing} on the same numbers in a Dict", measure(env="dict"), "a vector", vector)
        yield beside(f"{doing} on 16x16 images", measure(env="image"), "a vector", vector)
    alone = seconds("envs_alone:random_actions", env="Taxi-v4", updates=plan.updates, processes=1)
    yield beside("A training step with masks, on Taxi-v4", iterate(env="Taxi-v4"), "the envs alone", alone)

    cartpole = {"env": TASKS["CartPole"], "updates": 4 * plan.updates}
    iterating, training = iterate(**cartpole), seconds("calls:train", **cartpole)
    evaluating = seconds("calls:evaluate", episodes=plan.episodes)
    yield beside("A step of `trpo.train` on CartPole", training, "`trpo.iterate`", iterating)
    yield beside("A step of `trpo.evaluate` on CartPole", evaluating, "`trpo.iterate`", iterating)
    # Beside a full-sized update, a checkpoint would be lost in the noise.
    tiny = partial(seconds, "calls:train", env=TASKS["CartPole"], updates=20 * plan.updates, batch=TINY_BATCH)
    checkpoint = (tiny(checkpoint_seconds=0) - tiny()) * TINY_BATCH
    yield beside("A checkpoint", checkpoint, "a batch and its update", training * Work.batch)

    torch, usage = python("-c 'import torch'").seconds, python("scripts/train.py --help").seconds
    yield beside("`scripts/train.py --help`", usage, "`import torch`", torch)
    command = "scripts/train.py env=CartPole run_dir=TMP"
    one, two = (python(f"{command} total_steps=1 workers={workers}").seconds for workers in (1, 2))
    yield beside("A run of one update with `workers=2`", two, "`workers=1`", one)
    whole = python(command)
    yield beside("`scripts/train.py env=CartPole`", whole.seconds, "`import torch`", torch)
    yield row("Its peak memory", f"{number(whole.peak_mb)} MB")


def with_choice(text: str, figure: Figure) -> str:
    return "n/a" if np.isnan(figure.seconds) else f"{text} ({words(figure.choice)})"


SECTIONS = {
    section.__name__: section
    for section in (matched, presets, defaults, ppo, pong, update, scaling, sequences, limits, ranks, interfaces)
}
