"""Scoring a policy on envs and seeds of its own."""

import os
import warnings
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from trpo.deploy.playing import Agent, Episodes, play, view_for
from trpo.deploy.video import record
from trpo.envs.contract import Envs, View
from trpo.envs.source import EnvSource
from trpo.errors import TrpoError
from trpo.models.policy import Policy
from trpo.models.policy_file import load, policy_path
from trpo.report.costs import holds
from trpo.report.statistics import bootstrap_interval
from trpo.settings.constraints import COUNT, LIMITS, MAPPING, whole
from trpo.settings.limits import MOST_EPISODES, check_limit
from trpo.settings.request import load_config
from trpo.settings.schema import Config
from trpo.settings.seeding import Stream, derive_seeds, isolated
from trpo.storage import pretrained
from trpo.storage.layout import CONFIG
from trpo.storage.settings_file import stored_config

_MOST_ENVS = 16


@dataclass(frozen=True)
class Evaluation:
    returns: np.ndarray
    lengths: np.ndarray
    success_rate: float | None
    """The mean of `info["is_success"]` or `info["success"]`, if the env reports it."""
    cut_off: int
    """Episodes that had not ended at the step cap. Their returns so far are counted."""
    info: dict[str, float]
    """For each of `env.info_keys`, its mean over the steps that reported it."""
    totals: dict[str, np.ndarray]
    """For each of those and of the costs, its sum over each episode."""
    warnings: list[str]
    limits: dict[str, float]

    @property
    def mean(self) -> float:
        return float(self.returns.mean())

    @property
    def mean_length(self) -> float:
        return float(self.lengths.mean())

    @property
    def interval(self) -> tuple[float, float]:
        """The 95% bootstrap interval of the mean return."""
        return bootstrap_interval(self.returns)

    @property
    def costs(self) -> dict[str, float]:
        """The mean episode total of each key that has a limit."""
        return {key: float(self.totals[key].mean()) for key in self.limits}

    @property
    def cost_intervals(self) -> dict[str, tuple[float, float]]:
        return {key: bootstrap_interval(self.totals[key]) for key in self.limits}

    @property
    def limits_held(self) -> dict[str, bool]:
        return {key: holds(cost, self.limits[key]) for key, cost in self.costs.items()}

    def verdicts(self) -> list[str]:
        """A line for each limit."""
        lines = []
        for key, (low, high) in self.cost_intervals.items():
            cost, limit = self.costs[key], self.limits[key]
            verdict = "held" if holds(cost, limit) else f"is broken by {cost - limit:.3g}"
            doubt = ", but lies inside the interval" * (holds(low, limit) != holds(high, limit))
            lines.append(
                f"{key} {cost:.5g} (95% interval {low:.5g} to {high:.5g}): the limit of {limit:g} {verdict}{doubt}"
            )
        return lines

    def __str__(self) -> str:
        low, high = self.interval
        success = "" if self.success_rate is None else f", success {self.success_rate:.0%}"
        score = (
            f"{self.mean:.5g} (95% interval {low:.5g} to {high:.5g}) over {len(self.returns)} episodes "
            f"of mean length {self.mean_length:.5g}{success}"
        ) + "".join(f", {key} {mean:.5g}" for key, mean in self.info.items())
        return "\n".join([score, *self.verdicts()])


