"""The tables of docs/scores.md. A task appears once all its runs are in."""

import math
from collections.abc import Iterator
from statistics import geometric_mean
from typing import NamedTuple

import numpy as np
from page import Row, number, rate

from scoring import plan, shipped
from scoring.plan import OURS, PEER
from scoring.results import Curves, Results
from trpo.report.statistics import bootstrap_interval

RACE_SHARE = 0.9


def score(value: float) -> str:
    return number(value, "{:,.0f}" if abs(value) >= 200 else "{:.1f}" if abs(value) >= 20 else "{:.2f}")


def with_interval(returns: np.ndarray) -> str:
    low, high = bootstrap_interval(returns)
    return f"{score(returns.mean())} ({score(low)} to {score(high)})"


def presets(results: Results) -> Iterator[Row]:
    for env, goal in plan.GOALS.items():
        runs = plan.preset_runs(env)
        if len(returns := results.final_returns(runs)) == len(runs):
            yield {
                "Task": env,
                "Steps": number(goal.steps),
                "Mean (95% interval)": with_interval(returns),
                "Worst seed": score(returns.min()),
                "Best published TRPO": "" if goal.published is None else f"{goal.published:,}",
                "Commit": results.commits(runs),
            }


def pretrained(results: Results) -> Iterator[Row]:
    for env in plan.GOALS:
        yield {
            "Policy": f"`pretrained:{env.rpartition('-')[0]}`",
            "Task": env,
            "Score": score(shipped.recorded_score(env)),
        }


def finish_line(peer: Curves) -> float:
    return RACE_SHARE * peer.returns.mean(axis=0).max()


class Arrival(NamedTuple):
    """Both are infinite for a side that never arrives."""

    steps: float
    seconds: float

    def __str__(self) -> str:
        return f"{number(self.seconds)} s, {number(self.steps)} steps" if self.steps < math.inf else "never"


def arrival(curves: Curves, line: float, every: int = plan.RACE_EVERY) -> Arrival:
    """The first point where the mean curve reaches the line."""
    reached = np.flatnonzero(curves.returns.mean(axis=0) >= line)
    if not len(reached):
        return Arrival(math.inf, math.inf)
    return Arrival((reached[0] + 1) * every, curves.seconds[:, reached[0]].mean())


def raced(results: Results) -> Iterator[tuple[str, Curves, Curves]]:
    for env in plan.RACED:
        ours, peer = (results.curves(plan.race_runs(env, side)) for side in (OURS, PEER))
        if ours and peer:
            yield env, ours, peer


def race(results: Results) -> Iterator[Row]:
    def ratio(value: float) -> str:
        return number(value, "{:.1f}x")

    gains, row = [], {}
    for env, ours, peer in raced(results):
        line = finish_line(peer)
        our_arrival, peer_arrival = arrival(ours, line), arrival(peer, line)
        gains.append((peer_arrival.seconds / our_arrival.seconds, peer_arrival.steps / our_arrival.steps))
        row = {
            "Task": env,
            "Score to reach": score(line),
            PEER: str(peer_arrival),
            OURS: str(our_arrival),
            "Less time": ratio(gains[-1][0]),
            "Fewer steps": ratio(gains[-1][1]),
            f"Final score, {PEER}": score(peer.returns[:, -1].mean()),
            f"Final score, {OURS}": score(ours.returns[:, -1].mean()),
            "Commit": results.commits(plan.race_runs(env, OURS)),
        }
        yield row
    if len(gains) == len(plan.RACED):
        time, steps = np.prod(gains, axis=0) ** (1 / len(gains))
        summary = {"Task": "Geometric mean", "Less time": ratio(time), "Fewer steps": ratio(steps)}
        yield dict.fromkeys(row, "") | summary


def furthest_fall(curves: Curves) -> str:
    """Of the run that ends furthest below its own best point."""
    returns = max(curves.returns, key=lambda run: run.max() - run[-1])
    return "none" if returns.max() == returns[-1] else f"{score(returns.max())} to {score(returns[-1])}"


def defaults(results: Results) -> Iterator[Row]:
    for env, steps in plan.UNTUNED_STEPS.items():
        ours, peer = (results.curves(plan.untuned_runs(env, side)) for side in (OURS, PEER))
        if ours and peer:
            our_final, peer_final = ours.returns[:, -1], peer.returns[:, -1]
            yield {
                "Task": env,
                "Steps": number(steps),
                PEER: with_interval(peer_final),
                OURS: with_interval(our_final),
                f"Furthest fall, {PEER}": furthest_fall(peer),
                f"Furthest fall, {OURS}": furthest_fall(ours),
                "Commit": results.commits(plan.untuned_runs(env, OURS)),
            }


