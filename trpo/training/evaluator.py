"""A run's evaluations: periodic and final scores, best.pt, and the video."""

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any, Self

from trpo.deploy.evaluation import Evaluation, differs_from_training, doubt_about_costs, open_for_scoring, score
from trpo.deploy.video import record
from trpo.envs.contract import Envs
from trpo.envs.source import EnvSource
from trpo.envs.spaces import select
from trpo.errors import TrpoError
from trpo.models.policy import Policy
from trpo.models.policy_file import load
from trpo.report.costs import Standing, against_limit
from trpo.settings.schema import Config
from trpo.settings.seeding import Stream
from trpo.storage.files import load_contents
from trpo.storage.layout import BEST
from trpo.training.devices import own_device

_WORTH_A_LOOK = 0.1
"""By this share of their size, training's returns must pass the score before sampled actions are scored too."""


def metrics_of(result: Evaluation) -> dict[str, float]:
    metrics = {"eval/return": result.mean, "eval/length": result.mean_length}
    if result.success_rate is not None:
        metrics["eval/success"] = result.success_rate
    metrics |= {f"eval/cost/{key}": cost for key, cost in result.costs.items()}
    return metrics | {f"eval/info/{key}": mean for key, mean in result.info.items()}


def _scores(result: Evaluation) -> dict[str, Any]:
    return {"eval_return": result.mean, "eval_costs": result.costs}


def summary_of(result: Evaluation) -> dict[str, Any]:
    return _scores(result) | {
        "eval_interval": result.interval,
        "eval_length": result.mean_length,
        "eval_success": result.success_rate,
        "eval_episodes": len(result.returns),
        "eval_info": result.info,
        "eval_cost_intervals": result.cost_intervals,
        "limits": result.limits,
        "limits_held": result.limits_held,
    }


