"""The stream of updates. Rank 0 leads it, and after each tells the other ranks what comes next."""

import time
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cached_property
from typing import Any, NamedTuple

from trpo.errors import TrpoError
from trpo.models.policy import Policy
from trpo.settings import names
from trpo.settings.schema import Config
from trpo.settings.seeding import Stream, isolated
from trpo.training.health import Health
from trpo.training.sizing import updates_in_a_long_episode
from trpo.training.state import is_over
from trpo.training.update import Learner, Metrics


class _Call(NamedTuple):
    name: str
    args: tuple[Any, ...]
    kwargs: dict[str, Any]


def _call_envs(learner: Learner, call: _Call) -> list[Any]:
    """An error in any rank is raised in rank 0 alone, where the hook may catch it."""
    team = learner.team
    try:
        with isolated(learner.config.seed, Stream.CALLS, learner.state.updates, team.rank):
            own: list[Any] | str = learner.envs.call(call.name, *call.args, **call.kwargs)
    except Exception:
        if team.rank == 0:
            team.gather([], 1)
            raise
        own = f"Worker {team.rank} failed in {call.name}:\n{traceback.format_exc()}"
    by_rank = team.gather(own, 1)
    if team.rank == 0 and (errors := [each for each in by_rank if isinstance(each, str)]):
        raise TrpoError(errors[0])
    return [result for results in by_rank for result in results]


class Update:
    """The run as it stood after one update. Later updates do not change it."""

    def __init__(self, learner: Learner, metrics: Metrics, warnings: list[str]) -> None:
        self.metrics, self.warnings, self.state = metrics, warnings, learner.state.snapshot()
        self._policy_at = learner.state.policy_at
        self._learner: Learner | None = learner

    @cached_property
    def policy(self) -> Policy:
        return self._policy_at(self.state)

    def call_envs(self, name: str, /, *args: Any, **kwargs: Any) -> list[Any]:
        """Call a method of every training env, in every worker. Returns what each returned."""
        learner = self._running()
        return _call_envs(learner, learner.team.broadcast(_Call(name, args, kwargs)))

    def stop(self) -> None:
        """End the run with this update, as finished."""
        self.state["stopped_under"] = self._running().config.total_steps

    def show_to(self, hook: Callable[["Update"], object] | None) -> None:
        """Whatever the hook does to the metrics or the policy, the update can be logged and saved afterwards."""
        if hook is None:
            return
        counters, refused = {name: self.metrics[name] for name in ("step", "seconds")}, []
        try:
            hook(self)
        finally:
            vars(self).pop("policy", None)  # the hook keeps its copy, and the records get another
            given, self.metrics = self.metrics, {}
            for name, value in (counters | given | counters).items():
                try:
                    self.metrics[str(name)] = value if type(value) in (str, bool, int) else float(value)
                except (TypeError, ValueError, RuntimeError):
                    refused.append(f"update.metrics[{name!r}] must be one number or text, not {value!r:.80}.")
        if refused:
            raise TrpoError(refused[0])

    def _running(self) -> Learner:
        if self._learner is None:
            raise TrpoError("The run has gone on, or ended. Only its latest update can call the envs or stop it.")
        return self._learner


def find_hook(config: Config) -> Callable[[Update], object] | None:
    hook = names.find(config.on_update) if isinstance(config.on_update, str) else config.on_update
    if not (hook is None or callable(hook)):
        raise TrpoError(f"on_update must be a function of the update, which {config.on_update} is not.")
    return hook


class Stopwatch:
    """Seconds spent on training."""

    def __init__(self, seconds: float = 0.0) -> None:
        self._zero = time.perf_counter() - seconds

    def read(self) -> float:
        return time.perf_counter() - self._zero

    @contextmanager
    def paused(self) -> Iterator[None]:
        seconds = self.read()
        yield
        self._zero = time.perf_counter() - seconds


def lead(learner: Learner, stopwatch: Stopwatch) -> Iterator[Update]:
    config, state = learner.config, learner.state
    is_new, waits = not state.steps and config.init_from is None, updates_in_a_long_episode(config, learner.all_envs)
    health = Health(config.env.info_keys, is_new, waits)
    seconds, snapshot = stopwatch.read(), state.snapshot()
    while learner.team.broadcast(not is_over(snapshot, config)):
        steps_before, seconds_before = state.steps, seconds
        metrics = learner.update()
        seconds = stopwatch.read()
        rate = (state.steps - steps_before) / (seconds - seconds_before)
        metrics = {"step": state.steps, "seconds": seconds, **metrics, "time/steps_per_second": rate}
        warnings = learner.warnings * (not steps_before) + health.review(metrics, state.steps >= config.total_steps)
        update = Update(learner, metrics, warnings)
        try:
            yield update
        finally:
            update._learner = None
        snapshot = update.state


def follow_orders(learner: Learner) -> None:
    while order := learner.team.broadcast(None):
        if isinstance(order, _Call):
            _call_envs(learner, order)
        else:
            learner.update()
