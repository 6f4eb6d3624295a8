"""Whether costs kept their limits, and the one order in which policies, trials and settings are preferred."""

from collections.abc import Mapping
from typing import Any, NamedTuple

_ROUNDING = 1e-6
"""Of the limit. 250 costs of 0.1 in float32 come to 25.0000004, which is 25."""
_BELOW_ANY_RETURN = -1e30


def holds(cost: float, limit: float) -> bool:
    return cost <= limit + _ROUNDING * abs(limit)


def excess(costs: Mapping[str, float], limits: Mapping[str, float]) -> float:
    """0 if every limit holds. Each overshoot counts as a share of its limit, so that units do not matter."""
    broken = {key: limit for key, limit in limits.items() if not holds(costs[key], limit)}
    return sum((costs[key] - limit) / (abs(limit) or 1) for key, limit in broken.items())


class Standing(NamedTuple):
    """The greater is the better: first by the limits, then by the return."""

    room: float
    """Minus the excess."""
    score: float

    @classmethod
    def of(cls, scores: Mapping[str, Any], limits: Mapping[str, float]) -> "Standing":
        """`scores` are named as in summary.json."""
        return cls(-excess(scores.get("eval_costs", {}), limits), scores["eval_return"])

    def as_number(self) -> float:
        """For a sweeper, which maximises one number."""
        return _BELOW_ANY_RETURN * (1 - self.room) if self.room else self.score


def against_limit(key: str, cost: float, limit: float) -> str:
    return f"{key} {cost:.5g} ({'limit' if holds(cost, limit) else 'over its limit of'} {limit:g})"


def training_costs(metrics: Mapping[str, Any]) -> list[str]:
    """Each cost in an update's metrics: that of its episodes, or its estimate where none ended."""
    keys = [name.removeprefix("cost_limit/") for name in metrics if name.startswith("cost_limit/")]
    costs = {key: metrics.get(f"cost/{key}", metrics.get(f"cost_estimate/{key}")) for key in keys}
    return [against_limit(key, cost, metrics[f"cost_limit/{key}"]) for key, cost in costs.items() if cost is not None]