class Evaluator:
    """Entered before the training envs are made, so that what would spoil an evaluation is refused at the start."""

    def __init__(self, config: Config, settings: dict[str, Any], source: EnvSource, folder: Path, resumed: bool):
        """`settings` are `config` as the folder stores it."""
        self._config, self._source, self._best = config, source.for_scoring(config.eval.env_kwargs), folder / BEST
        self._best_standing: Standing | None = None
        self._has_earlier_best = resumed and self._best.exists()
        self._scored_with = {key: value for key, value in settings["eval"].items() if key not in ("every", "video")}
        self._most_envs = config.num_envs // settings["workers"]
        self._stack = ExitStack()
        self._envs: Envs | None = None
        self.is_periodic = bool(config.eval.episodes and config.eval.every)

    def __enter__(self) -> Self:
        with ExitStack() as stack:
            stack.enter_context(own_device(self._config.device, 0))  # it may be first and last to use a simulator
            stack.enter_context(self._source.keeper.keeping(self._most_envs))
            if self.is_periodic:
                self._open_beside_training(stack)
            elif self._config.eval.env_kwargs:
                with ExitStack() as trial:
                    self._open(trial, 1, 1)
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *error: Any) -> None:
        self._stack.__exit__(*error)

    def _open(self, stack: ExitStack, episodes: int, most_envs: int) -> Envs:
        view = partial(select, keys=self._config.policy.observations, setting="policy.observations")
        return stack.enter_context(open_for_scoring(self._source, view, episodes, most_envs, self._config.seed))

    def _open_beside_training(self, stack: ExitStack) -> None:
        """They stay open, as closing them may shut down a library that training uses."""
        with ExitStack() as opening:
            # Two at least, to see whether copies disturb each other.
            envs = self._open(opening, max(self._config.eval.episodes, 2), max(self._most_envs, 2))
            if self._source.keeper.kept:
                return  # a simulator, which each evaluation borrows from training
            self._envs = envs
            stack.push(opening.pop_all())
        if self._source.is_ready_made:
            raise TrpoError("eval.every needs envs apart from the training ones. Pass a callable that makes the env.")
        if self._envs.shares_simulator:
            raise TrpoError(
                f"The copies of {self._source.name} share one simulator, so evaluating would disturb training, "
                "whatever num_envs and workers are. Leave eval.every unset: the final score is taken after training."
            )

    def is_due(self, steps_before: int, steps: int) -> bool:
        every = self._config.eval.every or 1
        return self.is_periodic and steps // every > steps_before // every

    def periodic(self, policy: Policy, steps: int) -> Evaluation:
        return self._score_and_keep(policy, steps, Stream.PERIODIC_EVALUATION)

    def final(self, policy: Policy, steps: int, training_return: float | None) -> Evaluation | None:
        config = self._config
        if not config.eval.episodes:
            return None
        if self._envs is None:
            self._envs = self._open(self._stack, config.eval.episodes, self._most_envs)
        result = self._score_and_keep(policy, steps, Stream.EVALUATION)
        if config.eval.deterministic and training_return is not None:
            result.warnings.extend(self._if_sampling_is_better(policy, result, training_return))
        result.warnings.extend(self._if_a_limit_is_broken(result))
        return result

    def _if_a_limit_is_broken(self, result: Evaluation) -> list[str]:
        broken = [key for key, held in result.limits_held.items() if not held]
        if not broken:
            return []
        costs = ", ".join(against_limit(key, result.costs[key], result.limits[key]) for key in broken)
        has_keeper = self._best_standing is not None and not self._best_standing.room
        instead = f"{BEST} holds an earlier one that did." if has_keeper else "No policy that was evaluated did."
        return [f"The final policy does not keep its limits: {costs}. {instead}"]

    def _if_sampling_is_better(self, policy: Policy, result: Evaluation, training_return: float) -> list[str]:
        """Training's returns only prompt the question: they may be on other data, or in other units."""
        margin = _WORTH_A_LOOK * max(abs(training_return), abs(result.mean))
        if training_return <= (beaten := max(result.interval[1], result.mean + margin)):
            return []
        sampled = self._score(policy, Stream.EVALUATION, deterministic=False)
        if sampled.interval[0] <= beaten or self._standing(sampled).room < self._standing(result).room:
            return []
        return [
            f"The policy scores {sampled.mean:.5g} when its actions are sampled, as in training, but {result.mean:.5g} "
            "when it always takes its likeliest one. If the task needs a random policy, set eval.deterministic=false "
            "to score and save it as one."
        ]

    def record_video(self, policy: Policy, paths: Sequence[Path]) -> None:
        self._stack.close()  # a simulator may allow only one env at once
        config = self._config
        record(policy, self._source, paths, config.seed, config.eval.max_steps, config.eval.deterministic)

    def _score(self, policy: Policy, stream: Stream, deterministic: bool) -> Evaluation:
        config = self._config
        with ExitStack() as stack:
            envs = self._envs or self._open(stack, config.eval.episodes, self._most_envs)
            episodes, max_steps = config.eval.episodes, config.eval.max_steps
            result = score(policy, envs, episodes, config.seed, stream, max_steps, deterministic, config.limits)
        if stream is Stream.EVALUATION and differs_from_training(config):
            result.warnings.extend(doubt_about_costs(envs))
        return result

    def _score_and_keep(self, policy: Policy, steps: int, stream: Stream) -> Evaluation:
        scored = partial(self._score, stream=stream, deterministic=self._config.eval.deterministic)
        result = scored(policy)
        if self._best_standing is None and self._has_earlier_best:
            self._best_standing = self._earlier_best(scored)
        if self._best_standing is None or self._standing(result) >= self._best_standing:
            self._best_standing = self._keep(policy, result, steps)
        return result

    def _standing(self, result: Evaluation) -> Standing:
        return Standing.of(_scores(result), self._config.limits)

    def _earlier_best(self, scored: Callable[[Policy], Evaluation]) -> Standing:
        """The best policy from before a resume is scored again, unless it was scored as policies are now."""
        stored, network = load_contents(self._best), self._config.policy
        if stored.get("scored_with") == self._scored_with:
            return Standing.of(stored, self._config.limits)
        policy = load(self._best, network.network, network.kwargs)
        policy.deterministic = self._config.eval.deterministic
        return self._keep(policy, scored(policy), stored.get("step", 0))

    def _keep(self, policy: Policy, result: Evaluation, steps: int) -> Standing:
        policy.save(self._best, **_scores(result), step=steps, scored_with=self._scored_with)
        return self._standing(result)
