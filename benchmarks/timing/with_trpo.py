"""The work, done by trpo."""

from collections.abc import Iterator
from contextlib import closing

from timing.work import Lap, Work
from trpo import iterate  # By name, so that the trainer is imported now and not at first use.


def task(work: Work) -> object:
    return work.make_env if work.is_synthetic else work.env


def matched_settings(work: Work) -> dict:
    """Every setting that the work fixes is stated, since an id brings its task's preset."""
    network = {"hidden": work.hidden, "activation": "tanh"}
    fit = {"epochs": work.critic_epochs, "minibatch": work.critic_minibatch, "lr": work.critic_lr}
    return {
        "total_steps": 10**9,  # The caller stops the run.
        "num_envs": work.num_envs,
        "batch_steps": work.batch,
        "gamma": work.gamma,
        "gae_lambda": work.gae_lambda,
        "past_batches": 0,
        "noise_hold": 1,
        "normaliser_steps": None,
        "normaliser_min_std": 0,
        "algo": {
            "max_kl": work.max_kl,
            "final_kl_fraction": 1,
            "cg_iters": work.cg_iters,
            "cg_damping": work.cg_damping,
            "fisher_fraction": 1,
        },
        "policy": network | {"std": 1.0, "final_std": None},
        "critic": network | fit | {"gae_lambda": None, "weight_decay": 0},
    }


def laps(
    work: Work, threads: int = 1, workers: int = 1, preset: bool = False, defaults: bool = False, memory: int = 0
) -> Iterator[Lap]:
    """An id brings its preset, and a callable has none."""
    settings = {} if preset or defaults else matched_settings(work)
    if memory:  # Each env's steps are one sequence, and there are as many minibatches however long it is.
        settings["policy"]["memory"], settings["critic"]["minibatch"] = memory, work.batch // 2
        settings["sequence_steps"] = work.batch // work.num_envs
    with closing(
        iterate(work.make_env if defaults else task(work), **settings, seed=0, threads=threads, workers=workers)
    ) as updates:
        for update in updates:
            yield Lap(update.metrics["step"], update.metrics["time/update"])
