"""One clock and one evaluation for both sides."""

import math
import warnings
from collections.abc import Callable
from importlib import import_module
from statistics import mean
from time import process_time

import gymnasium as gym
import torch

from scoring import plan, pools
from scoring.plan import Run, episodes

TRAINERS = {
    plan.OURS: "scoring.with_trpo",
    plan.PEER: "scoring.with_sb3",
    plan.OUR_PPO: "scoring.with_trpo",
    plan.OUR_LIMITS: "scoring.velocity",
    plan.PEER_PPO: "scoring.with_sb3_ppo",
    plan.PEER_MEMORY: "scoring.with_recurrent_ppo",
    plan.PEER_MINATAR: "scoring.with_minatar_ppo",
    plan.OUR_SUITE: "scoring.with_trpo",
    plan.PEER_SUITE: "scoring.with_pooled_ppo",
    plan.RANDOM: "scoring.pools",
}
_FIRST_EVALUATION_SEED = 1_000_000


def evaluate(run: Run, start: Callable, final: bool) -> float:
    """Each training seed has starts of its own, which are the same for both sides. `start` gives an episode's actor."""
    returns, first_seed = [], _FIRST_EVALUATION_SEED * (run.seed + 1)
    if run.side in plan.SUITE_SIDES:
        return round(pools.evaluate(run.env, first_seed, start()), 3)
    with gym.make(run.env) as env:
        for episode in range(episodes(run, final)):
            observation, info = env.reset(seed=first_seed + episode)
            total, ended, act = 0.0, False, start()
            while not ended:
                observation, reward, terminated, truncated, info = env.step(act(observation, info))
                total, ended = total + float(reward), terminated or truncated
            returns.append(total)
    return round(mean(returns), 3)


def measure(run: Run) -> dict[str, list[float]]:
    """Seconds of CPU time in training, and return, at each point of the curve. The last point is the final policy."""
    warnings.simplefilter("ignore")  # The peer warns of each backtrack.
    torch.set_num_threads(1)
    if hasattr(trainer := import_module(TRAINERS[run.side]), "measure"):  # it has no peer, and more to report
        return trainer.measure(run)
    train, every = trainer.train, run.every or math.inf
    curve = {"seconds": [], "returns": []}
    seconds, resumed = 0.0, process_time()
    for steps, start in train(run):
        seconds += process_time() - resumed
        if steps >= min(every * (len(curve["seconds"]) + 1), run.steps):
            curve["seconds"].append(round(seconds, 2))
            curve["returns"].append(evaluate(run, start, final=steps >= run.steps))
        resumed = process_time()
    return curve
