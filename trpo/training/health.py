"""Plain words for the signs that a run is going nowhere."""

from collections.abc import Mapping, Sequence
from typing import Any

from trpo.report.costs import holds

_PATIENCE = 10
"""Updates that a sign must last before it is mentioned."""
_STUCK = 20
"""Updates in which a cost over its limit sets no new low, before it is mentioned."""

_WHY_REJECTED = {
    "no_direction": "the gradient is zero or not finite, so no action looks better than another",
    "kl_too_large": "even the shortest step moved the policy too far. Raise algo.cg_damping or algo.backtracks",
    "no_gain": "no step raised the objective. Raise batch_steps, or algo.cg_damping",
    "cost_rose": "even the shortest step raised a cost past its limit. Raise batch_steps, or algo.cg_damping",
    "not_finite": "the policy's outputs were not finite. Take smaller steps, or check policy.network",
}


class Health:
    """Watches the metrics. Says each thing once."""

    def __init__(self, info_keys: Sequence[str], is_new: bool = True, episode_updates: int = 0) -> None:
        """Only a policy that `is_new` has to see an ending or a reward soon. A trained one may simply not fail.

        With many envs, a long episode lasts `episode_updates`, and nothing is said of episodes or rewards before.
        """
        self._episode_updates = episode_updates
        self._is_new = is_new
        self._updates = self._rejected = 0
        self._unseen_keys = set(info_keys)
        self._rewards: tuple[float, ...] = ()
        self._lengths: tuple[float, ...] = ()
        self._over_limit: dict[str, list[float]] = {}
        """Each cost's estimates since it last kept its limit."""
        self._once_kept: set[str] = set()
        self._said: set[str] = set()

    def review(self, metrics: Mapping[str, Any], is_last: bool) -> list[str]:
        self._updates += 1
        self._rejected = 0 if metrics["update/accepted"] else self._rejected + 1
        self._unseen_keys -= {name.removeprefix("info/") for name in metrics if name.startswith("info/")}
        self._rewards = _extremes(*self._rewards, metrics["reward/min"], metrics["reward/max"])
        if "episode/length" in metrics:
            self._lengths = _extremes(*self._lengths, metrics["episode/length"])

        found = self._review_costs(metrics, is_last)
        if self._rejected >= _PATIENCE or (is_last and 1 < self._rejected == self._updates):
            why = _WHY_REJECTED[metrics["update/outcome"]]
            found["rejected"] = f"The last {self._rejected} policy steps were all rejected: {why}."
        if self._is_new and self._is_due(self._episode_updates, is_last):
            if not self._lengths:
                found["endless"] = (
                    f"No episode has ended in {self._updates} updates, so there is no return to show. "
                    "If the env has no time limit, set env.max_episode_steps."
                )
            # A constant reward is still a signal where episodes differ in length, as in CartPole.
            if len(self._rewards) == 1 and (len(self._lengths) < 2 or not self._rewards[0]):
                found["constant"] = (
                    f"The reward never varies: it was {self._rewards[0]:g} at every step of {self._updates} updates. "
                    "The policy has nothing to learn from until it comes upon another."
                )
        if self._unseen_keys and self._is_due(0, is_last):
            found["info"] = f"The env has not reported these env.info_keys: {', '.join(sorted(self._unseen_keys))}."
        new = [text for kind, text in found.items() if kind not in self._said]
        self._said.update(found)
        return new

    def _is_due(self, earliest: int, is_last: bool) -> bool:
        due = max(earliest, _PATIENCE)
        return self._updates == due or (is_last and max(earliest, 2) <= self._updates < due)

    def _review_costs(self, metrics: Mapping[str, Any], is_last: bool) -> dict[str, str]:
        found = {}
        for key in (name.removeprefix("cost_estimate/") for name in metrics if name.startswith("cost_estimate/")):
            cost, limit = metrics[f"cost_estimate/{key}"], metrics[f"cost_limit/{key}"]
            over = self._over_limit.setdefault(key, [])
            over[:] = [*over, cost] if not holds(cost, limit) else []
            if not over and f"cost/{key}" in metrics and holds(metrics[f"cost/{key}"], limit):
                self._once_kept.add(key)
            if key not in self._once_kept and len(over) > _STUCK and min(over[-_STUCK:]) >= min(over[:-_STUCK]):
                found[f"stuck {key}"] = (
                    f"At step {metrics['step']:,}, limits.{key}={limit:g} looks as if it cannot be met: the cost has "
                    f"been over it for {len(over)} updates, and has stopped falling at {min(over):.5g}. Raise the "
                    "limit, or see whether any behaviour can keep it."
                )
            if is_last and len(over) >= min(_PATIENCE, self._updates):
                found[f"unmet {key}"] = (
                    f"Training ended without meeting limits.{key}={limit:g}: the cost was over it in each of the last "
                    f"{len(over)} updates, and is now about {cost:.5g}. It needs more steps, or cannot be met."
                )
        return found


def _extremes(*values: float) -> tuple[float, ...]:
    return tuple({min(values), max(values)})
