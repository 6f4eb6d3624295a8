"""How much each cost has to fall, or may rise, so that the policy that is delivered keeps its limit."""

from typing import NamedTuple

import torch
from torch import Tensor

from trpo.envs.contract import Envs
from trpo.experience import costs
from trpo.experience.rollout import Rollout
from trpo.settings.schema import Config
from trpo.team.ranks import Team

_DEVIATIONS = 1.5
_NEWEST = 0.1
"""The weight of the latest update in a running mean."""
_WIDEST_MARGIN = 0.8
"""Of the way from a limit to the lowest cost seen. A step towards an aim that no policy meets follows only noise."""
_FADED = 0.01
"""Of its usual rise. A cost that no longer arises fades from the tables, but only this lets it meet a limit of 0."""
_MOST_PUSH = 10
"""In margins, or in distances from the lowest cost seen."""
_GAP_OPENS, _GAP_CLOSES = 0.3, 0.05
"""Without noise a cost may jump, as a whole episode crosses a threshold at once. That is quickly believed."""
_LATE = 0.6
"""Past this share of a run, all care is for the policy that will be delivered."""
_ENVS_FOR_A_QUIET_ONE = 8


class Budget(NamedTuple):
    """What has been seen of the costs. But for the two tables of `costs`, each has an entry for each limit."""

    noisy: Tensor
    quiet: Tensor
    """Of the envs that act without noise."""
    gap: Tensor
    """How much more those cost."""
    estimate: Tensor
    lowest: Tensor
    unrest: Tensor
    """The mean square of the estimate's rises."""
    aim: Tensor
    push: Tensor
    """What a step is asked to remove beyond the excess. Gradients are noisy, so it removes less than it expects to."""

    @classmethod
    def blank(cls, limits: int) -> "Budget":
        zeros, table = torch.zeros(limits, dtype=torch.float64), torch.zeros(0, 2 + limits, dtype=torch.float64)
        return cls(table, table, zeros, zeros + torch.inf, zeros + torch.inf, zeros, zeros, zeros)


class Accountant:
    def __init__(self, config: Config, envs: Envs, team: Team) -> None:
        self._config, self._envs, self._team = config, envs, team
        self._limits = torch.tensor(list(config.limits.values()), dtype=torch.float64)
        self._ages = costs.Ages(max(envs.step_cap(None), config.eval.max_steps or 0))

    def quiet_envs(self, steps: int) -> int:
        """Late in a run the first few envs act as the delivered policy will, since that may cost more."""
        config = self._config
        is_due = config.limits and config.eval.deterministic and self._is_late(steps)
        return (self._envs.count + _ENVS_FOR_A_QUIET_ONE // 2) // _ENVS_FOR_A_QUIET_ONE if is_due else 0

    def review(self, budget: Budget, rollout: Rollout, noisy: Tensor, steps: int) -> tuple[Budget, list[float]]:
        """Also returns each cost's excess over its aim, for a step. `noisy` marks the steps that explored."""
        if not self._config.limits:
            return budget, []
        by_rank = self._team.gather(self._ages.tables(rollout, [noisy, rollout.valid & ~noisy]))
        fresh_noisy, fresh_quiet = map(costs.summed, zip(*by_rank, strict=True))
        noisy_table = costs.including(budget.noisy, fresh_noisy)
        length, estimate = costs.episode_totals(noisy_table, self._envs.time_limit)
        quiet_table, gap = self._gap(budget, fresh_quiet, estimate)
        estimate = estimate + gap.clamp(min=0)
        estimate *= estimate.abs() > _FADED * budget.unrest.sqrt()

        unrest = budget.unrest.lerp((estimate - budget.estimate).clamp(min=0).square(), _NEWEST)
        spread, lowest = _DEVIATIONS * unrest.sqrt(), budget.lowest.minimum(estimate)
        aim = self._limits - spread.minimum(_WIDEST_MARGIN * (self._limits - lowest).clamp(min=0))
        # A steady excess, as on the way back from a bad start, must not pile up a push that then overshoots.
        push = (budget.push + _NEWEST * (estimate - aim).minimum(spread)).clamp(min=0)
        push = push.minimum(_MOST_PUSH * spread.minimum(estimate - lowest))
        excess = (estimate - aim + push) / length
        if not self._is_late(steps):  # the gradient of a cost that does not arise is only the critic's error
            excess[(estimate == 0) & (aim >= 0)] = -torch.inf
        return Budget(noisy_table, quiet_table, gap, estimate, lowest, unrest, aim, push), excess.tolist()

    def _gap(self, budget: Budget, fresh: Tensor, noisy_estimate: Tensor) -> tuple[Tensor, Tensor]:
        """With the table behind it. Both are dropped once no env is quiet, as when a run is extended."""
        if not fresh.any():
            return fresh, torch.zeros_like(budget.gap)
        table = costs.including(budget.quiet, fresh)
        change = costs.episode_totals(table, self._envs.time_limit)[1] - noisy_estimate - budget.gap
        return table, budget.gap + torch.where(change > 0, _GAP_OPENS * change, _GAP_CLOSES * change)

    def _is_late(self, steps: int) -> bool:
        return steps >= _LATE * self._config.total_steps

    def skip(self, rollout: Rollout) -> None:
        """Steps that nothing is learned from still age the episodes."""
        self._ages.tables(rollout, [])

    def is_over(self, budget: Budget) -> bool:
        return bool((budget.estimate > self._limits).any())

    def metrics(self, budget: Budget) -> dict[str, float]:
        columns = {
            "cost_limit": self._limits,
            "cost_estimate": budget.estimate,
            "cost_aim": budget.aim,
        }
        return {
            f"{name}/{key}": value
            for name, column in columns.items()
            for key, value in zip(self._config.limits, column.tolist(), strict=True)
        }
