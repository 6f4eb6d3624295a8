"""Sorting runs into tasks, and a task's runs into groups that differ only in their seed."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable
from typing import NamedTuple, TypeVar

from trpo.report.runs import StoredRun
from trpo.report.settings import (
    Settings,
    algo_choice,
    defaults,
    differing_keys,
    identity,
    limits_in,
    overrides,
)

Item = TypeVar("Item")

TASK_SETTINGS = ("env.id", "env.kwargs", "env.max_episode_steps", "eval.env_kwargs")
"""With the wrappers, these decide what a score means."""


class Group(NamedTuple):
    label: str
    runs: list[StoredRun]

    @property
    def settings(self) -> Settings:
        return self.runs[0].settings

    @property
    def limits(self) -> dict[str, float]:
        return limits_in(self.settings)


class Task(NamedTuple):
    """Runs whose returns can be compared with each other."""

    name: str
    groups: list[Group]


def group_runs(runs: Iterable[StoredRun], compare_wrappers: bool = False) -> list[Task]:
    names = TASK_SETTINGS if compare_wrappers else (*TASK_SETTINGS, "env.wrappers")

    def task_settings(run: StoredRun) -> Settings:
        return {key: value for key, value in run.settings.items() if key.startswith(names)}

    tasks = []
    for same_env in _partition(runs, lambda run: str(run.settings["env.id"])):
        variants = _partition(same_env, lambda run: identity(task_settings(run)))
        telling_keys = differing_keys([task_settings(variant[0]) for variant in variants])
        for variant in variants:
            settings = variant[0].settings
            name = " ".join([str(settings["env.id"]), *overrides(settings, telling_keys)])
            tasks.append(Task(name, _groups(variant)))
    return sorted(tasks, key=lambda task: task.name)


def by_seed(runs: Iterable[StoredRun]) -> list[list[StoredRun]]:
    """Runs that share a seed are repeats of one sample. Counting each would narrow the interval."""
    return _partition(runs, lambda run: str(run.settings.get("seed")))


def _groups(runs: list[StoredRun]) -> list[Group]:
    grouped = _partition(runs, lambda run: identity(run.settings))
    return list(map(Group, _labels([members[0].settings for members in grouped]), grouped))


def _labels(groups: list[Settings]) -> list[str]:
    """For each group, the settings that tell it from the others."""
    differing = differing_keys(groups)
    if "algo.name" not in differing:
        return [" ".join(overrides(settings, differing)) or algo_choice(settings) for settings in groups]
    implied = _implied_by_algo(groups)
    labels = []
    for settings in groups:
        algo = algo_choice(settings)
        telling = [key for key in differing if key not in implied[algo]]
        labels.append(" ".join([algo, *overrides(settings, telling)]))
    return labels


def _implied_by_algo(groups: list[Settings]) -> dict[str, set[str]]:
    """For each algo, the keys that go without saying: choosing it sets them, and no group changed them."""
    by_algo = {algo_choice(same[0]): same for same in _partition(groups, algo_choice)}
    given = {algo: defaults(same[0]) for algo, same in by_algo.items()}
    set_by_algo = set(differing_keys([settings for settings in given.values() if settings]))
    return {
        algo: {"algo.name"} | set_by_algo.difference(differing_keys([given[algo], *same]))
        for algo, same in by_algo.items()
    }


def _partition(items: Iterable[Item], key: Callable[[Item], Hashable]) -> list[list[Item]]:
    parts = defaultdict(list)
    for item in items:
        parts[key(item)].append(item)
    return list(parts.values())