def suite(results: Results) -> Iterator[Row]:
    gains, row = [], {}
    for env in plan.SUITE:
        random, peer, ours = (results.curves(plan.suite_runs(env, side)) for side in plan.SUITE_SIDES)
        if not (random and peer and ours):
            continue
        there, has_learned = (
            arrival(ours, peer.returns.mean(), plan.SUITE_EVERY),
            peer.returns.min() > random.returns.max(),
        )
        gain = peer.seconds.mean() / there.seconds
        gains += [gain] * bool(has_learned)
        row = {
            "Task": env + " *" * (env in plan.SUITE_TUNED),
            "Random": score(random.returns.mean()),
            "PPO": f"{with_interval(peer.returns)} in {number(peer.seconds.mean())} s",
            OURS: f"{with_interval(ours.returns[:, -1])} in {number(ours.seconds[:, -1].mean())} s",
            "Less time to PPO's score": number(gain if gain and has_learned else math.nan, "{:.1f}x"),
            "Furthest fall": furthest_fall(ours),
            "Commit": results.commits(plan.suite_runs(env, plan.OUR_SUITE)),
        }
        yield row
    if reached := [gain for gain in gains if gain]:
        mean = f"{geometric_mean(reached):.1f}x, on the {len(reached)} of {len(gains)} that it reaches"
        yield dict.fromkeys(row, "") | {"Task": "Geometric mean", "Less time to PPO's score": mean}


def ppo(results: Results) -> Iterator[Row]:
    for env, steps in plan.PPO_STEPS.items():
        ours, peer = (results.curves(plan.ppo_runs(env, side)) for side in (plan.OUR_PPO, plan.PEER_PPO))
        if ours and peer:
            yield {
                "Task": env,
                "Steps": number(steps),
                "Stable-Baselines3": with_interval(peer.returns[:, -1]),
                "`algo=ppo`": with_interval(ours.returns[:, -1]),
                "Commit": results.commits(plan.ppo_runs(env, plan.OUR_PPO)),
            }


def short_name(env: str) -> str:
    return env.partition(":")[2].removeprefix("popgym-").rpartition("-")[0]


def memory(results: Results) -> Iterator[Row]:
    for env, steps in plan.MEMORY_STEPS.items():
        if ours := results.curves(runs := plan.memory_runs(env, OURS)):
            yield {
                "Task": short_name(env),
                "Steps": number(steps),
                "Mean (95% interval)": with_interval(ours.returns[:, -1]),
                "Worst seed": score(ours.returns[:, -1].min()),
                "Commit": results.commits(runs),
            }


def memory_race(results: Results) -> Iterator[Row]:
    for env in plan.MEMORY_RACED:
        ours, peer = (results.curves(plan.memory_runs(env, side)) for side in (OURS, plan.PEER_MEMORY))
        if ours and peer:
            our_seconds, peer_seconds, line = (
                ours.seconds[:, -1].mean(),
                peer.seconds[:, -1].mean(),
                peer.returns[:, -1].mean(),
            )
            there = arrival(ours, line, plan.MEMORY_EVERY)
            yield {
                "Task": short_name(env),
                "RecurrentPPO's score": f"{score(line)} in {number(peer_seconds)} s",
                "trpo is there after": str(there),
                "Less time": number(peer_seconds / there.seconds, "{:.1f}x"),
                "Steps per second": " to ".join(
                    rate(each / plan.MEMORY_STEPS[env]) for each in (our_seconds, peer_seconds)
                ),
                "Ratio": number(peer_seconds / our_seconds, "{:.1f}x"),
            }


def minatar(results: Results) -> Iterator[Row]:
    for env in plan.MINATAR:
        ours, peer = (results.curves(plan.minatar_runs(env, side)) for side in (OURS, plan.PEER_MINATAR))
        if ours and peer:
            peer_seconds, there = peer.seconds.mean(), arrival(ours, peer.returns.mean(), plan.MINATAR_EVERY)
            yield {
                "Game": env,
                "PPO at 1M steps": f"{with_interval(peer.returns)} in {number(peer_seconds)} s",
                "trpo is there after": str(there),
                "Less time": number(peer_seconds / there.seconds or math.nan, "{:.1f}x"),
                "trpo at 1M steps": f"{with_interval(ours.returns[:, -1])} in {number(ours.seconds[:, -1].mean())} s",
                "Commit": results.commits(plan.minatar_runs(env, OURS)),
            }


def limits(results: Results) -> Iterator[Row]:
    for env, published in plan.PUBLISHED_CPO.items():
        if ours := results.curves(runs := plan.limited_runs(env)):
            costs, in_training = (results.final_returns(runs, name) for name in ("costs", "training_costs"))
            yield {
                "Task": env,
                "Return (95% interval)": with_interval(ours.returns[:, -1]),
                "Cost, mean and worst": f"{costs.mean():.1f}, {costs.max():.1f}",
                "Runs within the limit": f"{(costs <= plan.COST_LIMIT).sum()} of {len(runs)}",
                "Cost in training, mean and worst": f"{in_training.mean():.1f}, {in_training.max():.1f}",
                "OmniSafe's return and cost": "{:,}, {}".format(*published),
                "Commit": results.commits(runs),
            }


TABLES = {
    "presets": presets,
    "pretrained": pretrained,
    "race": race,
    "defaults": defaults,
    "suite": suite,
    "ppo": ppo,
    "limits": limits,
    "minatar": minatar,
    "memory": memory,
    "memory_race": memory_race,
}
