"""Sizes that can only be slips of the finger, and would hang the machine or use up its memory."""

import os
from itertools import pairwise

from trpo.errors import TrpoError
from trpo.settings.schema import Config

MOST_EPISODES = 1_000_000
_MOST_ROUNDS = 100_000


def check_limit(name: str, size: int, limit: int) -> None:
    if size > limit:
        raise TrpoError(f"{name} may be at most {limit:,}, not {size:,}.")


def check_sizes(config: Config) -> None:
    """Before a run starts. A stored run still opens on a machine that it would not fit."""
    most_processes = max(16, 4 * (os.cpu_count() or 1))
    check_limit("On this machine, workers", config.workers, most_processes)
    check_limit("On this machine, threads", config.threads, 4 * most_processes)
    check_limit("num_envs", config.num_envs, 131_072)
    if config.num_envs > config.batch_steps and not {"batch_steps", "num_envs"} & config.unsaid:
        raise TrpoError(f"num_envs={config.num_envs} is more than batch_steps={config.batch_steps}.")
    check_limit("eval.episodes", config.eval.episodes, MOST_EPISODES)
    check_limit("algo.cg_iters", config.algo.cg_iters, _MOST_ROUNDS)
    check_limit("algo.backtracks", config.algo.backtracks, _MOST_ROUNDS)
    check_limit("algo.epochs", config.algo.epochs, _MOST_ROUNDS)
    check_limit("critic.epochs", config.critic.epochs, _MOST_ROUNDS)
    check_limit("policy.memory", config.policy.memory, 4096)
    for name, network in (("policy.convolutions", config.policy), ("critic.convolutions", config.critic)):
        layers = network.convolutions or ()
        check_limit(f"The number of layers in {name}", len(layers), 100)
        for what, sizes, most in zip(
            ("channels", "kernel", "stride"), zip(*layers, strict=True), (1024, 32, 32), strict=False
        ):
            check_limit(f"A layer's {what} in {name}", max(sizes), most)
    for name, widths in (("policy.hidden", config.policy.hidden), ("critic.hidden", config.critic.hidden)):
        check_limit(f"The number of layers in {name}", len(widths), 1000)
        check_limit(f"A width in {name}", max(widths, default=0), 65_536)
        check_limit(f"The number of weights in {name}", sum(a * b for a, b in pairwise(widths)), 100_000_000)
