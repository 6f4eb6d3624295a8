"""The natural-gradient rules: TRPO, and TRPO less its line search."""

from dataclasses import dataclass
from typing import ClassVar

from torch import Tensor

from trpo import optim
from trpo.optim import Step
from trpo.rules.objective import Objective


@dataclass(frozen=True)
class TRPO:
    """Maximise the gain subject to KL <= max_kl (Schulman et al., 2015) and to any limits on costs."""

    keeps_limits: ClassVar[bool] = True
    cg_iters: int
    cg_damping: float
    backtracks: int
    backtrack_ratio: float

    def init(self, params: Tensor) -> None:
        return None

    def step(self, objective: Objective, state: None) -> tuple[Step, None]:
        step = optim.trust_region_step(
            objective.params,
            objective.gradient(objective.params),
            objective.fisher(),
            objective.measure,
            max_kl=objective.max_kl,
            cg_iters=self.cg_iters,
            damping=self.cg_damping,
            backtracks=self.backtracks,
            shrink=self.backtrack_ratio,
            cost_gradients=objective.cost_gradients,
            excess=objective.excess,
        )
        return step, state


@dataclass(frozen=True)
class NPG:
    """x -= a F^-1 g, where a is `lr`, or else meets the KL bound in the quadratic model."""

    cg_iters: int
    cg_damping: float
    lr: float | None = None

    def init(self, params: Tensor) -> None:
        return None

    def step(self, objective: Objective, state: None) -> tuple[Step, None]:
        proposal = optim.natural_step(
            objective.gradient(objective.params),
            objective.fisher(),
            lr=self.lr,
            max_kl=objective.max_kl if self.lr is None else None,
            cg_iters=self.cg_iters,
            damping=self.cg_damping,
        )
        return objective.take(objective.params + proposal.change)._replace(cg_residual=proposal.cg_residual), state
