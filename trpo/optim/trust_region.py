"""The trust-region step: a natural step, shortened until measurement confirms it."""

import math
from collections.abc import Callable, Sequence
from typing import Literal, NamedTuple

from torch import Tensor

from trpo.optim.constrained import constrained_step
from trpo.optim.fisher import Product

Measure = Callable[[Tensor], tuple[float, ...]]
"""Given trial parameters, returns how far the loss fell, the KL from the current ones, and how far any costs rose."""

Outcome = Literal["accepted", "no_direction", "kl_too_large", "no_gain", "cost_rose", "not_finite"]


class Step(NamedTuple):
    """Where a step ended, and why. Unless it was accepted, `params` is the very tensor passed in."""

    params: Tensor
    outcome: Outcome
    kl: float = 0.0
    gain: float = 0.0
    expected_gain: float = 0.0
    backtracks: int = 0
    cg_residual: float | None = None
    recovers: bool = False
    """As in `ConstrainedStep`."""


def line_search(
    params: Tensor,
    change: Tensor,
    measure: Measure,
    max_kl: float,
    backtracks: int = 10,
    shrink: float = 0.8,
    excess: Sequence[float] = (),
) -> Step:
    """The first of params + shrink^k change, k = 0..backtracks, with KL <= max_kl and a gain above 0.

    Costs that are `excess` over their limits may rise only up to those. While one is over, no gain is needed.
    """
    least_gain = -math.inf if any(over > 0 for over in excess) else 0
    outcome: Outcome = "no_gain"
    for attempt in range(backtracks + 1):
        trial = params + shrink**attempt * change
        gain, kl, *rises = measure(trial)
        if kl > max_kl:
            outcome = "kl_too_large"
        elif gain <= least_gain:
            outcome = "no_gain"
        elif not math.isfinite(gain + kl + sum(rises)):
            outcome = "not_finite"
        elif any(rise > max(-over, 0) for rise, over in zip(rises, excess, strict=False)):
            outcome = "cost_rose"
        else:
            return Step(trial, "accepted", kl, gain, backtracks=attempt)
    return Step(params, outcome, backtracks=backtracks)


def trust_region_step(
    params: Tensor,
    gradient: Tensor,
    fisher: Product,
    measure: Measure,
    *,
    max_kl: float,
    cg_iters: int = 10,
    damping: float = 0.0,
    backtracks: int = 10,
    shrink: float = 0.8,
    cost_gradients: Tensor | None = None,
    excess: Sequence[float] = (),
) -> Step:
    """Lower a loss subject to KL(old, new) <= max_kl and to any limits: `constrained_step`, then `line_search`."""
    costs = gradient.new_zeros(0, len(gradient)) if cost_gradients is None else cost_gradients
    proposal = constrained_step(gradient, fisher, costs, excess, max_kl=max_kl, cg_iters=cg_iters, damping=damping)
    if not proposal.change.any():
        return Step(params, "no_direction", recovers=proposal.recovers)
    step = line_search(params, proposal.change, measure, max_kl, backtracks, shrink, excess)
    expected_gain = proposal.expected_gain * shrink**step.backtracks
    return step._replace(expected_gain=expected_gain, cg_residual=proposal.cg_residual, recovers=proposal.recovers)