def open_for_scoring(source: EnvSource, view: View, episodes: int, most_envs: int, seed: int) -> Envs:
    """As few envs as play the episodes in the fewest rounds."""
    rounds = -(-episodes // most_envs)
    with isolated(seed, Stream.EVALUATION):
        return source.open(-(-episodes // rounds), view=view)


def score(
    agent: Agent,
    envs: Envs,
    episodes: int,
    seed: int,
    stream: Stream,
    max_steps: int | None,
    deterministic: bool,
    limits: dict[str, float],
) -> Evaluation:
    """Each env plays one episode a round. Taking episodes as they end would favour the short ones."""
    envs.watch_costs(limits)
    seeds, count = derive_seeds(episodes + envs.count, seed, stream, 0), 1 if envs.play_alike else envs.count
    with isolated(seed, stream):
        rounds = [
            play(agent, envs, seeds[done : done + envs.count], min(count, episodes - done), max_steps, deterministic)
            for done in range(0, episodes, count)
        ]
    played = Episodes(*map(np.concatenate, zip(*rounds, strict=True)))
    reports, cut_off = played.reports.sum(0), int(played.cut_off.sum())
    counts = dict(zip(envs.info_keys, reports, strict=False))
    totals = {key: played.totals[:, column] for column, key in enumerate(counts) if counts[key] or key in limits}
    info = {key: float(totals[key].sum() / counts[key]) for key in envs.logged_keys if counts[key]}
    success_rate = float(played.totals[:, -1].mean()) if reports[-1] else None  # some envs mention only a success

    doubts = []
    if cut_off:
        doubts.append(
            f"{cut_off} of {episodes} evaluation episodes had not ended at the cap of {played.lengths.max():,} steps, "
            "and were cut off there. The evaluation's max_steps sets the cap."
        )
    if isinstance(agent, Policy) and agent.masked and envs.masks is None:
        doubts.append(
            "The policy was trained with action masks, but this env gave none, so every action counted as legal. "
            'A mask goes in info["action_mask"] or observation["action_mask"], or comes from action_masks().'
        )
    return Evaluation(played.returns, played.lengths, success_rate, cut_off, info, totals, doubts, limits)


def differs_from_training(config: Config) -> bool:
    return bool(config.eval.env_kwargs) or config.env.backend == "envpool"


def doubt_about_costs(envs: Envs) -> list[str]:
    """For envs unlike those of training, which were seen to report every cost. A safe policy may only not meet one."""
    absent = envs.absent_costs()
    return [f"In the evaluation, {absent} It counts as 0."] if absent else []


def _config_of_run(policy_file: Path) -> Config:
    if policy_file.parent == pretrained.FOLDER:
        return load_config(policy_file.stem, {})
    if not (policy_file.parent / CONFIG).exists():
        raise TrpoError(f"There is no {CONFIG} beside {policy_file}. Name the env to evaluate on.")
    try:
        return stored_config(policy_file.parent, "env", "eval.env_kwargs")
    except TrpoError as error:
        raise TrpoError(f"{error} Name the env to evaluate on.") from None


def evaluate(
    policy: Agent | str | os.PathLike[str],
    env: Any = None,
    episodes: int = 20,
    *,
    seed: int = 0,
    deterministic: bool | None = None,
    max_steps: int | None = None,
    env_kwargs: Mapping[str, Any] | None = None,
    limits: Mapping[str, float | None] | None = None,
    video: str | os.PathLike[str] | None = None,
    config_dir: str | None = None,
) -> Evaluation:
    """Play `episodes` episodes, and change neither the policy nor any global state.

    `policy` may be any callable from an observation to an action. It may also be a run folder or a file in one,
    and `env` then defaults to the one that the run was scored on. Otherwise `env` is what `train` takes, or a
    mapping of `env` settings. `env_kwargs` replace arguments of the env, and `limits` those of the run or the preset.
    `deterministic` defaults to how the policy was saved. `video` is an .mp4 or .gif file for one episode.
    """
    episodes, seed = COUNT.check("episodes", episodes), whole(0).check("seed", seed)
    check_limit("episodes", episodes, MOST_EPISODES)
    max_steps = None if max_steps is None else COUNT.check("max_steps", max_steps)
    env_kwargs = MAPPING.check("env_kwargs", {} if env_kwargs is None else env_kwargs)
    LIMITS.check("limits", limits)
    if not (callable(policy) or isinstance(policy, str | os.PathLike)):
        raise TrpoError(f"policy must be a Policy, a callable or the path of a run, not {policy!r:.80}.")
    agent = policy if callable(policy) else load(policy)
    if env is not None:
        settings = {"env": env if isinstance(env, Mapping) else {}, "config_dir": config_dir}
        config, most_envs = load_config(None if isinstance(env, Mapping) else env, settings), _MOST_ENVS
    elif callable(policy):
        raise TrpoError("Name the env to evaluate on, or pass the run folder in place of the policy.")
    else:
        config = _config_of_run(policy_path(policy))
        most_envs = config.num_envs // config.workers
    if not isinstance(agent, Policy):
        most_envs = 1  # it may keep a state from step to step
    if deterministic is None:
        deterministic = not isinstance(agent, Policy) or agent.deterministic
    max_steps = max_steps or config.eval.max_steps
    judged = LIMITS.convert({**config.limits, **(limits or {})})

    source = EnvSource.find(config.env).for_scoring({**config.eval.env_kwargs, **env_kwargs})
    if video is not None:
        record(agent, source, [Path(video)], seed, max_steps, deterministic)
    with (
        isolated(seed),
        source.keeper.keeping(most_envs if env is None else source.usual_settings(1).get("num_envs", most_envs)),
        open_for_scoring(source, view_for(agent), episodes, most_envs, seed) as envs,
    ):
        result = score(agent, envs, episodes, seed, Stream.EVALUATION, max_steps, deterministic, judged)
    if env is not None or env_kwargs or limits or differs_from_training(config):
        result.warnings.extend(doubt_about_costs(envs))
    for warning in result.warnings:
        warnings.warn(warning, stacklevel=2)
    return result
